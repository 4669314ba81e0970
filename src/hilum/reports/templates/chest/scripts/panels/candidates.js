// Pictures of the nodules that were found, and the tick that accepts one.
import { anatomy, distance } from "core/scene";
import { announce, on, pick } from "core/state";
import { addCorrection, corrections, removeCorrection } from "panels/corrections";
import { PLANES, frameAround, paint } from "planes/painting";

const PIXELS = 128;
const SAME_PLACE_MM = 0.5;

for (const [index, row] of document.querySelectorAll(".candidate").entries()) {
  const { centre, diameter_mm: diameter } = anatomy.candidates[index];
  const accept = row.querySelector("input");
  const entry = () => corrections.nodules.find((nodule) => distance(nodule.point, centre) < SAME_PLACE_MM);
  const pictures = PLANES.slice(0, 2).map((plane) => paint(frameAround(plane, centre, diameter + 24, PIXELS), { window: "lung" }));
  row.querySelector(".pictures").append(...pictures);
  row.querySelector(".pictures").onclick = () => {
    pick(centre);
    announce("close-up", 4);
    announce("reveal");
  };
  accept.onchange = () => (accept.checked ? addCorrection("nodules", { point: centre, diameter_mm: diameter }) : removeCorrection("nodules", entry()));
  const refresh = () => (accept.checked = Boolean(entry()));
  on("corrections", refresh);
  refresh();
}
