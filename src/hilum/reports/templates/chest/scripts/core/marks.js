// What is drawn over the model and the planes alike: lettering, the patient's sides, and the cursor.
import { scene } from "core/scene";

export const ON_SCREEN = { ink: "#f2f6fa", halo: "#10161d", accent: "#ffe066" };
export const ON_PAPER = { ink: "#1c2530", halo: "#ffffff", accent: "#1c2530" };
const SIDES = [scene.mirrored ? "LR" : "RL", "AP", "IS"];

export function letter(context, text, x, y, { colour = ON_SCREEN.ink, halo = ON_SCREEN.halo, align = "center" } = {}) {
  Object.assign(context, {
    font: "600 12px system-ui, sans-serif",
    textAlign: align,
    textBaseline: "middle",
    lineJoin: "round",
  });
  Object.assign(context, { lineWidth: 3, strokeStyle: halo, fillStyle: colour });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

export function line(context, colour, width, ...places) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.beginPath();
  for (const place of places) context.lineTo(...place);
  context.stroke();
}

export function ring(context, colour, width, place, radius) {
  context.beginPath();
  context.arc(...place, radius, 0, 2 * Math.PI);
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
}

// Such as "L", or "LP" for a direction between the left and the back.
export function sideTowards(direction) {
  const axes = [0, 1, 2].filter((axis) => Math.abs(direction[axis]) > 0.45);
  axes.sort((a, b) => Math.abs(direction[b]) - Math.abs(direction[a]));
  return axes.map((axis) => SIDES[axis][+(direction[axis] > 0)]).join("");
}

// `right` and `down` are the LPS directions of the picture's axes.
export function drawSides(context, [width, height], right, down, { accent, halo } = ON_SCREEN) {
  const back = (direction) => direction.map((part) => -part);
  const marks = [
    [back(right), 12, height / 2],
    [right, width - 12, height / 2],
    [back(down), width / 2, 11],
    [down, width / 2, height - 10],
  ];
  for (const [direction, x, y] of marks) letter(context, sideTowards(direction), x, y, { colour: accent, halo });
}

// Open in the middle, so that it hides nothing.
export function drawCursor(context, [x, y]) {
  for (const [across, down] of [
    [1, 0],
    [-1, 0],
    [0, 1],
    [0, -1],
  ]) {
    const ends = [9, 18].map((reach) => [x + across * reach, y + down * reach]);
    line(context, ON_SCREEN.halo, 3, ...ends);
    line(context, "#5ff2ff", 1.5, ...ends);
  }
}
