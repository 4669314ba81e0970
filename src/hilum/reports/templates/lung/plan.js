// Shows one nodule's resection: what is taken, and the bronchi and vessels to divide.
const byName = Object.fromEntries(structures.map((structure) => [structure.name, structure]));

function goToNodule(nodule) {
  moveCursorTo(nodule.centre.map((coordinate, axis) => coordinate - scene.slices.origin[axis]));
}

function showPlan(nodule, option) {
  const plan = nodule.options[option] ?? nodule.resection ?? { segments: [], lobes: [], bronchi: [] };
  const regions = [...plan.segments, ...plan.lobes];
  const side = byName[nodule.lung]?.laterality;
  for (const structure of structures) {
    const isTaken = isRegion(structure)
      ? regions.includes(structure.name)
      : regions.includes(structure.segment) || regions.includes(structure.lobe) || plan.bronchi.includes(structure.name);
    if (isRegion(structure)) {
      structure.visible = isTaken || structure.name === nodule.lung;
      structure.opacity = isTaken ? 0.3 : 0.07;
    } else if (structure.layer === "vessels") {
      structure.visible = isTaken || (structure.laterality === side && structure.lobe === nodule.lobe);
      structure.opacity = isTaken ? 1 : 0.2;
    }
  }
  announce("structures");
  goToNodule(nodule);
  const outwards = [2, 1].map((axis) => state.cursor[axis] - scene.slices.shape[axis] / 2 + 0.25);
  lookFrom([...outwards.map((part) => part / Math.hypot(...outwards)), 0]);
  document.querySelector(".stage").scrollIntoView({ behavior: "smooth" });
}

for (const button of document.querySelectorAll("[data-nodule]")) {
  button.onclick = () => showPlan(scene.nodules[button.dataset.nodule], button.dataset.option);
}
document.getElementById("reset").onclick = () => {
  resetStructures();
  announce("structures");
};
if (scene.nodules.length) goToNodule(scene.nodules[0]);
