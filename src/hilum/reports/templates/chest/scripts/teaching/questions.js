// The lung study's five questions: a nodule's segment, the plan, and that segment's artery, vein and bronchus.
import { anatomy, byName, inLayer, structures } from "core/scene";
import { takenWhole } from "panels/ticking";

const OPTIONS = 4;

// The right answer and the likeliest wrong ones, the same for everyone: from its lobe first, then from its lung.
function withNeighbours(answer, candidates) {
  const remoteness = (other) =>
    1000 * (other.lobe !== answer.lobe) +
    500 * (other.laterality !== answer.laterality) +
    Math.abs(other.value - answer.value);
  const others = candidates.filter((other) => other !== answer).sort((a, b) => remoteness(a) - remoteness(b));
  return [answer, ...others.slice(0, OPTIONS - 1)];
}

function planOptions(resection, segment) {
  const siblings = inLayer("segments").filter((other) => other.lobe === segment.lobe);
  const neighbours = withNeighbours(segment, inLayer("segments")).slice(1);
  const plans = [
    takenWhole(resection),
    [segment.name],
    [segment.lobe],
    ...neighbours.map((other) => [segment.name, other.name]),
  ];
  const isWholeLobe = (plan) => plan.length === siblings.length && siblings.every((other) => plan.includes(other.name));
  const options = new Map(
    plans
      .map((plan) => (isWholeLobe(plan) ? [segment.lobe] : plan.toSorted()))
      .map((plan) => [plan.join(" and "), plan]),
  );
  return [...options].slice(0, OPTIONS).map(([text, plan]) => ({ text, shows: plan.map((name) => byName.get(name)) }));
}

// What can be asked about: nodules, then segments. An estimated segment is no fair question.
export function subjects() {
  const seen = inLayer("segments").filter((segment) => segment.known !== "estimated");
  const nodules = anatomy.nodules.filter(
    (nodule) => seen.includes(byName.get(nodule.segment)) && byName.has(nodule.name),
  );
  return [
    ...nodules.map((nodule) => ({ nodule, segment: byName.get(nodule.segment) })),
    ...seen.map((segment) => ({ segment })),
  ];
}

// Each question lists its right answer first; an option `shows` structures. What was not found is not asked.
export function questionsAbout({ nodule, segment }) {
  const options = withNeighbours(segment, inLayer("segments")).map((one) => ({ text: one.title, shows: [one] }));
  const lit = [nodule ? byName.get(nodule.name) : segment];
  const questions = [
    { item: "segment", ask: nodule ? "Which segment holds the nodule?" : "Which segment is lit?", options, lit },
  ];
  if (nodule?.resection) {
    const ask = `What is taken whole, wedges aside, for a ${Math.round(nodule.margin_mm)} mm margin?`;
    questions.push({ item: "plan", ask, options: planOptions(nodule.resection, segment), lit });
  }
  for (const item of ["artery", "vein", "bronchus"]) {
    const answer = byName.get(segment[item]);
    if (!answer) continue;
    const alike = structures.filter(
      (other) => other.segment && other.layer === answer.layer && other.kind === answer.kind,
    );
    const unnamed = withNeighbours(answer, alike).map((one) => ({ text: one.title, shows: [one], isUnnamed: true }));
    questions.push({
      item,
      ask: `Which is the ${item} of that segment? Choose one to light it up.`,
      options: unnamed,
      lit: [],
    });
  }
  return questions.filter((question) => question.options.length > 1);
}
