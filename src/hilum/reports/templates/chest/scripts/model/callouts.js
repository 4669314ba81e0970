// Names beside the model, each with a line to its place. They stand in two columns, so that none covers another.
import { letter, line, ring } from "core/marks";
import { clamp } from "core/scene";
import { project } from "model/camera";

const ROW = 19;
const EDGE = 28;
const MOST_IN_A_COLUMN = 7;

// A callout has a `text` and a `point`, a `colour` if it gets a ring, and an `end` if it is a distance.
export function drawCallouts(context, callouts, size, { ink, halo }) {
  const [width, height] = size;
  const placed = callouts.map((callout) => ({ ...callout, place: project(callout.point, size) }));
  const inView = placed
    .filter(({ place: [x, y] }) => x > 0 && y > 0 && x < width && y < height)
    .sort((a, b) => a.place[0] - b.place[0]);
  // Each goes to the nearer side, as long as that has room.
  const middle = (inView[0]?.place[0] + inView.at(-1)?.place[0]) / 2;
  const most = Math.max(MOST_IN_A_COLUMN, Math.ceil(inView.length / 2));
  const split = clamp(inView.filter(({ place }) => place[0] <= middle).length, inView.length - most, most);
  const columns = [inView.slice(0, split), inView.slice(split)];
  for (const [side, column] of columns.entries()) {
    let above = 24;
    for (const [index, { text, place, colour, end }] of column.sort((a, b) => a.place[1] - b.place[1]).entries()) {
      const y = (above = clamp(place[1] - 28, above + ROW, height - 24 - ROW * (column.length - index)));
      letter(context, text, side ? width - EDGE : EDGE, y, { colour: ink, halo, align: side ? "right" : "left" });
      const reach = EDGE + context.measureText(text).width + 4;
      line(context, `${ink}b0`, 1, [side ? width - reach : reach, y], place);
      for (const [stroke, lineWidth] of [
        [halo, 5],
        [colour ?? ink, 2.5],
      ]) {
        if (end) line(context, stroke, lineWidth, place, project(end, size));
        if (colour) ring(context, stroke, lineWidth, place, 6);
      }
    }
  }
}
