// The 3D view: drawn only when something changes; turned, zoomed and picked in.
import { button, byId, element, freshContext } from "core/dom";
import { arrows, listen } from "core/gestures";
import { isShown } from "core/looks";
import { ON_PAPER, ON_SCREEN, drawCursor, drawSides } from "core/marks";
import { scene, structures } from "core/scene";
import { on, oncePerFrame, pick, state } from "core/state";
import { pointInside } from "core/voxels";
import { drawCallouts } from "model/callouts";
import { aim, camera, fit, panBy, pose, project, turnBy, zoomBy } from "model/camera";
import { structureUnder, updateWorld, world } from "model/world";

const [view, surfaces] = [byId("view"), byId("surfaces")];
const renderer = new THREE.WebGLRenderer({ canvas: surfaces, alpha: true, antialias: true });
const size = () => [view.clientWidth || 1, view.clientHeight || 1];
const QUARTER = Math.PI / 2;
const TO_LEFT = scene.mirrored ? -QUARTER : QUARTER;
const LOOKING_FROM = {
  Front: [0, 0],
  Back: [Math.PI, 0],
  Right: [-TO_LEFT, 0],
  Left: [TO_LEFT, 0],
  Above: [0, QUARTER],
  Below: [0, -QUARTER],
};
const SLACK_PIXELS = matchMedia("(pointer: coarse)").matches ? 12 : 6;
let isStale = true;

function render(pixels, sharpness, onPaper = false) {
  if (isStale || onPaper) updateWorld(onPaper);
  isStale = onPaper;
  aim(pixels);
  if ([surfaces.width, surfaces.height].some((now, axis) => now !== Math.floor(pixels[axis] * sharpness)))
    renderer.setDrawingBufferSize(...pixels, sharpness);
  renderer.render(world, camera);
}

function annotate(context, pixels, inks) {
  const { right, down } = aim(pixels);
  drawSides(context, pixels, right, down, inks);
  drawCallouts(context, [...state.callouts, ...state.pins], pixels, inks);
}

const relabel = oncePerFrame(() => {
  const context = freshContext(view);
  annotate(context, size(), ON_SCREEN);
  drawCursor(context, project(state.cursor, size()));
});
const rerender = oncePerFrame(() => render(size(), Math.min(devicePixelRatio, 2)));
const redraw = () => {
  rerender();
  relabel();
};
const thenRedraw =
  (action) =>
  (...values) => {
    action(...values);
    redraw();
  };

// Some of the vertices of what matters now, and the places that are named.
function fitSubject(pixels) {
  const { subject, callouts } = state;
  const points = callouts.map((callout) => callout.point);
  for (const { positions } of subject ?? structures.filter(isShown)) {
    for (let at = 0; at < positions.length; at += 3 * Math.ceil(positions.length / 900))
      points.push(positions.subarray(at, at + 3));
  }
  if (points.length) fit(points, pixels, subject ? 1.5 : 1.12);
}

// For paper: what matters now, from the present side turned by `turn`.
export function photograph(pixels, turn) {
  const before = { ...pose };
  pose.turn += turn;
  fitSubject(pixels);
  render(pixels, 2, true);
  const canvas = element("canvas");
  const context = freshContext(canvas, ...pixels, 2);
  context.drawImage(surfaces, 0, 0, ...pixels);
  annotate(context, pixels, ON_PAPER);
  Object.assign(pose, before);
  redraw();
  return canvas;
}

function pickAt(place) {
  aim(size());
  const hit = structureUnder(place, size(), SLACK_PIXELS);
  if (hit) pick(pointInside(hit.structure, hit.point, 4), hit.structure);
  else pick(state.cursor);
}

listen(view, {
  tap: pickAt,
  drag: thenRedraw((place, step) => turnBy(step)),
  pan: thenRedraw((step) => panBy(step, size())),
  zoom: thenRedraw((factor, place) => zoomBy(factor, size(), place)),
  keys: {
    ...arrows(
      thenRedraw((step, { shiftKey }) =>
        (shiftKey ? panBy : turnBy)(
          step.map((part) => 20 * part),
          size(),
        ),
      ),
    ),
    Enter: () => pickAt(size().map((pixels) => pixels / 2)),
    Home: thenRedraw(() => fitSubject(size())),
  },
});
const sides = Object.entries(LOOKING_FROM).map(([name, [turn, tilt]]) =>
  button(
    name,
    thenRedraw(() => Object.assign(pose, { turn, tilt })),
  ),
);
byId("cameras").prepend(
  ...sides,
  button(
    "Fit",
    thenRedraw(() => fitSubject(size())),
  ),
);

on(
  "looks",
  thenRedraw(() => (isStale = true)),
);
on("cursor pins", relabel);
on(
  "look-from",
  thenRedraw((turn) => {
    Object.assign(pose, { turn, tilt: 0 });
    fitSubject(size());
  }),
);
on(
  "reveal",
  thenRedraw(() => {
    aim(size());
    if (project(state.cursor, size()).some((part, axis) => Math.abs(part / size()[axis] - 0.5) > 0.4))
      pose.target = state.cursor;
  }),
);
new ResizeObserver(redraw).observe(view);
surfaces.addEventListener("webglcontextrestored", redraw);
fitSubject(size());
