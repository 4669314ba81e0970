// The legend under the model, and the name of what is selected.
import { byId, element, swatch } from "core/dom";
import { lookOf, titleOf } from "core/looks";
import { inLayer, structures } from "core/scene";
import { on, state } from "core/state";

const colours = [
  ...["artery", "vein"].flatMap((kind) => structures.find((structure) => structure.kind === kind) ?? []),
  ...inLayer("opacities"),
].map(({ colour, kind, group, title }) => ({ colour, text: kind ? group : title }));

// That of the plan, or else the key to the colours and patterns.
export function legendEntries() {
  const spans = (entries) => entries.map((entry) => element("span", {}, swatch(entry), entry.text));
  if (state.legend.length) return spans(state.legend);
  return [...spans(colours), ...byId("key").content.cloneNode(true).children];
}

function show() {
  const { selected, teaching } = state;
  byId("legend").replaceChildren(...legendEntries());
  byId("selected").replaceChildren(...(selected && !teaching ? [swatch(lookOf(selected)), titleOf(selected)] : []));
}

on("looks", show);
show();
