// Making a correction: renaming the branch that was picked, changing its kind, or marking a nodule.
import { firstOfItsName, middleOf, namesakesBeyond, nearestBranch, trees } from "core/branches";
import { byId, element } from "core/dom";
import { LIT } from "core/looks";
import { scene } from "core/scene";
import { change, on, state } from "core/state";
import { structuresAt } from "core/voxels";
import { addCorrection, applied, corrections } from "panels/corrections";

const rounded = (point) => point.map((coordinate) => +coordinate.toFixed(1));
const labelOf = (layer, name) => scene.labels[layer].find((label) => label.name === name);
const firstNames = new Map(
  Object.values(trees)
    .flat()
    .map((branch) => [branch, branch.name]),
);
let [branch, previews] = [null, []];

// Shows what the corrections that are not applied yet will change. Hilum itself names a vessel whose kind changes.
function preview() {
  for (const [one, name] of firstNames) one.name = name;
  previews = corrections.branches
    .filter((entry) => !applied.has(entry))
    .map(({ structure, point, name, kind }) => {
      const label = labelOf(structure, name ?? `pulmonary ${kind}`);
      const branches = namesakesBeyond(nearestBranch(structure, point));
      for (const one of branches) one.name = label.name;
      return { branches, colour: label.colour };
    });
  show();
}

function trace() {
  const all = [
    ...previews,
    { branches: branch && !byId("correct").hidden ? namesakesBeyond(branch) : [], colour: LIT },
  ];
  const lastOf = new Map(all.flatMap((one) => one.branches.map((own) => [own, one])));
  const traced = all
    .map((one) => ({ ...one, branches: one.branches.filter((own) => lastOf.get(own) === one) }))
    .filter((one) => one.branches.length);
  if (traced.length || state.traced.length) change("looks", { traced: state.teaching ? [] : traced });
}

function show() {
  trace();
  [byId("branch").hidden, byId("no-branch").hidden] = [!branch, Boolean(branch)];
  if (!branch) return;
  const { layer, name, parent } = branch;
  const [own, isFirst] = [labelOf(layer, name), parent?.name !== name];
  byId("branch-name").textContent = isFirst ? own.title : `A branch of ${name}`;
  byId("nearer").disabled = byId("whole-branch").disabled = isFirst;
  byId("new-name").replaceChildren(
    ...scene.labels[layer].map((label) =>
      element("option", { value: label.name, selected: label === own }, label.title),
    ),
  );
  byId("rename").disabled = true;
  for (const kind of ["artery", "vein"]) byId(`make-${kind}`).hidden = layer !== "vessels" || own.kind === kind;
}

function select(chosen) {
  branch = chosen;
  show();
}

function correct(entry) {
  const [structure, point] = [branch.layer, rounded(middleOf(branch))];
  branch = null;
  addCorrection("branches", { structure, point, ...entry });
}

byId("nearer").onclick = () => select(branch.parent);
byId("whole-branch").onclick = () => select(firstOfItsName(branch));
byId("new-name").onchange = ({ target }) => (byId("rename").disabled = target.value === branch.name);
byId("rename").onclick = () => correct({ name: byId("new-name").value });
for (const kind of ["artery", "vein"]) byId(`make-${kind}`).onclick = () => correct({ kind });
byId("mark").onsubmit = (event) => {
  event.preventDefault();
  addCorrection("nodules", { point: rounded(state.cursor), diameter_mm: byId("mark-diameter").valueAsNumber || null });
  event.target.reset();
};

const checkCursor = () => (byId("outside").hidden = structuresAt(state.cursor).some((one) => one.layer === "lungs"));
on("pick", (structure) =>
  select(structure && nearestBranch(structure.layer, state.cursor, (one) => firstNames.get(one) === structure.name)),
);
on("cursor", checkCursor);
on("tab", trace);
on("corrections", preview);
checkCursor();
preview();
