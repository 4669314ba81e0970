// Teaching mode hides every name and offers the quiz. A handout starts in it.
import { byId, capital, element, press } from "core/dom";
import { showEverything } from "core/looks";
import { announce, change, state } from "core/state";
import { openTab } from "panels/tabs";
import { saveHandout } from "teaching/handout";
import { subjects } from "teaching/questions";
import { sitQuiz } from "teaching/quiz";
import { addResult } from "teaching/results";

const { handout } = document.body.dataset;
const [askable, form] = [subjects(), byId("person")];

function setTeaching(teaching) {
  change("looks", { teaching });
  document.body.classList.toggle("teaching", teaching);
  showEverything();
  byId("question").replaceChildren(
    askable.length ? "" : "No segment's bronchus was found, so there is nothing to ask.",
  );
  form.hidden = !askable.length;
  openTab(teaching ? "quiz" : "plan");
  announce("look-from", 0);
  announce("close-up", 1);
  if (!teaching) announce("show-plan");
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const [name, group] = ["name", "group"].map((field) => form.elements[field].value);
  form.hidden = true;
  addResult(name, group, await sitQuiz(askable[handout ?? byId("subject").value]));
  form.elements.name.value = "";
  form.hidden = false;
};

if (handout) setTeaching(true);
else {
  byId("subject").append(
    ...askable.map(({ nodule, segment }, value) => element("option", { value }, capital((nodule ?? segment).name))),
  );
  byId("save-handout").onclick = () => saveHandout(byId("subject").value);
  byId("teaching").onclick = ({ target }) => {
    setTeaching(!state.teaching);
    press(target, state.teaching);
  };
}
