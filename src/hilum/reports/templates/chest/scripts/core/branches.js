// The centrelines of the airways and vessels. A branch runs to the next fork or change of name.
// Its points are x, y, z and radius.
import { distance, scene, unpackPoints } from "core/scene";

export const trees = {};

export const loadTrees = () =>
  Promise.all(
    Object.entries(scene.trees).map(async ([layer, { parents, values, counts, points }]) => {
      const rows = await unpackPoints(points, 4);
      const names = new Map(scene.labels[layer].map((label) => [label.value, label.name]));
      const branches = (trees[layer] = []);
      let row = 0;
      for (const [index, value] of values.entries()) {
        const own = Array.from({ length: counts[index] }, () => rows.subarray(4 * row, 4 * ++row));
        branches.push({ layer, name: names.get(value), parent: branches[parents[index]], children: [], points: own });
        branches[index].parent?.children.push(branches[index]);
      }
    }),
  );

export function nearestBranch(layer, point, isWanted = () => true) {
  let [nearest, least] = [null, Infinity];
  for (const branch of trees[layer] ?? []) {
    if (!isWanted(branch)) continue;
    for (const own of branch.points) {
      const gap = distance(own, point);
      if (gap < least) [nearest, least] = [branch, gap];
    }
  }
  return nearest;
}

// A branch and all beyond it that share its name: what a correction changes.
export const namesakesBeyond = (branch) => [
  branch,
  ...branch.children.filter((child) => child.name === branch.name).flatMap(namesakesBeyond),
];
export const firstOfItsName = (branch) =>
  branch.parent?.name === branch.name ? firstOfItsName(branch.parent) : branch;
export const middleOf = (branch) => [...branch.points[Math.floor((branch.points.length - 1) / 2)].subarray(0, 3)];
