// Resections in words and figures: a table that compares them, and what one takes, divides and leaves.
import { element, figure } from "core/dom";
import { anatomy, byName } from "core/scene";
import { linkNames, linkTo } from "panels/names";
import { partsOf, takenWhole } from "panels/ticking";

const KINDS = { bronchus: "Bronchi", artery: "Arteries", vein: "Veins" };
const roughMl = (ml) => figure(ml < 50 ? ml : Math.round(ml / 10) * 10, 0, "\u00a0ml");
const percent = (value) => figure(value, 0, "\u00a0%");
// Rounded down, so that a margin never looks wider than it is.
export const marginMm = (mm) => (mm < 10 ? figure(mm, 1, "\u00a0mm") : figure(Math.floor(mm), 0, "\u00a0mm"));
const ratio = (value) => figure(value && Math.floor(10 * value + 1e-6) / 10, 1);
// FEV1 and DLCO keep the unit that they were given in.
const predicted = (value) => figure(value, value < 10 ? 2 : 0);
const joined = (nodes, separator) => nodes.flatMap((node, index) => (index ? [separator, node] : [node]));
const byNameAndSize = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true }) || b.diameter_mm - a.diameter_mm;
const isShort = (resection, nodule) =>
  resection.margin_achieved_mm !== null && resection.margin_achieved_mm < nodule.margin_mm;

// Each of `choices` has a `source`, such as "Proposed", and a `resection`. `first(choice)` begins its row.
export function comparison(choices, nodule, first) {
  const columns = [
    nodule && [
      "Margin",
      (one) => element("span", { className: isShort(one, nodule) ? "short" : "" }, marginMm(one.margin_achieved_mm)),
    ],
    nodule && ["To size", (one) => ratio(one.margin_to_diameter)],
    ["Function left", (one) => percent(one.functioning_percent)],
    anatomy.fev1 && ["ppo FEV1", (one) => predicted(one.ppo_fev1)],
    anatomy.dlco && ["ppo DLCO", (one) => predicted(one.ppo_dlco)],
  ].filter(Boolean);
  const cells = (tag, contents) =>
    element(
      "tr",
      {},
      contents.map((content) => element(tag, {}, content)),
    );
  const rows = choices.map((choice) =>
    cells("td", [first(choice), ...columns.map(([, cell]) => cell(choice.resection))]),
  );
  return element(
    "table",
    { className: "comparison" },
    cells("th", ["Resection", ...columns.map(([title]) => title)]),
    rows,
  );
}

// Such as "S6 + wedge", for a narrow column.
export function inBrief(resection) {
  const names = takenWhole(resection).map(
    (name) => byName.get(name)?.abbreviation ?? name.replace(/^(left|right) /, ""),
  );
  return [...names, ...(resection.wedges.length ? ["wedge"] : [])].join(" + ");
}

function marginIn({ margin_achieved_mm: mm, margin_to_diameter: share, thinnest }) {
  if (mm === null) return ["no lung stays beside it"];
  const size = `${marginMm(mm)}, ${ratio(share)} × its size; `;
  if (!thinnest) return [size, "wedges are cut at the margin"];
  return [size, linkTo("", `thinnest towards ${thinnest.part}`, thinnest.border_point)];
}

function* warnings(resection, nodule) {
  if (nodule && resection.margin_achieved_mm === 0)
    yield "This does not clear the nodule: lung that stays touches or holds it.";
  else if (nodule && isShort(resection, nodule))
    yield `The margin is short of the ${figure(nodule.margin_mm, nodule.margin_mm % 1 ? 1 : 0)} mm wanted.`;
  for (const { name, also_serves: others } of resection.divisions) {
    if (others.length) yield `Careful: ${name} also serves lung that stays (${others.join(", ")}).`;
  }
  const single = [...anatomy.segments, ...anatomy.segment_groups].filter((one) =>
    takenWhole(resection).includes(one.name),
  );
  for (const segment of single) {
    const lacking = Object.keys(KINDS).filter((kind) => segment[kind] === "not determined");
    if (lacking.length) yield `Not found, so not listed, for ${segment.name}: ${lacking.join(", ")}.`;
  }
  if (resection.estimated.length) yield `Estimated borders: ${resection.estimated.join(", ")}.`;
}

export function description(resection, nodule) {
  const toDivide = Object.entries(KINDS).map(([kind, title]) => {
    const links = resection.divisions
      .filter((one) => one.kind === kind)
      .sort(byNameAndSize)
      .map(({ name, point, diameter_mm: mm }) => {
        return element("span", {}, linkTo(name, name, point), element("small", {}, `\u00a0${figure(mm)}\u00a0mm`));
      });
    return [title, links.length ? joined(links, ", ") : ["none found"]];
  });
  const rows = [
    ...(nodule ? [["Margin", marginIn(resection)]] : []),
    ...(partsOf(resection).length ? toDivide : []),
    ["Removed", [roughMl(resection.removed_ml)]],
    [
      "Left",
      [
        `${roughMl(resection.remaining_ml)} (${percent(resection.remaining_percent)}), `,
        `${roughMl(resection.functioning_ml)} functioning`,
      ],
    ],
  ];
  const cautions = [...warnings(resection, nodule)].map((warning) => element("p", {}, warning));
  return linkNames(
    element(
      "div",
      { className: "resection" },
      element("h3", {}, resection.procedure),
      element(
        "dl",
        {},
        rows.flatMap(([term, content]) => [element("dt", {}, term), element("dd", {}, content)]),
      ),
      cautions.length > 0 && element("div", { className: "notice" }, cautions),
    ),
  );
}
