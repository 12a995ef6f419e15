// Whether the guarantee still seems to hold.

import { fetchJson, modelPath } from "../api.js";
import { button, h, notice, table } from "../dom.js";
import { coveragePlot, daysPlot, driftPlot } from "../plots.js";
import { loader } from "../problems.js";
import { DECISIONS, asked, count, moment, number, percent, shortId } from "../words.js";

const card = (title, meaning, ...body) =>
  h("section.card.stack", {}, h("h2", {}, title), h("p.soft", {}, meaning), body);

function alarms({ alarms: raised, inputs, unidentified }) {
  const quiet = inputs.observations
    ? notice("good", "No alarm.", `No change has been found in ${count(inputs.observations, "patient")} so far.`)
    : notice("plain", "No alarm.", "No patient has been counted yet, so this says nothing.");
  return [
    raised.length ? raised.map((alarm) => notice("bad", alarm.message, `Since ${moment(alarm.raised_at)}.`)) : quiet,
    unidentified > 0 &&
      notice(
        "plain",
        null,
        `The alarms can’t count ${count(unidentified, "image")} that came without a patient or an accession number.`,
      ),
  ];
}

function driftFigure(title, drift, height) {
  const state = `Evidence ${number(drift.evidence, 1)} after ${count(drift.observations, "patient")}`;
  const caption = h(
    "figcaption.row",
    {},
    title && h("strong", {}, title),
    h("span.soft", {}, state),
    drift.alarm && h("span.badge.alarm", {}, "Alarm"),
  );
  return h("figure", {}, caption, driftPlot(drift, height));
}

function observed(coverage, target) {
  if (coverage.coverage === null) return h("span.soft", {}, "No cases yet");
  const range = ` (${percent(coverage.low, 0)} to ${percent(coverage.high, 0)})`;
  return h(
    "div.observed",
    {},
    coveragePlot(coverage, target),
    h("strong", {}, percent(coverage.coverage)),
    h("span.soft", {}, range),
    h("div.soft", {}, count(coverage.patients, "patient")),
  );
}

function coverage(classes) {
  const rows = classes.map((each) => [
    each.label,
    asked(each.asked),
    observed(each.audited, each.asked),
    observed(each.reviewed, each.asked),
  ]);
  return card(
    "Coverage on your cases",
    "How often the set held the final diagnosis, from 0 to 100%, with a 95% interval. The dashed line is what was asked for.",
    table(["Final diagnosis", "Asked", "Picked at random (audited)", "All reviewed"], rows),
    notice(
      "plain",
      "Reviewed cases are not a random sample.",
      "They are mostly the hard ones. Only those picked at random test the guarantee.",
    ),
  );
}

function decisions(days) {
  if (!days.length) return card("Decisions by day", "No image has been answered under this calibration.");
  const kinds = Object.keys(DECISIONS);
  const rows = days.map((each) => [each.day, ...kinds.map((kind) => number(each.decisions[kind] ?? 0))]).reverse();
  return card(
    "Decisions by day",
    "Days are in UTC.",
    daysPlot(days),
    h(
      "ul.legend.row",
      {},
      kinds.map((kind) => h("li", {}, h(`span.swatch.${kind}`), DECISIONS[kind])),
    ),
    h("details", {}, h("summary", {}, "As a table"), table(["Day", ...Object.values(DECISIONS)], rows)),
  );
}

export function monitoringView(model) {
  const place = h("div.stack.wide");
  const load = loader(place);
  const reload = () =>
    load(async () => {
      const seen = await fetchJson(modelPath(model, "monitoring"));
      return [
        h(
          "p.soft",
          {},
          `${count(seen.predictions, "image")} answered under calibration ${shortId(seen.calibration_id)}. A new calibration starts afresh.`,
        ),
        h("div.stack", { role: "status" }, alarms(seen)),
        card(
          "Are today’s images like the calibration’s?",
          "The line climbs as evidence of a change gathers, tenfold for each step of 1. A patient or a slide counts once.",
          driftFigure(null, seen.inputs, 190),
        ),
        coverage(seen.classes),
        card(
          "Is each diagnosis still recognised as well?",
          "Evidence of a change, from the cases that were picked at random.",
          h(
            "div.fields.multiples",
            {},
            seen.classes.map((each) => driftFigure(each.label, each.drift, 120)),
          ),
        ),
        decisions(seen.days),
      ];
    });
  return { content: [button("Refresh", reload, { class: "corner" }), place], onShow: reload };
}
