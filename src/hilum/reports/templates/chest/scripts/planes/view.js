// The three planes through the cursor: moving in them, zooming, and the ruler.
import { button, byId, element, figure, freshContext, press } from "core/dom";
import { arrows, listen } from "core/gestures";
import { isShown } from "core/looks";
import { ON_SCREEN, drawCursor, drawSides, letter, line, ring } from "core/marks";
import { clamp, distance, isRegion, scene } from "core/scene";
import { change, moveCursor, on, oncePerFrame, pick, state } from "core/state";
import { sliceStep, structuresAt } from "core/voxels";
import { PLANES, onScan, paint, placeOf, pointAt } from "planes/painting";

const [low, high] = scene.overview.bounds;
const extentAlong = (direction) =>
  Math.abs(direction.reduce((sum, part, axis) => sum + part * (high[axis] - low[axis]), 0));
const MOST_ZOOM = 16;

export const views = PLANES.map((plane) => ({ plane, centre: state.cursor, ruler: null, painted: {} }));

export function frameOf({ plane, canvas, centre }) {
  const size = [canvas.clientWidth || 1, canvas.clientHeight || 1];
  const pixelMm = Math.max(extentAlong(plane.right) / size[0], extentAlong(plane.down) / size[1]) / state.zoom;
  return onScan({ ...plane, size, pixelMm, through: state.cursor, centre });
}

function draw(view) {
  if (view.box.hidden) return;
  const frame = frameOf(view);
  // Moving the cursor within a plane repaints only the other two.
  const key = JSON.stringify([frame.size, frame.centre, frame.pixelMm]);
  if (view.painted.key !== key) view.painted = { key, picture: paint(frame, state) };
  const context = freshContext(view.canvas);
  context.drawImage(view.painted.picture, 0, 0);
  drawSides(context, frame.size, frame.right, frame.down);
  for (const { point, radiusMm, colour } of state.overlays ? state.pins : []) {
    if (Math.abs(point[frame.across] - state.cursor[frame.across]) < radiusMm)
      ring(context, colour, 1.5, placeOf(frame, point), (radiusMm + 4) / frame.pixelMm);
  }
  drawCursor(context, placeOf(frame, state.cursor));
  if (view.ruler?.[0][frame.across] === state.cursor[frame.across]) {
    const [start, end] = view.ruler.map((point) => placeOf(frame, point));
    line(context, ON_SCREEN.halo, 4, start, end);
    line(context, ON_SCREEN.accent, 2, start, end);
    letter(context, byId("length").value, end[0], end[1] - 13, { colour: ON_SCREEN.accent });
  }
  view.slider.value = state.cursor[frame.across];
}

const redraw = oncePerFrame(() => views.forEach(draw));

export function zoomPlanes(factor, kept = state.cursor) {
  const zoom = clamp(state.zoom * factor, 1, MOST_ZOOM);
  for (const view of views)
    view.centre = frameOf(view).centre.map((part, axis) => kept[axis] + ((part - kept[axis]) * state.zoom) / zoom);
  change("planes", { zoom });
}

function measure(view, start, end) {
  for (const each of views) each.ruler = each === view ? [start, end] : null;
  byId("length").value = figure(distance(start, end), 1, " mm");
  redraw();
}

function connect(view) {
  const { canvas, slider, plane } = view;
  const at = (place) => pointAt(frameOf(view), place);
  const leaf = (slices) =>
    moveCursor(
      state.cursor.with(plane.across, state.cursor[plane.across] + slices * sliceStep(state.cursor, plane.across)),
    );
  const pickAt = (point) =>
    pick(
      point,
      structuresAt(point).findLast((one) => isShown(one) && !isRegion(one) && !one.marginOf),
    );
  slider.oninput = () => moveCursor(state.cursor.with(plane.across, slider.valueAsNumber));
  listen(canvas, {
    tap: (place) => pickAt(at(place)),
    drag: (place, step, start) => (state.measuring ? measure(view, at(start), at(place)) : moveCursor(at(place))),
    pan: ([x, y]) => {
      view.centre = at([canvas.clientWidth / 2 - x, canvas.clientHeight / 2 - y]);
      redraw();
    },
    zoom: (factor, place) => zoomPlanes(factor, place && at(place)),
    wheel: (turn) => leaf(-turn),
    keys: {
      ...arrows(([x, y]) => {
        const start = view.ruler?.[1] === state.cursor ? view.ruler[0] : state.cursor;
        moveCursor(state.cursor.map((part, axis) => part + x * plane.right[axis] + y * plane.down[axis]));
        if (state.measuring) measure(view, start, state.cursor);
      }),
      PageUp: () => leaf(1),
      PageDown: () => leaf(-1),
      Enter: () => pickAt(state.cursor),
    },
  });
}

function enlarge(chosen) {
  const isLarge = !chosen.box.classList.contains("large");
  for (const view of views) {
    view.box.classList.toggle("large", isLarge && view === chosen);
    view.box.hidden = isLarge && view !== chosen;
    press(view.box.querySelector("button"), isLarge);
  }
}

for (const view of views) {
  const { name, across } = view.plane;
  view.canvas = element("canvas", { tabIndex: 0, ariaLabel: `${name} plane` });
  view.slider = element("input", {
    type: "range",
    min: low[across],
    max: high[across],
    step: 0.5,
    ariaLabel: `${name} slice`,
  });
  const caption = element(
    "figcaption",
    {},
    button(name, () => enlarge(view), { title: "Show this plane alone, or all three" }),
  );
  view.box = element("figure", {}, view.canvas, caption, view.slider);
  byId("planes").append(view.box);
  connect(view);
  new ResizeObserver(redraw).observe(view.canvas);
}

on("looks planes", () => {
  for (const view of views) view.painted = {};
  redraw();
});
on("cursor", () => {
  for (const view of views) {
    const frame = frameOf(view);
    if (placeOf(frame, state.cursor).some((part, axis) => part < 0 || part > frame.size[axis]))
      view.centre = state.cursor;
  }
  redraw();
});
on("pins", redraw);
on("close-up", (zoom) => {
  for (const view of views) view.centre = state.cursor;
  change("planes", { zoom });
});
