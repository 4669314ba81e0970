// Two A4 sheets for a tumour board, made from the page as it stands when it is printed.
import { byId, element, freshContext } from "core/dom";
import { drawSides, letter, line } from "core/marks";
import { state } from "core/state";
import { legendEntries } from "panels/legend";
import { plan } from "panels/plan";
import { comparison, description } from "panels/resection";
import { PLANES, frameAround, onScan, paint } from "planes/painting";

function copiesOf(selector) {
  return [...document.querySelectorAll(selector)].map((original) => {
    const copy = original.cloneNode(true);
    const pictures = original.querySelectorAll("canvas");
    copy
      .querySelectorAll("canvas")
      .forEach((canvas, index) => canvas.getContext("2d").drawImage(pictures[index], 0, 0));
    for (const part of [copy, ...copy.querySelectorAll("[id]")]) part.removeAttribute("id");
    for (const part of copy.querySelectorAll("details")) part.open = true;
    return Object.assign(copy, { hidden: false });
  });
}

function planeThrough(plane, point, fieldMm) {
  const [canvas, side] = [element("canvas"), 240];
  const context = freshContext(canvas, side, side, 2);
  context.drawImage(
    paint(onScan(frameAround(plane, point, fieldMm, 1.25 * side)), { window: "lung", overlays: true }),
    0,
    0,
    side,
    side,
  );
  drawSides(context, [side, side], plane.right, plane.down);
  for (const [colour, width] of [
    ["#10161d", 4],
    ["#fff", 2],
  ])
    line(context, colour, width, [8, side - 8], [8 + (20 * side) / fieldMm, side - 8]);
  letter(context, "20 mm", 8, side - 19, { align: "left" });
  return element("figure", {}, canvas, element("figcaption", {}, plane.name));
}

function firstSheet(model) {
  const { nodule, choices, chosen } = plan;
  const [point, fieldMm] = nodule
    ? [nodule.centre, 2 * nodule.margin_mm + nodule.diameter_mm + 70]
    : [state.cursor, 300];
  const views = model ? [0, Math.PI / 2].map((turn) => model.photograph([350, 370], turn)) : [];
  const first = (choice) => [choice.resection.procedure, element("small", {}, ` ${choice.source.toLowerCase()}`)];
  return [
    copiesOf("#cautions, #variants"),
    element(
      "div",
      { className: "pair" },
      copiesOf("#plan [data-card]:not([hidden]), #no-nodule"),
      chosen && description(chosen.resection, nodule),
    ),
    element("div", { className: "pair" }, views),
    element("p", { className: "legend" }, legendEntries()),
    element(
      "div",
      { className: "three" },
      PLANES.map((plane) => planeThrough(plane, point, fieldMm)),
    ),
    chosen && [comparison(choices, nodule, first), ...copiesOf("#plan-method")],
    !nodule && copiesOf("#search"),
  ];
}

// What is too large for its sheet is made smaller, never cut.
function shrinkToFit(sheet) {
  const content = sheet.firstChild;
  const overflows = () =>
    content.getBoundingClientRect().height > sheet.clientHeight || content.scrollWidth > content.clientWidth + 1;
  for (let scale = 0.98; overflows() && scale > 0.3; scale -= 0.02) {
    Object.assign(content.style, { transform: `scale(${scale})`, width: `${100 / scale}%` });
  }
}

export function printWith(model) {
  byId("print").onclick = () => print();
  addEventListener("beforeprint", () => {
    byId("paper").replaceChildren();
    const contents = state.teaching
      ? []
      : [firstSheet(model), [plan.nodule && copiesOf("#search"), copiesOf("#figures [data-print]")]];
    const sheets = contents.map((content, index) => {
      const header = element(
        "p",
        { className: "sheet-header" },
        element("b", {}, "Chest CT"),
        byId("case").textContent,
        element("span", {}, `${index + 1} of 2`),
      );
      return element(
        "div",
        { className: "sheet" },
        element("div", {}, header, content.flat(), copiesOf("body > footer")),
      );
    });
    byId("paper").append(...sheets);
    sheets.forEach(shrinkToFit);
  });
  addEventListener("afterprint", () => byId("paper").replaceChildren());
}
