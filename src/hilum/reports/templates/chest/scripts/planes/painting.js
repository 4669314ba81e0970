// One plane of the CT with its overlays, as pixels.
import { isShown, lookOf, toRgb } from "core/looks";
import { clamp, isRegion, scene } from "core/scene";
import { apply, layers, scans, snapped } from "core/voxels";

// As radiologists read them. `across` is an LPS axis, and `right` and `down` are LPS directions.
export const PLANES = [
  { name: "Transverse", across: 2, right: [1, 0, 0], down: [0, 1, 0] },
  { name: "Coronal", across: 1, right: [1, 0, 0], down: [0, 0, -1] },
  { name: "Sagittal", across: 0, right: [0, 1, 0], down: [0, 0, -1] },
];
export const WINDOWS = { lung: { level: -600, width: 1500 }, mediastinum: { level: 40, width: 400 } };
// Whether a pixel takes its structure's full colour: outlined, hatched without an outline, dotted, or squared.
const PATTERNS = {
  seen: (isEdge) => isEdge,
  estimated: (isEdge, x, y) => (x + y) % 9 === 0,
  given: (isEdge, x, y) => isEdge || (x % 6 < 2 && y % 6 < 2),
  undivided: (isEdge, x, y) => isEdge || x % 14 === 0 || y % 14 === 0,
};

// A frame is a plane `through` a point, with its `centre` (LPS), `size` (pixels) and `pixelMm`.
export function pointAt({ centre, right, down, size, pixelMm }, [x, y]) {
  return centre.map(
    (start, axis) => start + pixelMm * ((x - size[0] / 2) * right[axis] + (y - size[1] / 2) * down[axis]),
  );
}

export function placeOf({ centre, right, down, size, pixelMm }, point) {
  const along = (direction) =>
    direction.reduce((sum, part, axis) => sum + part * (point[axis] - centre[axis]), 0) / pixelMm;
  return [size[0] / 2 + along(right), size[1] / 2 + along(down)];
}

// Moved so that it spends no room on what lies beyond the scan.
export function onScan(frame) {
  const [low, high] = scene.overview.bounds;
  const centre = frame.centre.map((part, axis) => {
    const middle = (low[axis] + high[axis]) / 2;
    const slack = Math.max(high[axis] - low[axis] - frame.pixelMm * frame.size[frame.right[axis] ? 0 : 1], 0) / 2;
    return axis === frame.across ? frame.through[axis] : clamp(part, middle - slack, middle + slack);
  });
  return { ...frame, centre };
}

// Writes the value of a grid at each pixel that it covers: blended for the CT, and for labels that of the most weight.
function sample(grid, frame, values, isLabels) {
  const {
    voxels,
    shape: [depth, rows, columns],
  } = grid;
  const [first, ...next] = [
    [0.5, 0.5],
    [1.5, 0.5],
    [0.5, 1.5],
  ].map((place) => apply(grid.toIndex, pointAt(frame, place)));
  const [[di, dj, dk], perRow] = next.map((index) => index.map((part, axis) => part - first[axis]));
  const [width, height, slice] = [...frame.size, rows * columns];
  const [corners, shares] = [new Int16Array(8), new Float32Array(8)];
  for (let y = 0, pixel = 0; y < height; y++) {
    let [i, j, k] = first.map((part, axis) => part + y * perRow[axis] + 1e-4);
    for (let x = 0; x < width; x++, pixel++, i += di, j += dj, k += dk) {
      if (i < 0 || j < 0 || k < 0 || i > depth - 0.999 || j > rows - 0.999 || k > columns - 0.999) continue;
      const at = (i | 0) * slice + (j | 0) * columns + (k | 0);
      const a = i - (i | 0),
        b = j - (j | 0),
        c = k - (k | 0);
      const up = i < depth - 1 ? slice : 0,
        back = j < rows - 1 ? columns : 0,
        left = k < columns - 1 ? 1 : 0;
      let differences = 0;
      for (let n = 0; n < 8; n++) {
        corners[n] = voxels[at + (n >> 2) * up + ((n >> 1) & 1) * back + (n & 1) * left];
        differences |= corners[n] ^ corners[0];
      }
      let value = corners[0];
      if (differences) {
        let sum = 0;
        for (let n = 0; n < 8; n++)
          sum += corners[n] * (shares[n] = (n & 4 ? a : 1 - a) * (n & 2 ? b : 1 - b) * (n & 1 ? c : 1 - c));
        value = isLabels ? heaviest(corners, shares) : sum;
      }
      values[pixel] = value;
    }
  }
  return values;
}

function heaviest(labels, shares) {
  let best = 0,
    most = 0;
  for (let n = 0; n < 8 && most < 0.5; n++) {
    let weight = 0;
    for (let other = n; other < 8; other++) if (labels[other] === labels[n]) weight += shares[other];
    if (weight > most) {
      best = labels[n];
      most = weight;
    }
  }
  return best;
}

// Shells get a faint tint, and a nodule none, so that the CT can be read through them.
function tintOf(structure) {
  if (structure.marginOf || structure.layer === "nodules") return 0;
  return isRegion(structure) ? 0.1 : 0.45 * structure.ownOpacity;
}

function overlay(pixels, frame, layer) {
  const looks = layer.byValue.map((structure) => {
    const { colour, pattern, dimmed } = lookOf(structure);
    if (!isShown(structure) || (dimmed && isRegion(structure))) return null;
    return { rgb: toRgb(colour), isMarked: PATTERNS[pattern], tint: tintOf(structure), strength: dimmed ? 0.45 : 1 };
  });
  if (!looks.some(Boolean)) return;
  const [width, height] = frame.size;
  const labels = sample(layer, frame, new Uint8Array(width * height), true);
  for (let y = 1; y < height - 1; y++) {
    for (let x = 1, at = y * width + 1; x < width - 1; x++, at++) {
      const label = labels[at],
        look = label && looks[label];
      if (!look) continue;
      const isEdge =
        labels[at - 1] !== label ||
        labels[at + 1] !== label ||
        labels[at - width] !== label ||
        labels[at + width] !== label;
      const share = look.strength * (look.isMarked(isEdge, x, y) ? (isEdge ? 0.9 : 0.5) : look.tint);
      for (let part = 0; part < 3; part++) pixels[4 * at + part] += share * (look.rgb[part] - pixels[4 * at + part]);
    }
  }
}

export function paint(frame, { window, overlays }) {
  const [width, height] = frame.size;
  // The nearest slice itself, since a blend of two would blur it.
  const onSlice = { ...frame, centre: frame.centre.with(frame.across, snapped(frame.through)[frame.across]) };
  const hu = new Int16Array(width * height).fill(-2000);
  for (const grid of scans) sample(grid, onSlice, hu, false);
  const picture = new ImageData(width, height);
  const [pixels, { level, width: span }] = [picture.data.fill(255), WINDOWS[window]];
  for (let at = 0; at < hu.length; at++)
    pixels[4 * at] = pixels[4 * at + 1] = pixels[4 * at + 2] = 255 * ((hu[at] - level) / span + 0.5);
  if (overlays) for (const layer of layers) overlay(pixels, frame, layer);
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

// A square of `fieldMm` around a point.
export const frameAround = (plane, point, fieldMm, pixels) => ({
  ...plane,
  centre: point,
  through: point,
  size: [pixels, pixels],
  pixelMm: fieldMm / pixels,
});
