// The quiz's results, a row to a person, as a CSV file that `hilum compare` reads.
import { byId, download } from "core/dom";

const ITEMS = ["segment", "plan", "artery", "vein", "bronchus"];
const HEADER = ["id", "name", "group", "total", ...ITEMS, "seconds"].join(",");
// Each without its id, which is given on saving.
const rows = [];

// A spreadsheet would run text that begins like a formula.
const cell = (text) =>
  `"${text
    .replace(/\s+/g, " ")
    .trim()
    .replace(/^[=+\-@]/, "'$&")
    .replaceAll('"', '""')}"`;

function show(problem = "") {
  byId("result-count").textContent = `${rows.length} ${rows.length === 1 ? "result" : "results"}. ${problem}`;
  byId("save-results").disabled = !rows.length;
}

export function addResult(name, group, { right, total, seconds }) {
  const marks = ITEMS.map((item) => (item in right ? (right[item] ? "correct" : "wrong") : ""));
  rows.push([cell(name), cell(group), total, ...marks, seconds].join(","));
  show();
}

byId("save-results").onclick = () => {
  const lines = [HEADER, ...rows.map((row, index) => `${index + 1},${row}`)];
  download("quiz-results.csv", "text/csv", `\ufeff${lines.join("\r\n")}\r\n`);
};

// Joins the files that others saved. A person's result that is there already counts once.
byId("add-results").onchange = async ({ target }) => {
  const others = [];
  for (const file of target.files) {
    const [header, ...lines] = (await file.text()).split(/\r?\n/).filter(Boolean);
    if (header !== HEADER || !lines.every((line) => /^\d+,"/.test(line))) others.push(file.name);
    else rows.push(...lines.map((line) => line.replace(/^\d+,/, "")).filter((row) => !rows.includes(row)));
  }
  target.value = "";
  show(others.length ? `Left out, since not as this page saves it: ${others.join(", ")}.` : "");
};
show();
