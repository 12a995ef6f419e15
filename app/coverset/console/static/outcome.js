// Entering and correcting a prediction's final diagnosis.

import { fetchJson } from "./api.js";
import { field, fill, h, select } from "./dom.js";
import { guarded } from "./problems.js";
import { moment } from "./words.js";

const NONE = "None of these";

export const outcomeInWords = ({ label, audited }) => `${label ?? NONE}${audited ? ", picked at random" : ""}`;

export function outcomeForm(prediction, onSaved) {
  const answered = prediction.classes.flatMap((each) => [each.label, ...each.members]);
  const labels = [...new Set([...answered, ...prediction.ignored]), null];
  // Nothing is chosen beforehand: the model's own answer as a default would flatter its coverage.
  const choice = select([["", "Choose…"], ...labels.map((label, index) => [index, label ?? NONE])], { required: true });
  const audited = h("input", { type: "checkbox" });
  const [submit, history, trouble] = [h("button"), h("div", { role: "status" }), h("div")];

  function show(outcomes) {
    const last = outcomes.at(-1);
    submit.textContent = last ? "Save correction" : "Save diagnosis";
    if (!last) return;
    choice.value = labels.indexOf(last.label);
    audited.checked = last.audited;
    const by = (each) => (each.entered_by ? `${each.entered_by}, ` : "");
    const line = (each) => `${outcomeInWords(each)} (${by(each)}${moment(each.created_at)})`;
    const earlier = outcomes.slice(0, -1).reverse();
    fill(
      history,
      h("p", {}, `Recorded: ${line(last)}`),
      earlier.map((each) => h("p.soft", {}, `Before: ${line(each)}`)),
    );
  }

  const onsubmit = guarded(trouble, async () => {
    const body = JSON.stringify({ label: labels[choice.value], audited: audited.checked });
    const saved = await fetchJson(`predictions/${prediction.id}/outcome`, { method: "PUT", body });
    show(saved.outcomes);
    onSaved?.(saved);
  });
  show(prediction.outcomes ?? []);
  return h(
    "form.stack",
    { onsubmit },
    h(
      "div.row.bottom",
      {},
      field("Final diagnosis", choice),
      h("label.check", {}, audited, "Picked at random"),
      submit,
    ),
    h("small", {}, "Tick the box only if the patient was chosen for review by chance, whatever their answers."),
    history,
    trouble,
  );
}
