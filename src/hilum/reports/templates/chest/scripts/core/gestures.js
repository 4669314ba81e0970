// Mouse, pen, fingers and keys on a view, as the few things that they can mean. Places are CSS pixels within the view.
const TAP_PIXELS = 6;

// `tap(place)`, `drag(place, step, start)`, `pan(step)`, `zoom(factor, place)`, `wheel(turn)` and `keys`.
export function listen(view, { tap, drag, pan, zoom, wheel, keys }) {
  const pointers = new Map();
  let start, hasMoved, isPanning;

  const placeOf = ({ clientX, clientY }) => {
    const box = view.getBoundingClientRect();
    return [clientX - box.left, clientY - box.top];
  };
  const between = (a, b) => [b[0] - a[0], b[1] - a[1]];
  const middle = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
  const gap = (a, b) => Math.hypot(...between(a, b));

  view.onpointerdown = (event) => {
    view.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, (start = placeOf(event)));
    // The finger that is left after a pinch neither taps nor drags.
    hasMoved = isPanning = pointers.size > 1 || event.button > 0 || event.shiftKey;
  };
  view.onpointermove = (event) => {
    const [before, place] = [pointers.get(event.pointerId), placeOf(event)];
    if (!before) return;
    if (!(hasMoved ||= gap(start, place) > TAP_PIXELS)) return;
    pointers.set(event.pointerId, place);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) {
      pan(between(middle(before, other), middle(place, other)));
      zoom(Math.max(gap(place, other), 1) / Math.max(gap(before, other), 1), middle(place, other));
    } else if (isPanning) pan(between(before, place));
    else drag(place, between(before, place), start);
  };
  view.onpointerup = (event) => pointers.delete(event.pointerId) && !hasMoved && tap(start);
  view.onpointercancel = (event) => pointers.delete(event.pointerId);
  view.oncontextmenu = (event) => event.preventDefault();
  view.onwheel = (event) => {
    event.preventDefault();
    // A touchpad's pinch arrives as a wheel with Ctrl.
    if (wheel && !event.ctrlKey) wheel(Math.sign(event.deltaY));
    else zoom(Math.exp(-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 100, 0.2)), placeOf(event));
  };
  view.onkeydown = (event) => {
    const action = { "+": () => zoom(1.25), "=": () => zoom(1.25), "-": () => zoom(0.8), ...keys }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  };
}

// `move(step, event)` for each arrow key, with a step to the right and down.
export function arrows(move) {
  const steps = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  return Object.fromEntries(Object.entries(steps).map(([key, step]) => [key, (event) => move(step, event)]));
}
