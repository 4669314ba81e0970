const $ = (selector, within = document) => within.querySelector(selector);
const { cases, figures, file } = JSON.parse($("#cohort").textContent);

// Until a run has read them, decisions live in the browser. Each remembers what the page said when it was made,
// and is dropped once the page says something else.
const store = `hilum ${location.pathname}`;
const stateOf = one => JSON.stringify([one.decision, one.note, one.result]);
let edits = new Map();
for (const one of cases) one.written = stateOf(one);

function recall() {
  try {
    edits = new Map(JSON.parse(localStorage.getItem(store)) ?? []);
  } catch { /* Storage can be switched off. */ }
  const current = new Map();
  for (const one of cases.filter(one => edits.get(one.key)?.written === one.written)) {
    const { decision, note } = current.set(one.key, edits.get(one.key)).get(one.key);
    Object.assign(one, { decision, note });
  }
  edits = current;
}

function remember() {
  try {
    localStorage.setItem(store, JSON.stringify([...edits]));
  } catch { /* Then leaving the page asks first, as it does anyway. */ }
}

function decide(one, change) {
  Object.assign(one, change);
  edits.set(one.key, { decision: one.decision, note: one.note, written: one.written, saved: false });
  remember();
}

const unsaved = () => [...edits.values()].filter(edit => !edit.saved).length;

function save() {
  const cell = text => `"${text.replace(/^\s*[=+\-@']/, "'$&").replaceAll('"', '""')}"`;
  const rows = cases.filter(one => one.decision || one.note || edits.has(one.key));
  const lines = rows.map(one => [one.key, one.decision, one.note, one.result].map(cell).join(","));
  const content = new Blob([["case,decision,note,result", ...lines, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: file }).click();
  for (const edit of edits.values()) edit.saved = true;
  remember();
}

recall();
addEventListener("beforeunload", event => unsaved() && event.preventDefault());
