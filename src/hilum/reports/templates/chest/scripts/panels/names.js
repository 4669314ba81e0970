// Any name in the page leads to its structure, and a link with a point to that place.
import { byId, element } from "core/dom";
import { anatomy, byName, structures } from "core/scene";
import { announce, pick } from "core/state";
import { pointInside } from "core/voxels";
import { ballAround } from "model/meshes";

const escaped = (name) => name.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const fissures = anatomy.fissures.map((fissure) => fissure.name);
// A stem such as "right A9+A10" is a place on a vessel, and no structure of its own.
const origins = new Map(anatomy.vessel_branches.toReversed().map((branch) => [branch.name, branch.origin]));
const names = new Map([...origins.keys(), ...byName.keys(), ...fissures].map((name) => [name.toLowerCase(), name]));
const longestFirst = [...names.keys()].sort((a, b) => b.length - a.length).map(escaped);
const ANY_NAME = new RegExp(`\\b(${longestFirst.join("|")})(?![\\w+])`, "i");

export function linkTo(name, text = name, point = null) {
  const link = element("a", { href: "#workspace", className: "name" }, text);
  Object.assign(link.dataset, { name }, point && { point });
  return link;
}

export function linkNames(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode())
    if (!walker.currentNode.parentElement.closest("a, button, label, code, select")) texts.push(walker.currentNode);
  for (const text of texts) {
    const pieces = text.data.split(ANY_NAME);
    if (pieces.length > 1)
      text.replaceWith(
        ...pieces.map((piece, index) => (index % 2 ? linkTo(names.get(piece.toLowerCase()), piece) : piece)),
      );
  }
  return root;
}

export function middleOf(structure) {
  const { centre, radius } = ballAround(structure.box);
  return pointInside(structure, centre, radius + 2);
}

// Where the first of its lobes comes nearest to the middle of the second.
function onFissure(name) {
  const [first, second = first] = structures.filter((structure) => structure.fissures?.includes(name)).reverse();
  return pointInside(first, middleOf(second), 300);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a.name");
  if (!link) return;
  event.preventDefault();
  const { name, point } = link.dataset;
  const structure = byName.get(name);
  pick(
    point?.split(",").map(Number) ?? (structure ? middleOf(structure) : (origins.get(name) ?? onFissure(name))),
    structure,
  );
  announce("reveal");
  byId("workspace").scrollIntoView({ block: "end" });
});
for (const part of document.querySelectorAll(".answers")) linkNames(part);
