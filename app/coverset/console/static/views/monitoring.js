// Whether the guarantee still seems to hold.

import { fetchJson, modelPath } from "../api.js";
import { button, h, notice, table } from "../dom.js";
import { coveragePlot, daysPlot, driftPlot } from "../plots.js";
import { loader } from "../problems.js";
import { DECISIONS, asked, count, moment, number, percent, shortId } from "../words.js";

const card = (title, meaning, ...body) =>
  h("section.card.stack", {}, h("h2", {}, title), h("p.soft", {}, meaning), body);

const STATUSES = { alarm: "Alarm", warning: "Under its level", not_yet_checked: "Not yet checked" };

function quiet({ status, inputs, classes }) {
  if (status === "no_change_found") return notice("good", "No change found", "in the images or in the audits.");
  const unaudited = classes.filter((each) => each.drift.status === "not_yet_checked").map((each) => each.label);
  const patients = count(inputs.observations, "patient");
  return notice(
    "plain",
    "Not yet checked.",
    inputs.status === "not_yet_checked"
      ? `The images of ${patients} are too few to show a change.`
      : `No change has been found in the images of ${patients}.`,
    unaudited.length > 0 && ` Coverage needs more audited patients with: ${unaudited.join(", ")}.`,
  );
}

function alarms(seen) {
  const { unidentified } = seen;
  return [
    seen.alarms.map((alarm) => notice("bad", alarm.message, `Since ${moment(alarm.raised_at)}.`)),
    seen.warnings.map((warning) => notice("warn", "Warning.", warning)),
    !["alarm", "warning"].includes(seen.status) && quiet(seen),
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
    drift.status in STATUSES &&
      h(drift.status === "not_yet_checked" ? "span.soft" : "span.badge.alarm", {}, STATUSES[drift.status]),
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

function coverage({ classes, other_diagnoses: others }) {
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
    others.reviewed > 0 &&
      h("p", {}, `None of these diagnoses: ${count(others.reviewed, "image")}, ${number(others.audited)} of them audited.`),
    notice(
      "plain",
      "Reviewed cases are not a random sample.",
      "They are mostly the hard ones. Only patients picked at random test the guarantee.",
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
          `${count(seen.predictions, model.level)} answered under calibration ${shortId(seen.calibration_id)}. A new calibration starts afresh.`,
        ),
        h("div.stack", { role: "status" }, alarms(seen)),
        card(
          "Are today’s images like the calibration’s?",
          "The line climbs as evidence of a change gathers, tenfold for each step of 1. A patient or a slide counts once.",
          driftFigure(null, seen.inputs, 190),
        ),
        coverage(seen),
        card(
          "Is each diagnosis still covered?",
          "Evidence of too many misses or of weaker recognition, from the patients who were picked at random.",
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
