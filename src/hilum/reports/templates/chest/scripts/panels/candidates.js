// The nodules that were found: their pictures, the tick that accepts one, and their pins, with those of marked nodules.
import { byId } from "core/dom";
import { ON_SCREEN } from "core/marks";
import { anatomy, distance } from "core/scene";
import { announce, change, on, pick, state } from "core/state";
import { structuresAt } from "core/voxels";
import { addCorrection, applied, corrections, removeCorrection } from "panels/corrections";
import { openTab } from "panels/tabs";
import { PLANES, frameAround, paint } from "planes/painting";

const PIXELS = 128;
const entryOf = ({ centre, diameter_mm: mm }) =>
  corrections.nodules.find(({ point }) => distance(point, centre) < mm / 2);
const isPlanned = ({ centre }) => structuresAt(centre).some(({ layer }) => layer === "nodules");
const pinOf = (text, point, diameter) => ({ text, point, radiusMm: (diameter ?? 6) / 2, colour: ON_SCREEN.accent });

// Beside a plan, candidates show only while their list is open.
function showPins() {
  const found = anatomy.nodules.length && byId("candidates").hidden ? [] : anatomy.candidates;
  const marked = corrections.nodules.filter(
    (one) => !applied.has(one) && !found.some((candidate) => entryOf(candidate) === one),
  );
  const pins = [
    ...found.map((one, index) => pinOf(`candidate ${index + 1}`, one.centre, one.diameter_mm)),
    ...marked.map((one) => pinOf("to be planned", one.point, one.diameter_mm)),
  ];
  change("pins", { pins: state.teaching ? [] : pins });
}

for (const [index, row] of byId("candidates").querySelectorAll(".candidate").entries()) {
  const candidate = anatomy.candidates[index];
  const { centre, diameter_mm: diameter } = candidate;
  const [pictures, accept] = row.querySelectorAll(".pictures, input");
  pictures.append(
    ...PLANES.slice(0, 2).map((plane) => paint(frameAround(plane, centre, diameter + 24, PIXELS), { window: "lung" })),
  );
  pictures.onclick = () => {
    pick(centre);
    announce("close-up", 4);
    announce("reveal");
  };
  accept.onchange = () =>
    accept.checked
      ? addCorrection("nodules", { point: centre, diameter_mm: diameter })
      : removeCorrection("nodules", entryOf(candidate));
  // One that was given as a mask is no correction, and cannot be taken back here.
  accept.disabled = isPlanned(candidate) && !entryOf(candidate);
  const refresh = () => (accept.checked = accept.disabled || Boolean(entryOf(candidate)));
  on("corrections", refresh);
  refresh();
}

byId("see-candidates")?.addEventListener("click", () => openTab("candidates"));
on("tab corrections", showPins);
showPins();
