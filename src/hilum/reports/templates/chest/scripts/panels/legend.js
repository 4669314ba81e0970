// The legend under the model, and the name of what is selected.
import { byId, element, swatch } from "core/dom";
import { lookOf, titleOf } from "core/looks";
import { on, state } from "core/state";

// That of the plan, or else the key to the patterns.
export function legendEntries() {
  const entries = state.legend.map((entry) => element("span", {}, swatch(entry), entry.text));
  return entries.length ? entries : [...byId("key").content.cloneNode(true).children];
}

function show() {
  const { selected, teaching } = state;
  byId("legend").replaceChildren(...legendEntries());
  byId("selected").replaceChildren(...(selected && !teaching ? [swatch(lookOf(selected)), titleOf(selected)] : []));
}

on("looks", show);
show();
