// Three planes through the cursor, shown as radiologists read them.
const { shape, spacing, origin, columns } = scene.slices;
const STRIDES = [shape[1] * shape[2], shape[2], 1];
// `across`, `down` and `right` are array axes; `sides` name the left, right and top edges.
const PLANES = [
  { name: "Transverse", across: 0, down: 1, right: 2, sides: scene.mirrored ? "LRA" : "RLA" },
  { name: "Coronal", across: 1, down: 0, right: 2, sides: scene.mirrored ? "LRS" : "RLS" },
  { name: "Sagittal", across: 2, down: 0, right: 1, sides: "APS" },
];
const ZOOM = 2;
// How strongly a pixel is coloured, where that is not the plain tint: outlined, hatched without an outline, or dotted.
const PATTERNS = {
  seen: (isEdge) => (isEdge ? 0.8 : null),
  estimated: (isEdge, row, column) => ((row + column) % 6 ? null : 0.5),
  given: (isEdge, row, column) => (isEdge || (row % 4 === 0 && column % 4 === 0) ? 0.8 : null),
};

async function readGrey() {
  const sheet = element("img", { src: scene.slices.ct });
  await sheet.decode();
  const context = element("canvas", { width: sheet.width, height: sheet.height }).getContext("2d");
  context.drawImage(sheet, 0, 0);
  const pixels = context.getImageData(0, 0, sheet.width, sheet.height).data;
  const voxels = new Uint8Array(shape[0] * STRIDES[0]);
  for (let slice = 0, voxel = 0; slice < shape[0]; slice++) {
    const corner = Math.floor(slice / columns) * shape[1] * sheet.width + (slice % columns) * shape[2];
    for (let row = 0; row < shape[1]; row++) {
      for (let column = 0; column < shape[2]; column++) voxels[voxel++] = pixels[4 * (corner + row * sheet.width + column)];
    }
  }
  return voxels;
}

const grey = await readGrey();
const layers = [];
for (const [name, text] of Object.entries(scene.slices.layers)) {
  const byValue = [];
  for (const structure of inLayer(name)) byValue[structure.value] = structure;
  layers.push({ byValue, voxels: await unpack(text, Uint8Array) });
}

// The head is at the top of a picture, but at the end of the array.
const rowToIndex = (plane, row) => (plane.down === 0 ? shape[0] - 1 - row : row);
const toRgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

function paint(plane) {
  const [width, height] = [shape[plane.right], shape[plane.down]];
  const [stepRight, stepDown] = [STRIDES[plane.right], STRIDES[plane.down]];
  const picture = new ImageData(width, height);
  const shown = document.getElementById("overlay").checked ? layers : [];
  const colours = shown.map(({ byValue }) => byValue.map((found) => found.visible && toRgb(colourOf(found))));
  for (let row = 0, pixel = 0; row < height; row++) {
    let voxel = state.cursor[plane.across] * STRIDES[plane.across] + rowToIndex(plane, row) * stepDown;
    for (let column = 0; column < width; column++, voxel += stepRight, pixel += 4) {
      picture.data.fill(grey[voxel], pixel, pixel + 3)[pixel + 3] = 255;
      shown.forEach(({ voxels, byValue }, index) => {
        const value = voxels[voxel];
        const colour = colours[index][value];
        if (!colour) return;
        const isEdge = [stepRight, -stepRight, stepDown, -stepDown].some((step) => voxels[voxel + step] !== value);
        const share = PATTERNS[byValue[value].known](isEdge, row, column) ?? (isRegion(byValue[value]) ? 0.14 : 0.55);
        for (let part = 0; part < 3; part++) picture.data[pixel + part] += share * (colour[part] - picture.data[pixel + part]);
      });
    }
  }
  return picture;
}

function draw(plane) {
  const { canvas, unzoomed } = plane;
  unzoomed.getContext("2d").putImageData(paint(plane), 0, 0);
  const context = canvas.getContext("2d");
  context.drawImage(unzoomed, 0, 0, canvas.width, canvas.height);
  const x = (state.cursor[plane.right] + 0.5) * ZOOM;
  const y = (rowToIndex(plane, state.cursor[plane.down]) + 0.5) * ZOOM;
  context.fillStyle = "#ffe066";
  for (const offset of [-40, 24]) {
    context.fillRect(x + offset, y - 0.5, 16, 1.5);
    context.fillRect(x - 0.5, y + offset, 1.5, 16);
  }
  context.font = "bold 20px system-ui";
  const places = [[6, canvas.height / 2], [canvas.width - 20, canvas.height / 2], [canvas.width / 2 - 7, 22]];
  places.forEach((place, index) => {
    context.strokeText(plane.sides[index], ...place);
    context.fillText(plane.sides[index], ...place);
  });
  plane.slider.value = state.cursor[plane.across];
}

function describeCursor() {
  const voxel = state.cursor.reduce((sum, index, axis) => sum + index * STRIDES[axis], 0);
  const names = layers.map(({ voxels, byValue }) => byValue[voxels[voxel]]?.title).filter(Boolean);
  const point = origin.map((start, axis) => (start + state.cursor[2 - axis] * spacing).toFixed(1));
  document.getElementById("readout").textContent = [`LPS ${point.join(", ")} mm`, ...(state.namesHidden ? [] : names)].join(" · ");
}

function setCursor(axis, index) {
  state.cursor[axis] = Math.min(Math.max(Math.floor(index), 0), shape[axis] - 1);
}

for (const plane of PLANES) {
  const [width, height] = [shape[plane.right], shape[plane.down]];
  plane.unzoomed = element("canvas", { width, height });
  plane.canvas = element("canvas", { width: width * ZOOM, height: height * ZOOM });
  plane.slider = element("input", { type: "range", max: shape[plane.across] - 1, ariaLabel: `${plane.name} slice` });
  const goTo = (index) => { setCursor(plane.across, index); announce("cursor"); };
  plane.slider.oninput = () => goTo(plane.slider.valueAsNumber);
  plane.canvas.onwheel = (event) => { event.preventDefault(); goTo(state.cursor[plane.across] - Math.sign(event.deltaY)); };
  plane.canvas.onpointerdown = plane.canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    setCursor(plane.right, (event.offsetX / plane.canvas.clientWidth) * width);
    setCursor(plane.down, rowToIndex(plane, Math.floor((event.offsetY / plane.canvas.clientHeight) * height)));
    announce("cursor");
  };
  const figure = element("figure", {}, element("figcaption", {}, plane.name), plane.canvas, plane.slider);
  figure.style.flex = `${width / height} 1 0`;
  document.getElementById("planes").append(figure);
}

const drawPlanes = () => PLANES.forEach(draw);
document.getElementById("overlay").onchange = drawPlanes;
on("structures", drawPlanes);
on("cursor", drawPlanes);
on("cursor", describeCursor);
drawPlanes();
