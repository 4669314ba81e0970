// The plan's tab: a nodule's card, its resections side by side, and one more to be made by ticking.
import { button, byId, capital, element, press } from "core/dom";
import { anatomy, byName, scene } from "core/scene";
import { announce, moveCursor, on } from "core/state";
import { addCorrection } from "panels/corrections";
import { comparison, description, inBrief } from "panels/resection";
import { spotlight } from "panels/spotlight";
import { partsOf, resectionOf } from "panels/ticking";

const CLOSE_UP = 2;
const from = (source, resections) => resections.filter(Boolean).map((resection) => ({ source, resection }));
// One for each nodule, or one without any. Each of its `choices` has a `source` and a `resection`.
const plans = anatomy.nodules.map((nodule) => {
  return {
    nodule,
    choices: [
      ...from("Proposed", [nodule.resection]),
      ...from("Option", nodule.options),
      ...from("Asked", nodule.compared),
    ],
  };
});
export let plan = plans[0] ?? { nodule: null, choices: from("Asked", anatomy.resections) };
const boxes = new Map(
  Object.values(scene.parts)
    .flat()
    .map((part) => [part, element("input", { type: "checkbox", ariaLabel: `Take ${part}` })]),
);
const sideOf = (part) =>
  byName.get(Object.keys(scene.parts).find((lobe) => scene.parts[lobe].includes(part))).laterality;
const lobeRows = new Map();
const wedge = byId("wedge");

function choose(choice, move = false) {
  plan.chosen = choice;
  const { nodule, choices } = plan;
  const hadFocus = byId("choices").contains(document.activeElement);
  const first = (one) => {
    const radio = element("input", {
      type: "radio",
      name: "resection",
      checked: one === choice,
      onclick: () => choose(one),
    });
    return element(
      "label",
      {},
      radio,
      element("span", {}, inBrief(one.resection), element("small", {}, ` ${one.source.toLowerCase()}`)),
    );
  };
  byId("choices").replaceChildren(...(choice ? [comparison(choices, nodule, first)] : []));
  byId("chosen").replaceChildren(...(choice ? [description(choice.resection, nodule)] : []));
  if (hadFocus) byId("choices").querySelector(":checked")?.focus();
  const parts = choice ? partsOf(choice.resection) : [];
  for (const [part, box] of boxes) box.checked = parts.includes(part);
  wedge.checked = choice?.resection.request?.endsWith("wedge") ?? choice?.resection.wedges.length > 0;
  byId("keep").hidden = choice?.source !== "Ticked";
  spotlight(nodule, choice?.resection, move || !nodule);
}

// One resection stays within one lung: that of the last tick.
function tick(side) {
  const parts = [...boxes].filter(([part, box]) => box.checked && sideOf(part) === side).map(([part]) => part);
  const ticked = parts.length || wedge.checked ? from("Ticked", [resectionOf(parts, plan.nodule, wedge.checked)]) : [];
  plan.choices = [...plan.choices.filter((choice) => choice.source !== "Ticked"), ...ticked];
  choose(ticked[0] ?? plan.choices[0]);
}

function show(chosen = plan) {
  plan = chosen;
  const { nodule } = plan;
  if (nodule) {
    for (const card of byId("plan").querySelectorAll("[data-card]")) card.hidden = card.dataset.card !== nodule.name;
    for (const one of byId("nodule-choice").children) press(one, one.value === nodule.name);
    for (const [lobe, row] of lobeRows) row.hidden = `${byName.get(lobe).laterality} lung` !== nodule.lung;
    moveCursor(nodule.centre);
    announce("close-up", CLOSE_UP);
  }
  choose(plan.chosen ?? plan.choices[0], true);
}

for (const [lobe, parts] of Object.entries(scene.parts)) {
  const { abbreviation, laterality } = byName.get(lobe);
  const chips = parts.map((part) => {
    boxes.get(part).onchange = () => tick(laterality);
    const text = part === lobe ? "whole: not divided" : part.replace(/^(left|right) | segments$/g, "");
    const { known } = [...anatomy.lobes, ...anatomy.segments, ...anatomy.segment_groups].find(
      (one) => one.name === part,
    );
    return element("label", { className: `chip ${known}`, title: known }, boxes.get(part), text);
  });
  const takeLobe = () => {
    const isTaken = parts.every((part) => boxes.get(part).checked);
    for (const part of parts) boxes.get(part).checked = !isTaken;
    tick(laterality);
  };
  lobeRows.set(
    lobe,
    element("div", { className: "chips" }, button(abbreviation, takeLobe, { title: `Take the ${lobe}` }), chips),
  );
}
byId("parts").append(...lobeRows.values());
byId("ticking").hidden = !boxes.size;
wedge.parentNode.hidden = !plan.nodule;
wedge.onchange = () => tick(byName.get(plan.nodule.lung).laterality);
byId("keep").onclick = () => {
  addCorrection("resections", plan.chosen.resection.request);
  plan.chosen.source = "Kept";
  choose(plan.chosen);
};
if (plans.length > 1)
  byId("nodule-choice").append(
    ...plans.map((one) => button(capital(one.nodule.name), () => show(one), { value: one.nodule.name })),
  );
byId("show-plan").onclick = () => show();
on("show-plan", () => show());
show();
