// The list of corrections, which starts from those already applied and is saved as corrections.json.
import { button, byId, coordinates, copyFrom, download, element } from "core/dom";
import { scene } from "core/scene";
import { announce } from "core/state";
import { linkTo } from "panels/names";
import { openTab } from "panels/tabs";

export const corrections = { branches: [], nodules: [], resections: [] };
for (const list of Object.keys(corrections)) corrections[list].push(...(scene.corrections[list] ?? []));
export const applied = new Set(Object.values(corrections).flat());
let saved = JSON.stringify(corrections);
const isSaved = () => saved === JSON.stringify(corrections);

const WORDS = {
  branches: ({ structure, point, name, kind }) =>
    linkTo(
      "",
      `${structure === "airways" ? "Bronchus" : "Vessel"} is ${name ?? (kind === "vein" ? "a vein" : "an artery")}`,
      point,
    ),
  nodules: ({ point, diameter_mm: mm }) =>
    linkTo("", `Nodule at ${coordinates(point)}${mm ? `, ${mm} mm` : ""}`, point),
  resections: (request) => `Work out ${request}`,
};

function show() {
  const rows = Object.entries(corrections).flatMap(([list, entries]) =>
    entries.map((entry) => {
      const words = element("span", {}, WORDS[list](entry), applied.has(entry) && element("small", {}, " applied"));
      return element(
        "li",
        { className: "row" },
        words,
        button("Remove", () => removeCorrection(list, entry)),
      );
    }),
  );
  byId("changes").replaceChildren(...rows);
  byId("save").hidden = isSaved();
  byId("saving").hidden = !rows.length && isSaved() && !applied.size;
  announce("corrections");
}

export function addCorrection(list, entry) {
  // A branch can be given a name again, after another.
  const isRepeat =
    list !== "branches" && corrections[list].some((other) => JSON.stringify(other) === JSON.stringify(entry));
  if (!isRepeat) corrections[list].push(entry);
  show();
}

export function removeCorrection(list, entry) {
  corrections[list] = corrections[list].filter((other) => other !== entry);
  show();
}

byId("save").onclick = byId("save-again").onclick = () => {
  const content = { format_version: 1, case: scene.case, series_uid: scene.seriesUid, ...corrections };
  download("corrections.json", "application/json", `${JSON.stringify(content, null, 2)}\n`);
  saved = JSON.stringify(corrections);
  show();
  openTab("correct");
  byId("command").scrollIntoView({ block: "nearest" });
};
byId("copy-command").onclick = ({ target }) => copyFrom(byId("command"), target);
addEventListener("beforeunload", (event) => isSaved() || event.preventDefault());
show();
