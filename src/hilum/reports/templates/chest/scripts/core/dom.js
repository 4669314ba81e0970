// Making elements, figures and files. Text only ever enters the page as text.
export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const button = (text, onclick, properties = {}) => element("button", { onclick, ...properties }, text);
export const press = (target, isPressed) => target.setAttribute("aria-pressed", isPressed);
export const swatch = ({ colour, pattern = "" }) =>
  element("i", { className: `swatch ${pattern}`, style: `background-color: ${colour}` });
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const coordinates = (point) => point.map((coordinate) => coordinate.toFixed(1)).join(",");

export function figure(value, digits = 0, unit = "") {
  if (value === null || value === undefined) return "–";
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }) + unit;
}

export function download(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Where the browser keeps the clipboard to itself, the text is left selected.
export async function copyFrom(source, trigger) {
  getSelection().selectAllChildren(source);
  const isCopied = await navigator.clipboard?.writeText(source.textContent).then(
    () => true,
    () => false,
  );
  trigger.textContent = isCopied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (trigger.textContent = "Copy"), 1500);
}

// Clears a canvas to its size on the screen, and gives a context that draws in CSS pixels.
export function freshContext(
  canvas,
  width = canvas.clientWidth,
  height = canvas.clientHeight,
  sharpness = devicePixelRatio,
) {
  Object.assign(canvas, { width: Math.round(width * sharpness), height: Math.round(height * sharpness) });
  const context = canvas.getContext("2d");
  context.scale(sharpness, sharpness);
  return context;
}
