// The CT and the label maps, each on a grid of its own, read at any point.
import { inLayer, scene, unpack } from "core/scene";

export const apply = (matrix, [x, y, z]) => matrix.map((row) => row[0] * x + row[1] * y + row[2] * z + row[3]);
export const layers = Object.entries(scene.layers).map(([name, grid]) => {
  const byValue = [];
  for (const structure of inLayer(name)) byValue[structure.value] = structure;
  return Object.assign(grid, { name, byValue });
});
// The reduced CT, then the scan's own voxels around nodules, which are drawn over it.
export const scans = [scene.overview, ...scene.details];

async function readOverview({ picture, shape: [depth, height, width], tile, huOfGrey }) {
  const sheet = Object.assign(new Image(), { src: picture });
  await sheet.decode();
  const context = new OffscreenCanvas(sheet.width, sheet.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(sheet, 0, 0);
  const [voxels, table, columns] = [
    new Int16Array(depth * height * width),
    Int16Array.from(huOfGrey),
    sheet.width / tile[1],
  ];
  for (let slice = 0; slice < depth; slice++) {
    const { data } = context.getImageData(
      (slice % columns) * tile[1],
      Math.floor(slice / columns) * tile[0],
      width,
      height,
    );
    for (let pixel = 0, first = slice * height * width; pixel < height * width; pixel++)
      voxels[first + pixel] = table[data[4 * pixel]];
  }
  return voxels;
}

async function readRuns(grid) {
  const [values, starts] = await Promise.all([unpack(grid.values, Uint8Array), unpack(grid.starts, Int32Array)]);
  const voxels = new Uint8Array(grid.shape[0] * grid.shape[1] * grid.shape[2]);
  for (let run = 0; run < values.length; run++) if (values[run]) voxels.fill(values[run], starts[run], starts[run + 1]);
  return voxels;
}

export const loadVoxels = () =>
  Promise.all([
    readOverview(scene.overview).then((voxels) => (scene.overview.voxels = voxels)),
    ...scene.details.map(async (grid) => (grid.voxels = await unpack(grid.values, Int16Array))),
    ...layers.map(async (grid) => (grid.voxels = await readRuns(grid))),
  ]);

const indexAt = (grid, point) => apply(grid.toIndex, point).map(Math.round);

function valueAt(grid, point) {
  const index = indexAt(grid, point);
  if (index.some((part, axis) => part < 0 || part >= grid.shape[axis])) return undefined;
  return grid.voxels[(index[0] * grid.shape[1] + index[1]) * grid.shape[2] + index[2]];
}

const finestAt = (point) => scans.findLast((grid) => valueAt(grid, point) !== undefined) ?? scene.overview;

export function densityAt(point) {
  const grid = finestAt(point);
  return { hu: valueAt(grid, point), isExact: grid !== scene.overview };
}

// The centre of the CT's voxel there.
export const snapped = (point) => apply(finestAt(point).toPatient, indexAt(finestAt(point), point));
// From one slice to the next there, along an LPS axis.
export const sliceStep = (point, axis) => 1 / Math.max(...finestAt(point).toIndex.map((row) => Math.abs(row[axis])));
// From the lung to the smallest.
export const structuresAt = (point) => layers.map((layer) => layer.byValue[valueAt(layer, point)]).filter(Boolean);

// A voxel of a structure near a point, and not at its edge if that can be helped.
export function pointInside(structure, near, reachMm) {
  const grid = layers.find((layer) => layer.name === structure.layer);
  const {
    voxels,
    shape: [, height, width],
  } = grid;
  const centre = indexAt(grid, near);
  const reach = grid.toIndex.map((row) => Math.ceil(reachMm * Math.hypot(row[0], row[1], row[2])));
  const first = centre.map((part, axis) => Math.max(part - reach[axis], 0));
  const last = centre.map((part, axis) => Math.min(part + reach[axis], grid.shape[axis] - 1));
  const neighbours = [1, -1, width, -width, height * width, -height * width];
  let [best, least] = [null, Infinity];
  for (let i = first[0]; i <= last[0]; i++) {
    for (let j = first[1]; j <= last[1]; j++) {
      for (let k = first[2], at = (i * height + j) * width + k; k <= last[2]; k++, at++) {
        if (voxels[at] !== structure.value) continue;
        let cost = Math.sqrt((i - centre[0]) ** 2 + (j - centre[1]) ** 2 + (k - centre[2]) ** 2);
        if (cost < least)
          for (const step of neighbours) cost += voxels[at + step] === structure.value ? 0 : reachMm / 10;
        if (cost < least) [best, least] = [[i, j, k], cost];
      }
    }
  }
  return best ? apply(grid.toPatient, best) : near;
}
