// One prediction: its set in words, and the numbers behind it.

import { h, notes, notice, table } from "./dom.js";
import { DECISIONS, apart, asked, calibrationName, percent, withMembers } from "./words.js";

export const badge = (decision) => h(`span.badge.${decision}`, {}, DECISIONS[decision]);

export const alarmNotices = (alarms) => alarms.map((alarm) => notice("bad", null, alarm.message));

function standing(each, likeliest) {
  if (each.guarantee.always_included) return "Can’t be ruled out";
  if (each.added) return each.label === likeliest ? "Added as the likeliest" : "Added to fill the set";
  return each.in_set ? "In the set" : "Not in the set";
}

const promised = ({ guaranteed, approximate, coverage }) =>
  guaranteed ? `${approximate ? "about " : ""}${asked(coverage)}` : "no guarantee";

// Only `lac` has thresholds that are probabilities. Any score's p-value can be held against 1 - coverage.
function classRow(each, byProbability, trusted, likeliest) {
  const [value, needed] = byProbability
    ? [each.probability, each.threshold]
    : [each.p_value, 1 - each.guarantee.coverage];
  const always = each.guarantee.always_included;
  const found = trusted && each.in_set && !each.added && !always;
  const bar = h(
    found ? "div.bar.found" : "div.bar",
    { "aria-hidden": "true" },
    h("span", { style: `width: ${100 * value}%` }),
    !always && h("i", { style: `left: ${100 * needed}%` }),
  );
  const [shown, threshold] = always ? [percent(value), "none"] : apart(value, needed);
  return [
    withMembers(each),
    h("div.measure", {}, h("span", {}, shown), bar),
    threshold,
    h(found ? "strong.standing" : "span.soft.standing", {}, standing(each, likeliest)),
    promised(each.guarantee),
  ];
}

const ignoredRow = ([label, probability], byProbability) => [
  label,
  byProbability ? percent(probability) : "none",
  "none",
  h("span.soft.standing", {}, "Ignored"),
  "no guarantee",
];

export function answer(prediction) {
  const { calibration, decision, alarms, headline, meaning, likeliest } = prediction;
  const byProbability = calibration.score === "lac";
  const measures = byProbability ? ["Probability", "Threshold"] : ["P-value", "Must exceed"];
  const trusted = ["single", "ambiguous"].includes(decision) && !prediction.ignored.includes(likeliest);
  const rows = [
    ...prediction.classes.map((each) => classRow(each, byProbability, trusted, likeliest)),
    ...Object.entries(prediction.ignored_probabilities).map((each) => ignoredRow(each, byProbability)),
  ];
  const remarks = prediction.notes.filter((note) => !alarms.some((alarm) => alarm.message === note));
  if (!byProbability && calibration.confidence) {
    remarks.push("This calibration asks for confidence, which admits some classes that their p-values would not.");
  }
  return [
    alarmNotices(alarms),
    h("div", {}, h("div.row", {}, h("h3.headline", {}, headline), badge(decision)), h("p.soft", {}, meaning)),
    notes(remarks),
    table(["Diagnosis", ...measures, "Result", "Coverage"], rows),
    h("small", {}, `Model ${prediction.model}, ${calibrationName(calibration)}`),
  ];
}
