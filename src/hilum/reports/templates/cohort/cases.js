const list = $("#cases"), cards = new Map(), SPARE_CARDS = 3;
const FILTERS = {
  all: () => true,
  doubtful: one => one.doubtful,
  undecided: one => !one.decision,
  accept: one => one.decision === "accept",
  reject: one => one.decision === "reject",
  failed: one => one.status !== "done",
};
const byName = new Intl.Collator("en", { numeric: true }).compare;
let shown = [], current = 0, picked = null;

// The list stays as it is while decisions are made, so that nothing moves under the reader's eye.
function choose() {
  const words = $("#search").value.toLowerCase().split(/\s+/), passes = FILTERS[$("#show").value];
  const has = text => words.every(word => text.includes(word));
  shown = cases.filter(one => passes(one) && (!picked || picked.has(one))
    && has([one.name, ...one.doubts, one.notes, one.note].join(" ").toLowerCase()));
  const [column, sign] = $("#order").value.split(" ");
  const rank = one => (one.values[column] === null ? Number.MAX_VALUE : sign * one.values[column]);
  if (column === "name") shown.sort((first, second) => byName(first.name, second.name));
  else if (sign) shown.sort((first, second) => rank(first) - rank(second));
  $("#shown").textContent = `${shown.length.toLocaleString("en")} shown`;
  list.style.height = `calc(var(--row) * ${shown.length})`;
  list.replaceChildren();
  cards.clear();
  current = 0;
  scrollBy(0, Math.min(list.getBoundingClientRect().top - $("#bar").offsetHeight, 0));
  draw();
}

const rowHeight = () => list.getBoundingClientRect().height / shown.length;

// Only the cards near the screen exist, however many cases there are.
function draw() {
  const top = list.getBoundingClientRect().top, height = rowHeight();
  const first = Math.max(Math.floor(-top / height) - SPARE_CARDS, 0);
  const last = Math.min(Math.ceil((innerHeight - top) / height) + SPARE_CARDS, shown.length - 1);
  for (const [at, card] of cards) if (at < first || at > last) cards.delete(at) && card.remove();
  for (let at = first; at <= last; at++) {
    if (!cards.has(at)) cards.set(at, list.appendChild(cardOf(shown[at], at)));
    cards.get(at).dataset.decision = shown[at].decision;
    cards.get(at).classList.toggle("current", at === current);
  }
}

function cardOf(one, at) {
  const card = $("#card").content.firstElementChild.cloneNode(true), folder = `./${encodeURIComponent(one.name)}/`;
  card.style.top = `calc(var(--row) * ${at})`;
  card.classList.toggle("doubtful", one.doubtful);
  if (one.picture) $(".picture", card).href = $("img", card).src = `${folder}overview.jpg`;
  else $("img", card).remove();
  Object.assign($("h2 a", card), { textContent: one.name }, one.page && { href: `${folder}report.html`, target: "_blank" });
  $(".status", card).textContent = one.status === "done" ? "" : one.status;
  $("ul", card).append(...one.doubts.map(reason => make("li", {}, reason)));
  $(".reasons p", card).textContent = one.notes;
  one.values.forEach((value, column) => value === null || $(".values", card).append(figures[column], make("b", {}, figureText(value))));
  card.onpointerdown = () => { current = at; draw(); };
  for (const button of card.querySelectorAll("button")) {
    button.onclick = () => change(one, { decision: one.decision === button.value ? "" : button.value });
  }
  Object.assign($("input", card), { value: one.note, oninput: event => change(one, { note: event.target.value }) });
  return card;
}

function change(one, to) {
  decide(one, to);
  draw();
  tally();
}

function tally() {
  const count = filter => cases.filter(FILTERS[filter]).length.toLocaleString("en");
  $("#tally").textContent = `${count("all")} cases: ${count("failed")} without a result, ${count("doubtful")} doubtful, `
    + `${count("accept")} accepted, ${count("reject")} rejected, ${count("undecided")} undecided.`;
  $("#save").textContent = `Save ${file}${unsaved() ? ` (${unsaved()} new)` : ""}`;
  $("#save").classList.toggle("unsaved", unsaved() > 0);
  drawFigures((name, chosen) => {
    picked = chosen;
    Object.assign($("#range"), { hidden: false, textContent: `${name} ✕` });
    choose();
  });
}

// How far the page has to scroll for the current card to be in full view.
function outOfView() {
  const top = list.getBoundingClientRect().top + current * rowHeight();
  return Math.min(top - $("#bar").offsetHeight - 2, Math.max(top + rowHeight() - innerHeight, 0));
}

function move(by) {
  current = Math.min(Math.max(current + by, 0), shown.length - 1);
  scrollBy(0, outOfView());
  draw();
}

// A key never decides a case that has been scrolled out of sight: it brings that case back.
const deciding = (decision, next) => () => {
  if (Math.abs(outOfView()) > rowHeight() * 0.75) return move(0);
  change(shown[current], { decision });
  move(next);
};
const KEYS = {
  a: deciding("accept", 1),
  r: deciding("reject", 1),
  u: deciding("", 0),
  n: () => { move(0); $("input", cards.get(current)).focus(); },
  s: () => $("#save").click(),
  arrowdown: () => move(1),
  arrowup: () => move(-1),
  enter: () => { move(0); $("h2 a", cards.get(current)).click(); },
};
addEventListener("keydown", event => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || (key === "enter" && event.target.matches("a, button"))) return;
  if (event.target.matches("input, select")) {
    if (key === "enter" || key === "escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, key) && shown.length) {
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) KEYS[key]();
  }
});

$("#order").append(...figures.flatMap((title, column) => [
  new Option(`${title}: highest first`, `${column} -1`),
  new Option(`${title}: lowest first`, `${column} 1`),
]));
$("#search").oninput = choose;
for (const menu of [$("#show"), $("#order")]) menu.onchange = () => { menu.blur(); choose(); };
$("#range").onclick = () => { picked = null; $("#range").hidden = true; choose(); };
$("#save").onclick = () => { save(); $("#saved").hidden = false; tally(); };
addEventListener("storage", () => { recall(); draw(); tally(); });
for (const event of ["scroll", "resize"]) addEventListener(event, draw);
tally();
choose();
document.body.dataset.ready = "";
