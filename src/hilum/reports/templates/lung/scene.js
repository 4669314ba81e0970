// The page's data, and the state that the 3D view, the planes and the panel share.
const scene = JSON.parse(document.getElementById("scene").textContent);

async function unpack(text, ArrayType) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ArrayType(await new Response(inflated).arrayBuffer());
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const structures = scene.structures;
const inLayer = (layer) => structures.filter((structure) => structure.layer === layer);
const isRegion = (structure) => scene.regionLayers.includes(structure.layer);

const state = {
  // The point where the planes cross, in voxels: to the head, to the back, to the patient's left.
  cursor: scene.slices.shape.map((size, axis) => Math.floor(size * (axis === 2 ? 0.28 : 0.5))),
  namesHidden: false,
  highlighted: [],
};

const listeners = { structures: [], cursor: [] };
const on = (change, listener) => listeners[change].push(listener);
const announce = (change) => listeners[change].forEach((listener) => listener());
const colourOf = (structure) => (state.highlighted.includes(structure) ? "#39ff88" : structure.colour);

// `point` is x, y, z in millimetres from the first voxel.
function moveCursorTo(point) {
  const { shape, spacing } = scene.slices;
  state.cursor = shape.map((size, axis) => Math.min(Math.max(Math.round(point[2 - axis] / spacing), 0), size - 1));
  announce("cursor");
}

// Lungs, lobes and segments fill the same space, so one of them shows at a time.
// A lobe whose segments are not known stands in for them.
function showRegions(layer) {
  const divided = new Set(inLayer("segments").map((segment) => segment.lobe));
  for (const region of structures.filter(isRegion)) {
    const standsIn = layer === "segments" && region.layer === "lobes" && !divided.has(region.name);
    region.visible = region.layer === layer || standsIn;
  }
}

function resetStructures() {
  const hasInsides = !structures.every(isRegion);
  for (const structure of structures) {
    structure.visible = structure.kind !== "undetermined" || !structures.some((other) => other.kind === "artery");
    structure.opacity = isRegion(structure) ? (hasInsides ? 0.15 : 1) : structure.ownOpacity;
  }
  showRegions(scene.regionLayers.findLast((layer) => inLayer(layer).length));
}
resetStructures();
