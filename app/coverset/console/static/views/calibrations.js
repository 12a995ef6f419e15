// Make a calibration, read its report, activate it or roll back.

import { alarmNotices } from "../answer.js";
import { fetchBlob, fetchJson, modelPath } from "../api.js";
import { calibrationForm } from "../calibration-form.js";
import { button, dialog, fill, focusOn, h, notes, notice, table } from "../dom.js";
import { JobPanel, recentJobs } from "../jobs.js";
import { guarded, loader } from "../problems.js";
import { asked, calibrationName, count, moment, number, percent, shortId, withMembers } from "../words.js";

function promise({ guaranteed, approximate, always_included: always, patients_needed: needed }, unit) {
  if (always) return `In every set${needed ? `: needs ${count(needed, `more ${unit}`)}` : ""}`;
  if (!guaranteed) return "No guarantee";
  return approximate ? "Approximate" : "Guaranteed";
}

function guarantees({ classes, ignored, unit, level }, alarmed) {
  const rows = classes.map(({ guarantee, ...named }) => [
    withMembers(named),
    unit === "patient" ? number(guarantee.patients) : "–",
    number(guarantee.images),
    asked(guarantee.coverage),
    percent(Math.floor(1000 * guarantee.lower_bound) / 1000),
    alarmed ? "In doubt: an alarm rings" : promise(guarantee, unit),
  ]);
  rows.push(...ignored.map((label) => [label, "–", "–", "–", "–", "Ignored: never in a set"]));
  const counted = level === "case" ? "Cases" : "Images";
  return table(["Diagnosis", "Patients", counted, "Coverage asked", "At least (95% sure)", "Promise"], rows);
}

function facts(calibration) {
  const { patients, confidence, duplicates, accuracy, expected_single: single } = calibration;
  return [
    moment(calibration.created_at),
    `${count(calibration.images, calibration.level)}${patients === null ? ", counted by image" : ` of ${count(patients, "patient")}`}`,
    duplicates && `${count(duplicates, "repeat")} counted once`,
    `${[...new Set(calibration.classes.map((each) => asked(each.guarantee.coverage)))].join(" and ")} coverage`,
    accuracy !== null && `${percent(accuracy)} accurate`,
    single !== null && `expect ${percent(single, 0)} single answers`,
    `${calibration.method}, ${calibration.score}`,
    confidence && `${asked(confidence)} confidence`,
  ]
    .filter(Boolean)
    .join(" · ");
}

const heldBack = ({ held_back: reasons, activations }) =>
  reasons.length > 0 && !activations.length && notice("warn", "Held back.", notes(reasons));

const HOW_TO_TAKE_ADVICE =
  "To take one, send the same upload with the options under it. If that upload made this model, adapt again under a new name.";

function adviceList({ advice, active }, isNewest) {
  const item = ({ message, options }) => {
    const fields = Object.entries(options).flatMap(([name, values]) => values.map((value) => `${name}=${value}`));
    return h("li", {}, message, fields.length > 0 && h("div.soft", {}, fields.join(" · ")));
  };
  const title = h("summary", {}, "How to get more single answers");
  const body = [h("p.soft", {}, HOW_TO_TAKE_ADVICE), h("ol.notes", {}, advice.map(item))];
  return advice.length > 0 && h("details", { open: active || isNewest }, title, body);
}

function showReport(path) {
  const place = h("div.report");
  dialog("Calibration report", place, null, "large");
  // The report needs the key, so a frame can't fetch it. The sandbox lets it run nothing and reach nothing.
  loader(place)(async () =>
    h("iframe", { sandbox: "", title: "Report", srcdoc: await (await fetchBlob(path)).text() }),
  );
}

function calibrationCard(model, calibration, alarms, onActivated, isNewest) {
  const path = modelPath(model, `calibrations/${calibration.id}`);
  const trouble = h("div");
  const isReference = calibration.source === "reference";
  const verb = calibration.activations.length || isReference ? "Roll back" : "Activate";
  const title = `${isReference ? "Reference calibration" : "Calibration"} ${shortId(calibration.id)}`;
  const activate = guarded(trouble, async () => {
    const body = [
      h("p", {}, `From now on ${model.name} will answer everyone from ${calibrationName(calibration)}.`),
      h("p.soft", {}, facts(calibration)),
      isReference && notice("warn", null, "A reference calibration does not speak for your lab’s images."),
      heldBack(calibration),
      notes(calibration.notes),
    ];
    if (!(await dialog(`${verb}?`, body, verb))) return;
    await fetchJson(`${path}/activate`, { method: "POST" });
    await onActivated(calibration);
  });
  return h(
    "article.card.stack",
    { "aria-label": title },
    h(
      "div.row",
      {},
      h("div.row.grow", {}, h("h3", {}, title), calibration.active && h("span.badge.single", {}, "Active")),
      button("Read report", () => showReport(`${path}/report`)),
      !calibration.active && button(verb, activate),
    ),
    h("p.soft", {}, facts(calibration)),
    trouble,
    alarmNotices(alarms),
    heldBack(calibration),
    h(
      "details",
      { open: calibration.active },
      h("summary", {}, "What it promises"),
      guarantees(calibration, alarms.length > 0),
      notes(calibration.notes),
    ),
    adviceList(calibration, isNewest),
  );
}

export function calibrationsView(model, refreshModels) {
  const [panels, list, said, trouble] = [h("div.stack"), h("div.stack"), h("div"), h("div")];
  const load = loader(list, { keep: true });

  const reload = () =>
    load(async () => {
      const [all, { alarms }] = await Promise.all([
        fetchJson(modelPath(model, "calibrations")),
        fetchJson(`models/${encodeURIComponent(model.name)}`),
      ]);
      return all.length
        ? all.map((each, index) => calibrationCard(model, each, each.active ? alarms : [], onActivated, index === 0))
        : h("p.soft", {}, "There are none yet.");
    });

  async function onActivated(calibration) {
    await Promise.all([reload(), refreshModels()]);
    fill(said, notice("good", null, `Answers now come from ${calibrationName(calibration)}.`));
    focusOn(said.firstChild);
  }

  async function watch(title, start) {
    const panel = new JobPanel(title);
    panels.prepend(panel.element);
    const made = (await start(panel))?.result;
    if (!made) return;
    const state = made.active ? "was made and activated." : "was made, but not activated.";
    fill(said);
    const isSound = made.active && !made.warnings.length;
    const reasons = notes([...made.held_back, ...made.warnings]);
    panel.end(notice(isSound ? "good" : "warn", `Calibration ${shortId(made.id)} ${state}`, reasons));
    await Promise.all([reload(), refreshModels()]);
  }

  // Jobs go on without the page. The latest is shown even if it has failed meanwhile, for its faulty rows.
  guarded(trouble, async () => {
    const { jobs } = await recentJobs(model, "calibration");
    const open = jobs.filter((job, index) => !job.finished_at || (index === 0 && job.status === "failed"));
    for (const job of open.reverse()) watch(`Upload of ${moment(job.created_at)}`, (panel) => panel.follow(job));
  })();

  const form = calibrationForm(model, (name, body) =>
    watch(name, (panel) => panel.upload(modelPath(model, "calibrations"), body)),
  );
  return { content: [form, trouble, panels, h("h2", {}, "All calibrations"), said, list], onShow: reload };
}
