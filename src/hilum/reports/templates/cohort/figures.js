const BINS = 20;
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const figureText = value => (value === null ? "–" : `${Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3)}`);

// Returns, by `onPick`, the cases of a bar that was clicked.
function drawFigures(onPick) {
  const finished = cases.filter(one => one.status === "done" && one.decision !== "reject");
  const whole = finished.filter(one => one.counts);
  const counted = whole.length ? whole : finished;
  const partial = counted.length < finished.length ? " or cut off by the scan" : "";
  $("#counted").textContent = `Of ${counted.length.toLocaleString("en")} cases, without those rejected${partial}. Click a bar to see its cases.`;
  $("#figures").hidden = $("#counted").hidden = !figures.length;
  $("#figures").replaceChildren(...figures.flatMap((title, column) => {
    const known = counted.filter(one => one.values[column] !== null);
    if (!known.length) return [];
    const values = Float64Array.from(known, one => one.values[column]).sort();
    const low = values[0], step = (values.at(-1) - low) / BINS;
    const bins = Array.from({ length: BINS }, () => []);
    for (const one of known) bins[Math.min(Math.floor((one.values[column] - low) / step) || 0, BINS - 1)].push(one);
    const tallest = Math.max(...bins.map(bin => bin.length));
    const bars = bins.map((bin, at) => {
      const name = `${title}: ${figureText(low + at * step)} to ${figureText(low + (at + 1) * step)}`;
      const style = `--height: ${bin.length && Math.max(100 * bin.length / tallest, 6)}%`;
      return make("i", { title: `${name} (${bin.length})`, style, onclick: () => onPick(name, new Set(bin)) });
    });
    const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
    const scale = [figureText(low), `median ${figureText(median)}`, figureText(values.at(-1))];
    const caption = make("figcaption", {}, ...scale.map(text => make("span", {}, text)));
    return make("figure", {}, make("h3", {}, title), make("div", { className: "bars" }, ...bars), caption);
  }));
}
