// The centrelines of the airways and vessels. A branch runs from one fork to the next; its points are x, y, z and radius.
import { distance, scene, unpackPoints } from "core/scene";

export const trees = {};

export const loadTrees = () => Promise.all(Object.entries(scene.trees).map(async ([layer, { parents, names, counts, points }]) => {
  const values = await unpackPoints(points, 4);
  const branches = (trees[layer] = []);
  let row = 0;
  for (const [index, name] of names.entries()) {
    const own = Array.from({ length: counts[index] }, () => values.subarray(4 * row, 4 * ++row));
    branches.push({ layer, name, parent: branches[parents[index]], children: [], points: own });
    branches[index].parent?.children.push(branches[index]);
  }
}));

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
export const namesakesBeyond = (branch) => [branch, ...branch.children.filter((child) => child.name === branch.name).flatMap(namesakesBeyond)];
export const firstOfItsName = (branch) => (branch.parent?.name === branch.name ? firstOfItsName(branch.parent) : branch);
export const middleOf = (branch) => [...branch.points[Math.floor(branch.points.length / 2)].subarray(0, 3)];
