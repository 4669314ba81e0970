// The structures as three.js objects, and which of them a ray meets.
import { isShown, lookOf } from "core/looks";
import { isRegion, structures } from "core/scene";
import { state } from "core/state";
import { camera } from "model/camera";
import { dress, makeMaterial } from "model/material";

export const world = new THREE.Scene();
const meshes = structures.map((structure) => {
  const geometry = new THREE.BufferGeometry().setIndex(new THREE.BufferAttribute(structure.corners, 1));
  geometry.setAttribute("position", new THREE.BufferAttribute(structure.positions, 3));
  geometry.computeBoundingBox();
  return Object.assign(new THREE.Mesh(geometry, makeMaterial()), { userData: structure });
});
const traces = new THREE.Group();
const bead = new THREE.IcosahedronGeometry(1, 1);
world.add(traces, ...meshes);

// Beads along a centreline, just wide enough to show through its wall.
function beadsOf({ branches, colour }) {
  const points = branches.flatMap((branch) => branch.points);
  const beads = new THREE.InstancedMesh(bead, dress(makeMaterial(), { colour }), points.length);
  for (const [index, [x, y, z, radius]] of points.entries()) {
    const size = Math.max(radius + 0.7, 1.5);
    beads.setMatrixAt(index, new THREE.Matrix4().makeScale(size, size, size).setPosition(x, y, z));
  }
  return Object.assign(beads, { frustumCulled: false });
}

export function updateWorld(onPaper) {
  for (const mesh of meshes) {
    const structure = mesh.userData;
    mesh.visible = isShown(structure);
    if (mesh.visible && !mesh.geometry.attributes.normal) mesh.geometry.computeVertexNormals();
    dress(mesh.material, { ...lookOf(structure), glows: structure === state.selected, onPaper });
  }
  for (const old of traces.children) old.dispose();
  traces.clear();
  for (const trace of state.traced) traces.add(beadsOf(trace));
}

// A shell is met only where nothing solid lies under it, or within `slack` pixels of the place.
export function structureUnder([x, y], [width, height], slack) {
  const caster = new THREE.Raycaster();
  const firstHit = (among, across = 0, down = 0) => {
    caster.setFromCamera({ x: (2 * (x + across)) / width - 1, y: 1 - (2 * (y + down)) / height }, camera);
    return caster.intersectObjects(among, false)[0];
  };
  const shown = meshes.filter((mesh) => mesh.visible);
  const isShell = ({ userData: one, material }) =>
    material.transparent && (isRegion(one) || one.marginOf || one.ownOpacity < 1);
  const solids = shown.filter((mesh) => !isShell(mesh));
  let hit = firstHit(solids);
  for (let ray = 0; !hit && ray < (slack ? 12 : 0); ray++) {
    const reach = (slack * (ray + 4)) / 15;
    hit = firstHit(solids, reach * Math.cos(2.4 * ray), reach * Math.sin(2.4 * ray));
  }
  hit ??= firstHit(shown.filter(isShell));
  return (
    hit && { structure: hit.object.userData, point: hit.point.clone().addScaledVector(hit.face.normal, -1).toArray() }
  );
}
