// The list of structures: each can be hidden or made see-through, alone or with its group.
import { byId, element, swatch } from "core/dom";
import { lookOf, showEverything, showRegions, titleOf } from "core/looks";
import { isRegion, structures } from "core/scene";
import { announce, change, on } from "core/state";
import { linkTo } from "panels/names";

function controls(members, name, caption) {
  const shown = element("input", { type: "checkbox", ariaLabel: `Show ${name}` });
  const opacity = element("input", { type: "range", min: 0.05, max: 1, step: 0.05, ariaLabel: `Opacity of ${name}` });
  shown.onchange = () => {
    if (members.length > 1 && isRegion(members[0]) && shown.checked) showRegions(members[0].layer);
    for (const member of members) Object.assign(member, { visible: shown.checked, dimmed: false });
    change("looks", { selected: null });
  };
  opacity.oninput = () => {
    for (const member of members) member.opacity = opacity.valueAsNumber;
    announce("looks");
  };
  const refresh = () => {
    shown.checked = members.every((member) => member.visible);
    shown.indeterminate = !shown.checked && members.some((member) => member.visible);
    opacity.value = members[0].opacity;
  };
  on("looks", refresh);
  refresh();
  return element("div", { className: "row" }, shown, element("span", {}, caption), opacity);
}

function rowOf(structure) {
  const link = linkTo(structure.name);
  const describe = () => link.replaceChildren(swatch(lookOf(structure)), titleOf(structure));
  on("looks", describe);
  describe();
  return element("div", { className: "answers" }, controls([structure], structure.name, link));
}

for (const group of new Set(structures.map((structure) => structure.group))) {
  const members = structures.filter((structure) => structure.group === group);
  byId("structures").append(
    element("details", {}, element("summary", {}, controls(members, group, group)), members.map(rowOf)),
  );
}

byId("whole-chest").onclick = () => {
  showEverything();
  announce("look-from", 0);
  announce("close-up", 1);
};
