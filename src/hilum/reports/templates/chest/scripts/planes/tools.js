// The buttons above the planes, and the line below them that says what is at the cursor.
import { byId, coordinates, copyFrom, figure, press } from "core/dom";
import { titleOf } from "core/looks";
import { isRegion } from "core/scene";
import { change, on, state } from "core/state";
import { densityAt, structuresAt } from "core/voxels";
import { zoomPlanes } from "planes/view";

const windows = document.querySelectorAll("[data-window]");
const switches = document.querySelectorAll("[data-switch]");
for (const one of windows) one.onclick = () => change("planes", { window: one.dataset.window });
for (const one of switches) one.onclick = () => change("planes", { [one.dataset.switch]: !state[one.dataset.switch] });
for (const one of document.querySelectorAll("[data-zoom]")) one.onclick = () => zoomPlanes(+one.dataset.zoom);
byId("copy-point").onclick = ({ target }) => copyFrom(byId("point"), target);

function showButtons() {
  for (const one of windows) press(one, state.window === one.dataset.window);
  for (const one of switches) press(one, state[one.dataset.switch]);
  byId("length").hidden = !state.measuring;
}

function describeCursor() {
  const { hu, isExact } = densityAt(state.cursor);
  byId("point").textContent = `--nodule=${coordinates(state.cursor)}`;
  byId("density").textContent =
    hu === undefined ? "" : isExact ? figure(hu, 0, " HU") : `about ${figure(Math.round(hu / 10) * 10 || 0)} HU`;
  const here = structuresAt(state.cursor).filter((structure) => !structure.marginOf);
  const names = [here.findLast(isRegion), ...here.filter((structure) => !isRegion(structure))].filter(Boolean);
  byId("here").textContent = state.teaching ? "" : names.reverse().map(titleOf).join(" · ");
}

on("planes", showButtons);
on("cursor looks", describeCursor);
showButtons();
describeCursor();
