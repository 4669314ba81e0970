// Which structures show, and how. The model, the planes and every swatch follow `lookOf`.
import { inLayer, isRegion, scene, structures } from "core/scene";
import { change, state } from "core/state";

export const LIT = "#39ff88";
const UNDIVIDED = "#c3ccd6";
const divided = new Set(inLayer("segments").map((segment) => segment.lobe));

// Among segments, a lobe without any stands in for them.
const standsIn = (structure) =>
  state.regionLayer === "segments" && structure.layer === "lobes" && !divided.has(structure.name);

// `pattern` is seen, estimated, given or undivided.
export function lookOf(structure) {
  if (state.lit.includes(structure)) return { colour: LIT, pattern: "seen", opacity: Math.max(structure.opacity, 0.5) };
  const opacity = structure === state.selected ? Math.max(structure.opacity, 0.45) : structure.opacity;
  const look = standsIn(structure)
    ? { colour: UNDIVIDED, pattern: "undivided" }
    : { colour: structure.planColour ?? structure.colour, pattern: structure.known };
  return { ...look, opacity, dimmed: structure.dimmed && structure !== state.selected };
}

export function titleOf(structure) {
  const remarks = [structure.known !== "seen" && structure.known, standsIn(structure) && "not divided into segments"];
  return [structure.title, ...remarks.filter(Boolean)].join(", ");
}

export const isShown = (structure) =>
  structure.visible || structure === state.selected || state.lit.includes(structure);
export const toRgb = (colour) => [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));

// Lungs, lobes and segments fill the same space, so one of them shows at a time.
export function showRegions(layer) {
  state.regionLayer = layer;
  for (const region of structures.filter(isRegion)) region.visible = region.layer === layer || standsIn(region);
}

export function showEverything() {
  const hasInsides = !structures.every(isRegion);
  const hasKinds = structures.some((structure) => structure.kind === "artery");
  for (const structure of structures) {
    structure.visible = !structure.marginOf && !(hasKinds && structure.kind === "undetermined");
    structure.opacity = isRegion(structure) ? (hasInsides ? 0.15 : 1) : structure.ownOpacity;
    Object.assign(structure, { dimmed: false, planColour: null });
  }
  showRegions(scene.regionLayers.findLast((layer) => inLayer(layer).length));
  change("looks", { selected: null, lit: [], subject: null, callouts: [], legend: [] });
}

showEverything();
