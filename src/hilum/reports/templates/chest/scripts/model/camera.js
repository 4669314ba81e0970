// The camera circles its target with the patient's head up, and has no perspective, so that sizes compare.
import { clamp } from "core/scene";

export const camera = new THREE.OrthographicCamera(-1, 1, 1, -1, 1, 4000);
// `turn` is 0 from the front and grows towards +x; `reachMm` is half of the view's shorter side.
export const pose = { turn: 0, tilt: 0, target: [0, 0, 0], reachMm: 200 };
const AWAY_MM = 2000;

export const pixelMm = (size) => (2 * pose.reachMm) / Math.min(...size);

// Places the camera for a picture of this size, and gives the LPS directions of that picture's axes.
export function aim(size) {
  const { turn, tilt, target } = pose;
  const right = new THREE.Vector3(Math.cos(turn), Math.sin(turn), 0);
  const back = new THREE.Vector3(Math.sin(turn) * Math.cos(tilt), -Math.cos(turn) * Math.cos(tilt), Math.sin(tilt));
  camera.up.crossVectors(back, right);
  camera.position.fromArray(target).addScaledVector(back, AWAY_MM);
  camera.lookAt(...target);
  const [across, up] = size.map((pixels) => (pixels * pixelMm(size)) / 2);
  Object.assign(camera, { left: -across, right: across, top: up, bottom: -up });
  camera.updateProjectionMatrix();
  camera.updateMatrixWorld();
  return { right: right.toArray(), down: camera.up.clone().negate().toArray() };
}

export function project(point, [width, height]) {
  const { x, y } = new THREE.Vector3(...point).project(camera);
  return [((1 + x) * width) / 2, ((1 - y) * height) / 2];
}

export function turnBy([x, y]) {
  pose.turn -= x / 130;
  pose.tilt = clamp(pose.tilt + y / 130, -Math.PI / 2, Math.PI / 2);
}

export function panBy([x, y], size) {
  const { right, down } = aim(size);
  pose.target = pose.target.map((part, axis) => part - pixelMm(size) * (x * right[axis] + y * down[axis]));
}

// What is under `place` stays there.
export function zoomBy(factor, size, place = size.map((pixels) => pixels / 2)) {
  const reachMm = clamp(pose.reachMm / factor, 8, 500);
  panBy(
    place.map((part, axis) => (size[axis] / 2 - part) * (1 - reachMm / pose.reachMm)),
    size,
  );
  pose.reachMm = reachMm;
}

// Takes in these points, as they are seen from where the camera is.
export function fit(points, size, slack) {
  const { right, down } = aim(size);
  const back = camera.getWorldDirection(new THREE.Vector3()).toArray();
  const spans = [right, down, back].map((direction) => {
    const along = points.map((point) => point[0] * direction[0] + point[1] * direction[1] + point[2] * direction[2]);
    const [least, most] = [along.reduce((a, b) => Math.min(a, b)), along.reduce((a, b) => Math.max(a, b))];
    return { direction, middle: (least + most) / 2, half: (most - least) / 2 };
  });
  pose.target = [0, 1, 2].map((axis) =>
    spans.reduce((sum, { direction, middle }) => sum + middle * direction[axis], 0),
  );
  pose.reachMm = Math.max(slack * Math.min(...size) * Math.max(spans[0].half / size[0], spans[1].half / size[1]), 30);
}
