// What a lab chooses when it calibrates.

import { formData } from "./api.js";
import { field, h, select } from "./dom.js";

const UNITS = [
  ["patient", "Each patient"],
  ["image", "Each image"],
];
const CONFIDENCES = [
  ["", "On average"],
  ["0.9", "With 90% confidence"],
  ["0.95", "With 95% confidence"],
  ["0.99", "With 99% confidence"],
];
const ACTIVATIONS = [
  ["", "Unless weaker or useless"],
  ["false", "Only when I activate it"],
];
const METHODS = [
  ["classwise", "classwise: a threshold for each class"],
  ["ccaps", "ccaps: the loosest, for all"],
  ["marginal", "marginal: no class is guaranteed"],
];
const SCORES = ["lac", "aps", "raps", "saps", "margin"].map((name) => [name, name]);

const percentage = (attributes) => h("input", { type: "number", min: 1, max: 99.999, step: "any", ...attributes });
// Written as a decimal, since 99.9 / 100 is not 0.999 in binary.
const share = (input) => `${input.valueAsNumber}e-2`;
// One to a line, since a diagnosis's name may hold any other separator.
const lines = (area) => area.value.split("\n").map((line) => line.trim()).filter(Boolean);

export function calibrationForm(model, onSubmit) {
  const data = h("input", { type: "file", multiple: true, required: true });
  const labels = h("input", { type: "file" });
  const coverage = percentage({ value: 95, required: true });
  const own = model.classes.map((label) => [label, percentage({ placeholder: "as for all" })]);
  const [merge, ignore] = [0, 1].map(() => h("textarea", { rows: 2, spellcheck: "false" }));
  const [unit, confidence, activate, method, score] = [UNITS, CONFIDENCES, ACTIVATIONS, METHODS, SCORES].map((each) =>
    select(each),
  );

  function onsubmit(event) {
    event.preventDefault();
    const files = [...data.files];
    const body = formData({
      unit: unit.value,
      coverage: [
        share(coverage),
        ...own.filter(([, input]) => input.value).map(([label, input]) => `${label}:${share(input)}`),
      ],
      merge: lines(merge),
      ignore: lines(ignore),
      confidence: confidence.value,
      activate: activate.value,
      method: method.value,
      score: score.value,
      labels: labels.files[0],
      [files.length > 1 ? "images" : "archive"]: files,
    });
    data.value = labels.value = "";
    onSubmit(files.length > 1 ? `${files[0].name} and others` : files[0].name, body);
  }

  // A browser can't point at a mistake inside a closed section.
  const reveal = (event) => event.target.closest("details")?.setAttribute("open", "");
  const more = (title, ...fields) => h("details", {}, h("summary", {}, title), h("div.fields", {}, fields));
  const form = h(
    "form.card.stack",
    { onsubmit },
    h("h2", {}, "New calibration"),
    h(
      "p.soft",
      {},
      `Use cases that the model has never seen, hard ones included. Its diagnoses are: ${model.classes.join(", ")}.`,
    ),
    h(
      "div.fields",
      {},
      field(
        "Labelled images",
        data,
        "A ZIP or tar of diagnosis/patient/image folders, or several images with a table.",
      ),
      field(
        "Table of labels",
        labels,
        "CSV or Excel with file, label and patient. Not needed if the archive says it all.",
      ),
    ),
    h(
      "div.fields",
      {},
      field("Coverage (%)", coverage, "How often a set must hold the true diagnosis. 95% needs 19 patients for each."),
      field("Reach it", confidence, "Confidence needs more patients, and gives larger sets."),
      field("Count once", unit, "Patients need ids. Count images only if no patient gave two."),
      field("Start using it", activate),
    ),
    more(
      "Coverage for each diagnosis",
      own.map(([label, input]) => field(`${label} (%)`, input)),
    ),
    more(
      "Rare or absent diagnoses",
      field("Merge", merge, "One to a line, as cancer:gleason3,gleason4. It is guaranteed as a whole, not for each."),
      field("Ignore", ignore, "One diagnosis to a line. It is never in a set, and never ruled out."),
    ),
    more("Advanced", field("Method", method), field("Score", score)),
    h("div", {}, h("button.primary", {}, "Calibrate")),
  );
  form.addEventListener("invalid", reveal, true);
  return form;
}
