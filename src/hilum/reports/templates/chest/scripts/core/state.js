// What the model, the planes and the panels share, and how they hear of a change.
import { clamp, scene } from "core/scene";

const [low, high] = scene.overview.bounds;

export const state = {
  // "cursor": where the planes cross.
  cursor: low.map((start, axis) => start + (high[axis] - start) * (axis ? 0.5 : 0.28)),
  // "planes": how they are shown.
  window: "lung",
  overlays: true,
  zoom: 1,
  measuring: false,
  // "looks": also each structure's own `visible`, `opacity`, `dimmed` and `planColour`.
  teaching: false,
  regionLayer: null,
  selected: null,
  lit: [],
  // The structures that a plan is about, with its names beside the model and its legend.
  subject: null,
  callouts: [],
  legend: [],
  // Stretches of centreline to draw over the model, each with its `colour`.
  traced: [],
  // "pins": candidates and marked nodules, each with its `text`, `point`, `colour` and `radiusMm`.
  pins: [],
};

const events = new EventTarget();
export const announce = (change, detail) => events.dispatchEvent(new CustomEvent(change, { detail }));

export function on(changes, listener) {
  for (const change of changes.split(" ")) events.addEventListener(change, (event) => listener(event.detail));
}

export function change(what, values) {
  Object.assign(state, values);
  announce(what);
}

export function moveCursor(point) {
  change("cursor", { cursor: point.map((coordinate, axis) => clamp(coordinate, low[axis], high[axis])) });
}

// The user has pointed at a place, and perhaps at a structure there.
export function pick(point, structure = null) {
  moveCursor(point);
  if (structure !== state.selected) change("looks", { selected: structure });
  announce("pick", structure);
}

// Nothing is drawn until every part has started, since the first view depends on them all.
const started = new Promise((resolve) => on("start", resolve));

// However often the result is called, `draw` runs once, before the next frame.
export function oncePerFrame(draw) {
  let waiting = false;
  return async () => {
    if (waiting) return;
    waiting = true;
    await started;
    requestAnimationFrame(() => {
      waiting = false;
      draw();
    });
  };
}
