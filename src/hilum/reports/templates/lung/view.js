// The 3D view. Coordinates are millimetres from the first voxel of the planes.
const view = document.getElementById("view");
const TO_LEFT = scene.mirrored ? -1 : 1;
const LOOKING_FROM = {
  Front: [0, -1, 0], Back: [0, 1, 0], Right: [-TO_LEFT, 0, 0], Left: [TO_LEFT, 0, 0],
  Above: [0, 0, 1], Below: [0, 0, -1],
};

function cameraFrom([x, y, z]) {
  const distance = 1.25;
  const up = z ? { x: 0, y: -1, z: 0 } : { x: 0, y: 0, z: 1 };
  return { eye: { x: x * distance, y: y * distance, z: z * distance }, up, center: { x: 0, y: 0, z: 0 } };
}

function lookFrom(direction) {
  Plotly.relayout(view, { "scene.camera": cameraFrom(direction) });
}

const thirds = (array) => [0, 1, 2].map((part) => array.subarray((part * array.length) / 3, ((part + 1) * array.length) / 3));

await Promise.all(structures.map(async (structure) => {
  const steps = await unpack(structure.vertices, Int16Array);
  const [x, y, z] = thirds(Float32Array.from(steps, (step) => step / scene.stepsPerMm));
  const [i, j, k] = thirds(await unpack(structure.faces, Uint32Array));
  structure.mesh = { x, y, z, i, j, k };
}));

// As on the planes, what is estimated is striped. What the user gave shows its facets.
function markingOf(structure) {
  if (structure.known !== "estimated") return { flatshading: structure.known === "given" };
  const { z } = structure.mesh;
  const [low, high] = [z.reduce((a, b) => Math.min(a, b)), z.reduce((a, b) => Math.max(a, b))];
  const count = 2 * Math.ceil((high - low) / 10);
  const colourAt = (stripe) => (stripe % 2 ? "#10161d" : colourOf(structure));
  const colorscale = [...Array(count).keys()].flatMap((stripe) => [0, 1].map((end) => [(stripe + end) / count, colourAt(stripe)]));
  return { intensity: z, cmin: low, cmax: high, colorscale, showscale: false };
}

function traceOf(structure) {
  return {
    ...structure.mesh,
    type: "mesh3d",
    name: structure.title,
    visible: structure.visible,
    color: colourOf(structure),
    ...markingOf(structure),
    opacity: state.highlighted.includes(structure) ? Math.max(structure.opacity, 0.6) : structure.opacity,
    hoverinfo: state.namesHidden ? "none" : "name",
    hoverlabel: { namelength: -1, bgcolor: "#10161d", font: { color: "#fff" } },
    lighting: { ambient: 0.45, diffuse: 0.75, specular: 0.3, roughness: 0.45, fresnel: 0.3, vertexnormalsepsilon: 1e-15 },
    lightposition: { x: 1e4, y: 2e4, z: 1e5 },
  };
}

const extent = scene.slices.shape.map((size) => size * scene.slices.spacing).reverse();
const longest = Math.max(...extent);
const axisOf = (length) => ({ visible: false, range: [-20, length + 20], showspikes: false });
const [xaxis, yaxis, zaxis] = extent.map(axisOf);
const [aspectX, aspectY, aspectZ] = extent.map((length) => (length + 40) / (longest + 40));

await Plotly.newPlot(view, structures.map(traceOf), {
  margin: { l: 0, r: 0, t: 0, b: 0 },
  paper_bgcolor: "rgba(0,0,0,0)",
  showlegend: false,
  scene: {
    xaxis, yaxis, zaxis,
    aspectmode: "manual",
    aspectratio: { x: aspectX, y: aspectY, z: aspectZ },
    dragmode: "orbit",
    camera: cameraFrom(LOOKING_FROM.Front),
  },
}, { displayModeBar: false, responsive: true });

on("structures", () => Plotly.react(view, structures.map(traceOf), view.layout));
view.on("plotly_click", ({ points: [point] }) => moveCursorTo([point.x, point.y, point.z]));
for (const [name, direction] of Object.entries(LOOKING_FROM)) {
  document.getElementById("cameras").append(element("button", { onclick: () => lookFrom(direction) }, name));
}
