// Each structure's triangles, and the box around them. This much works without a 3D engine.
import { distance, structures, unpack, unpackPoints } from "core/scene";

export const loadMeshes = () =>
  Promise.all(
    structures.map(async (structure) => {
      const [positions, columns] = await Promise.all([
        unpackPoints(structure.vertices, 3),
        unpack(structure.faces, Uint32Array),
      ]);
      const corners = new Uint32Array(columns.length);
      for (let at = 0; at < corners.length; at++)
        corners[at] = columns[((at % 3) * corners.length + at - (at % 3)) / 3];
      const [low, high] = [
        [Infinity, Infinity, Infinity],
        [-Infinity, -Infinity, -Infinity],
      ];
      for (let at = 0; at < positions.length; at++) {
        low[at % 3] = Math.min(low[at % 3], positions[at]);
        high[at % 3] = Math.max(high[at % 3], positions[at]);
      }
      Object.assign(structure, { positions, corners, box: [low, high] });
    }),
  );

export function ballAround(points) {
  const [low, high] = [Math.min, Math.max].map((extreme) =>
    [0, 1, 2].map((axis) => extreme(...points.map((point) => point[axis]))),
  );
  return { centre: low.map((start, axis) => (start + high[axis]) / 2), radius: distance(low, high) / 2 };
}
