// A copy of the page that opens in teaching mode and cannot leave it. It has no tables, and does not name the case.
import { download } from "core/dom";

const untouched = document.documentElement.cloneNode(true);

export function saveHandout(subject) {
  const copy = untouched.cloneNode(true);
  for (const part of copy.querySelectorAll(".answers, .teacher")) part.remove();
  const data = copy.querySelector("#scene");
  const scene = { ...JSON.parse(data.textContent), case: null, seriesUid: null, corrections: {} };
  data.textContent = JSON.stringify(scene).replaceAll("<", "\\u003c");
  copy.querySelector("body").dataset.handout = subject;
  download("quiz.html", "text/html", `<!doctype html>\n${copy.outerHTML}`);
}
