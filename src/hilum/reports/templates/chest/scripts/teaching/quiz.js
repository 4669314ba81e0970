// Takes one person through the questions, and shows the right answer after each.
import { button, byId, element } from "core/dom";
import { showEverything } from "core/looks";
import { byName, isRegion, scene, structures } from "core/scene";
import { announce, change, moveCursor } from "core/state";
import { middleOf } from "panels/names";
import { questionsAbout } from "teaching/questions";

const shuffled = (items) =>
  items
    .map((item) => [Math.random(), item])
    .sort((a, b) => a[0] - b[0])
    .map(([, item]) => item);

// Only the lung in question shows, from its own side.
function showLungOf({ laterality }) {
  showEverything();
  for (const structure of structures) structure.visible &&= (structure.laterality ?? laterality) === laterality;
  change("looks", { subject: [byName.get(`${laterality} lung`)] });
  announce("look-from", ((laterality === "left") === scene.mirrored ? -1 : 1) * (Math.PI / 2));
}

// Unless it is the nodule that is lit, the rest fades, so that nothing hides what is.
function light(lit) {
  const fades = lit.some((structure) => structure.layer !== "nodules");
  for (const structure of structures.filter(({ layer }) => layer !== "nodules")) {
    structure.dimmed = fades;
    if (!isRegion(structure)) structure.opacity = structure.ownOpacity * (fades && !lit.includes(structure) ? 0.55 : 1);
  }
  change("looks", { lit });
  if (lit.length) moveCursor(middleOf(lit[0]));
  announce("reveal");
}

// Resolves with whether the answer was right, once the person goes on.
const ask = ({ ask: text, options, lit }, place) =>
  new Promise((resolve) => {
    const [[answer], mixed] = [options, shuffled(options)];
    let chosen;
    const choices = mixed.map((option, index) => {
      const onchange = () => {
        [chosen, check.disabled] = [option, false];
        if (option.isUnnamed) light(option.shows);
      };
      return element(
        "label",
        {},
        element("input", { type: "radio", name: "answer", onchange }),
        option.isUnnamed ? "ABCD"[index] : option.text,
      );
    });
    const check = button(
      "Check",
      () => {
        for (const [index, option] of mixed.entries()) {
          choices[index].control.disabled = true;
          choices[index].className = option === answer ? "right" : option === chosen ? "wrong" : "";
          if (option.isUnnamed && [answer, chosen].includes(option)) choices[index].append(`: ${option.text}`);
        }
        const next = button("Next", () => resolve(chosen === answer));
        check.replaceWith(
          element(
            "p",
            { role: "status" },
            `${chosen === answer ? "Right:" : "No. The answer, now lit, is"} ${answer.text}.`,
          ),
          next,
        );
        next.focus();
        light(answer.shows);
      },
      { disabled: true },
    );
    byId("question").replaceChildren(element("h3", {}, `${place}. ${text}`), ...choices, check);
    choices[0].control.focus();
    light(lit);
  });

// `right` says for each item that was asked whether it was answered rightly.
export async function sitQuiz(subject) {
  const [questions, right, start] = [questionsAbout(subject), {}, performance.now()];
  showLungOf(subject.segment);
  for (const [index, question] of questions.entries())
    right[question.item] = await ask(question, `${index + 1} of ${questions.length}`);
  const correct = Object.values(right).filter(Boolean).length;
  const total = Math.round((100 * correct) / questions.length);
  byId("question").replaceChildren(
    element("h3", {}, `${total} of 100 points`),
    element("p", {}, `${correct} of ${questions.length} right.`),
  );
  light([]);
  return { right, total, seconds: Math.round((performance.now() - start) / 1000) };
}
