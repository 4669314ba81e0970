// The list of structures: each can be hidden or made see-through, alone or with its group.
const GROUPS = scene.groups
  .map((title) => [title, structures.filter((structure) => structure.group === title)])
  .filter(([, members]) => members.length);

function controls(members, title, ...caption) {
  const shown = element("input", { type: "checkbox" });
  const opacity = element("input", { type: "range", min: 0.05, max: 1, step: 0.05, title: "Opacity" });
  shown.onchange = () => {
    if (members.length > 1 && isRegion(members[0]) && shown.checked) showRegions(members[0].layer);
    else members.forEach((member) => (member.visible = shown.checked));
    announce("structures");
  };
  opacity.onchange = () => {
    members.forEach((member) => (member.opacity = opacity.valueAsNumber));
    announce("structures");
  };
  const refresh = () => {
    shown.checked = members.every((member) => member.visible);
    shown.indeterminate = !shown.checked && members.some((member) => member.visible);
    opacity.value = members[0].opacity;
  };
  on("structures", refresh);
  refresh();
  return element("div", { className: "row" }, element("label", {}, shown, ...caption, title), opacity);
}

const swatchOf = ({ colour, known }) => element("i", { className: `swatch ${known}`, style: `background-color: ${colour}` });

for (const [title, members] of GROUPS) {
  const rows = members.map((member) => {
    const row = controls([member], member.title, swatchOf(member));
    row.classList.add("names");
    return row;
  });
  const key = members[0].kind ? [swatchOf(members[0])] : [];
  const open = GROUPS.length === 1;
  document.getElementById("structures").append(element("details", { open }, element("summary", {}, controls(members, title, ...key)), ...rows));
}
