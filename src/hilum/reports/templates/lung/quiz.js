// Teaching mode: hides every name, and asks for a nodule's segment, plan, artery, vein and bronchus.
const quiz = document.getElementById("quiz");
const OPTIONS = 4;
const shuffled = (items) => items.map((item) => [Math.random(), item]).sort((a, b) => a[0] - b[0]).map(([, item]) => item);

// The right answer and the likeliest wrong ones: from the same lobe first, then from the same lung.
function withNeighbours(answer, candidates) {
  const closeness = (other) => 2 * (other.lobe === answer.lobe) + (other.laterality === answer.laterality);
  const others = shuffled(candidates.filter((other) => other !== answer)).sort((a, b) => closeness(b) - closeness(a));
  return [answer, ...others.slice(0, OPTIONS - 1)];
}

function planOptions(nodule, segment) {
  const { segments, lobes } = nodule.resection;
  const taken = [...segments.filter((name) => !lobes.includes(byName[name]?.lobe)), ...lobes];
  const siblings = inLayer("segments").filter((other) => other.lobe === segment.lobe);
  const neighbours = withNeighbours(segment, inLayer("segments")).slice(1);
  const plans = [taken, [segment.name], [segment.lobe], ...neighbours.map((other) => [segment.name, other.name])];
  const isWholeLobe = (plan) => plan.length === siblings.length && siblings.every((other) => plan.includes(other.name));
  const texts = plans.map((plan) => `Take ${(isWholeLobe(plan) ? [segment.lobe] : [...plan].sort()).join(" and ")}`);
  return [...new Set(texts)].slice(0, OPTIONS).map((text) => ({ text }));
}

// Each question lists its right answer first. An item that was not determined is not asked.
function questionsFor(nodule, segment) {
  const subject = nodule ? "the nodule" : "a nodule in the lit segment";
  const names = withNeighbours(segment, inLayer("segments")).map((one) => ({ text: one.title }));
  const questions = [{ ask: `Which segment holds ${subject}?`, options: names, lit: nodule ? [byName[nodule.name]] : [segment] }];
  if (nodule?.resection) {
    questions.push({ ask: `What is taken whole, wedges aside, for a ${Math.round(nodule.margin_mm)} mm margin?`, options: planOptions(nodule, segment) });
  }
  for (const part of ["artery", "vein", "bronchus"]) {
    const answer = byName[segment[part]];
    if (!answer) continue;
    const alike = structures.filter((other) => other.segment && other.layer === answer.layer && other.kind === answer.kind);
    const options = withNeighbours(answer, alike).map((structure) => ({ structure }));
    questions.push({ ask: `Which is the ${part} of that segment? Choose one to light it up.`, options });
  }
  return questions.filter((question) => question.options.length > 1);
}

function light(lit) {
  state.highlighted = lit;
  announce("structures");
}

function ask(questions, index, correct) {
  if (index === questions.length) {
    const score = element("h3", {}, `${Math.round((100 * correct) / questions.length)} of 100 points`);
    quiz.replaceChildren(score, element("p", {}, `${correct} of ${questions.length} right.`), element("button", { onclick: startQuiz }, "Again"));
    return light([]);
  }
  const { ask: text, options, lit = [] } = questions[index];
  let chosen;
  const check = element("button", { disabled: true }, "Check");
  const choices = shuffled(options).map((option, place) => {
    const onchange = () => {
      [chosen, check.disabled] = [option, false];
      if (option.structure) light([option.structure]);
    };
    return element("label", {}, element("input", { type: "radio", name: "answer", onchange }), option.text ?? "ABCD"[place]);
  });
  check.onclick = () => {
    const [answer] = options;
    const verdict = element("p", {}, `${chosen === answer ? "Right" : "No"}: ${answer.text ?? answer.structure.title}.`);
    const onclick = () => ask(questions, index + 1, correct + (chosen === answer));
    quiz.querySelectorAll("input").forEach((input) => (input.disabled = true));
    check.replaceWith(verdict, element("button", { onclick }, "Next"));
    if (answer.structure) light([answer.structure]);
  };
  quiz.replaceChildren(element("h3", {}, `${index + 1} of ${questions.length}. ${text}`), ...choices, check);
  light(lit);
}

function startQuiz() {
  const seen = inLayer("segments").filter((segment) => segment.known !== "estimated");
  const nodule = shuffled(scene.nodules.filter((one) => seen.includes(byName[one.segment]) && byName[one.name]))[0];
  const segment = nodule ? byName[nodule.segment] : shuffled(seen)[0];
  if (!segment) return quiz.replaceChildren("No segment's bronchus was found, so there is nothing to ask.");
  if (nodule) goToNodule(nodule);
  ask(questionsFor(nodule, segment), 0, 0);
}

document.getElementById("teaching").onclick = ({ target }) => {
  state.namesHidden = !state.namesHidden;
  target.ariaPressed = state.namesHidden;
  document.body.classList.toggle("teaching", state.namesHidden);
  quiz.hidden = !state.namesHidden;
  resetStructures();
  light([]);
  announce("cursor");
  if (state.namesHidden) startQuiz();
};
