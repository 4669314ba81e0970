// The plan's view: the nodule, its margin, what is taken and what is divided, in a lung that is otherwise dim.
import { lookOf, showEverything, titleOf } from "core/looks";
import { anatomy, byName, isRegion, scene, structures } from "core/scene";
import { announce, change, moveCursor } from "core/state";
import { ballAround } from "model/meshes";
import { middleOf } from "panels/names";
import { marginMm } from "panels/resection";
import { takenWhole } from "panels/ticking";

const NOTHING = { lobes: [], segments: [], divisions: [] };
const KINDS = { bronchus: "Bronchus", artery: "Artery", vein: "Vein" };
// Here every bronchus has the trachea's colour, so that none looks like an artery or a vein.
const colourOf = (kind) =>
  (kind === "bronchus" ? scene.labels.airways?.[0] : structures.find((structure) => structure.kind === kind))?.colour;

// From the lung's own side, and from behind or in front as the subject lies.
function turnTowards(subject, lung) {
  const [own, whole, chest] = [subject, [lung], structures.filter(isRegion)].map(
    (group) => ballAround(group.flatMap((structure) => structure.box)).centre,
  );
  return Math.atan2(whole[0] - chest[0], (whole[1] - own[1]) / 2);
}

export function spotlight(nodule, resection = NOTHING, move = false) {
  const { lobes, segments, divisions, thinnest } = resection;
  const taken = takenWhole(resection)
    .map((name) => byName.get(name))
    .filter(Boolean);
  const own = structures.filter((structure) => nodule && [structure.name, structure.marginOf].includes(nodule.name));
  const lung = byName.get(nodule?.lung ?? `${taken[0]?.laterality} lung`);
  showEverything();
  if (!lung) return;

  const nearLobes = [nodule?.lobe, ...taken.map((part) => part.lobe ?? part.name)];
  const gone = [...segments, ...taken.flatMap((part) => part.members ?? [])];
  const isDivided = ({ name }) => divisions.some((one) => one.name === name);
  const goes = (tube) =>
    (tube.between ?? [tube.segment]).every((name) => gone.includes(name)) ||
    lobes.includes(tube.lobe) ||
    isDivided(tube);
  // Airways show in the whole lung, vessels in the lobes at hand, and both near the heart.
  const isNear = (tube) => {
    const lobe = tube.lobe ?? byName.get(tube.between?.[0])?.lobe;
    if (tube.layer === "airways") return !lobe || tube.laterality === lung.laterality;
    return lobe ? nearLobes.includes(lobe) : tube.kind !== "undetermined" && !tube.between;
  };
  for (const structure of structures) {
    if (isRegion(structure)) {
      const isTaken = taken.includes(structure);
      Object.assign(structure, {
        visible: isTaken || structure === lung,
        dimmed: !isTaken,
        opacity: isTaken ? 0.2 : 0.18,
      });
    } else if (["airways", "vessels"].includes(structure.layer)) {
      Object.assign(structure, {
        visible: isNear(structure) || goes(structure),
        dimmed: !goes(structure),
        planColour: structure.kind ? null : colourOf("bronchus"),
      });
    } else structure.visible = own.includes(structure) || structure.layer === "nodules";
  }

  const callouts = divisions.map(({ name, kind, point }) => ({ text: name, point, colour: colourOf(kind) }));
  // A vein between what goes and what stays marks the plane to cut in.
  const isOnBorder = ({ segments: beside }) =>
    beside.some((name) => gone.includes(name)) && beside.some((name) => !gone.includes(name));
  const kept = anatomy.vessel_branches.filter((one) => one.intersegmental && isOnBorder(one) && !isDivided(one));
  callouts.push(...kept.map(({ name, origin }) => ({ text: `keep ${name}`, point: origin })));
  if (nodule) callouts.push({ text: nodule.name, point: nodule.centre });
  if (thinnest)
    callouts.push({
      text: `thinnest, ${marginMm(thinnest.mm)}`,
      point: thinnest.border_point,
      end: thinnest.nodule_point,
    });
  const kinds = Object.keys(KINDS).filter((kind) => divisions.some((one) => one.kind === kind));
  const legend = [
    ...own.map((structure) => ({
      text: titleOf(structure),
      colour: structure.colour,
      pattern: structure.marginOf ? "shell" : structure.known,
    })),
    ...taken.map((structure) => ({ text: titleOf(structure), ...lookOf(structure) })),
    ...kinds.map((kind) => ({ text: `${KINDS[kind]} to divide`, colour: colourOf(kind), pattern: "ring" })),
    { text: "Faded: stays", colour: "#6b7078" },
  ];
  const subject = own.length || taken.length ? [...own, ...taken] : [lung];
  change("looks", { subject, callouts, legend });
  if (move) announce("look-from", turnTowards(subject, lung));
  if (!nodule) moveCursor(middleOf(subject[0]));
}
