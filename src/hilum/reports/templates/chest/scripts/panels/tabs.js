// The side panel shows one of its parts at a time.
import { byId, press } from "core/dom";
import { announce } from "core/state";

const tabs = document.querySelectorAll("[data-tab]");

export function openTab(name) {
  for (const tab of tabs) {
    press(tab, tab.dataset.tab === name);
    byId(tab.dataset.tab).hidden = tab.dataset.tab !== name;
  }
  announce("tab", name);
}

for (const tab of tabs) tab.onclick = () => openTab(tab.dataset.tab);
