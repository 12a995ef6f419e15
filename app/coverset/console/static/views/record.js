// Search earlier answers, export them, and enter final diagnoses.

import { answer, badge } from "../answer.js";
import { download, fetchJson, query } from "../api.js";
import { button, field, fill, focusOn, h, select } from "../dom.js";
import { outcomeForm, outcomeInWords } from "../outcome.js";
import { guarded, loader } from "../problems.js";
import { subjectFields, subjectParts } from "../subject.js";
import { DECISIONS, forcedLabels, moment, number, setInWords } from "../words.js";

const PAGE_SIZE = 25;

/** The start of a day where the reader is. */
function midnight(day, later = 0) {
  if (!day) return "";
  const start = new Date(`${day}T00:00`);
  start.setDate(start.getDate() + later);
  return start.toISOString();
}

function entry(prediction) {
  const outcome = h("span");
  const showOutcome = ({ outcomes }) =>
    fill(
      outcome,
      outcomes.length ? `Final: ${outcomeInWords(outcomes.at(-1))}` : h("span.soft", {}, "No final diagnosis"),
    );
  const set = h("span", {}, setInWords(prediction.prediction_set, forcedLabels(prediction.classes)));
  const alarmed = prediction.alarms.length > 0 && h("span.badge.alarm", {}, "Alarm");
  showOutcome(prediction);
  return h(
    "details.entry",
    {},
    h(
      "summary",
      {},
      h("span.soft", {}, moment(prediction.created_at, "medium")),
      h("span", {}, badge(prediction.decision), alarmed),
      set,
      outcome,
    ),
    h(
      "div.stack",
      {},
      answer(prediction),
      h("small", {}, `Answer ${prediction.id}`),
      outcomeForm(prediction, showOutcome),
    ),
  );
}

export function recordView(model) {
  const subject = subjectFields();
  const decision = select([["", "Any"], ...Object.entries(DECISIONS)]);
  const [from, to] = [0, 1].map(() => h("input", { type: "date", min: "1971-01-01", max: "9997-12-31" }));
  const [place, heading] = [h("div.stack"), h("h2", { "aria-live": "polite" })];
  const load = loader(place);
  // Paging and the export follow the search that was run, whatever has been typed since.
  let search, cursors;

  function run() {
    search = {
      model: model.name,
      ...subject.read(),
      decision: decision.value,
      since: midnight(from.value),
      before: midnight(to.value, 1),
    };
    const terms = [
      ...subjectParts(search),
      DECISIONS[decision.value],
      from.value && `from ${from.value}`,
      to.value && `to ${to.value}`,
    ];
    heading.textContent = terms.filter(Boolean).join(" · ") || "All answers";
    show([null]);
  }

  function show(trail) {
    cursors = trail;
    const terms = search;
    load(async () => {
      const page = await fetchJson(`predictions?${query({ ...terms, limit: PAGE_SIZE, cursor: trail.at(-1) })}`);
      if (!page.results.length) return h("p.soft", { role: "status" }, `No answer of ${model.name} matches.`);
      const turn = (text, next) => button(text, () => (focusOn(heading), show(next)));
      const skipped = (trail.length - 1) * PAGE_SIZE;
      const trouble = h("div");
      return [
        h(
          "div.row",
          {},
          h(
            "span.soft.grow",
            { role: "status" },
            `Answers ${number(skipped + 1)} to ${number(skipped + page.results.length)}, newest first`,
          ),
          trail.length > 1 && turn("Newer", trail.slice(0, -1)),
          page.next_cursor && turn("Older", [...trail, page.next_cursor]),
          button(
            "Export CSV",
            guarded(trouble, () => download(`predictions.csv?${query(terms)}`, `${model.name}-record.csv`)),
          ),
        ),
        trouble,
        h("div.card.entries", {}, page.results.map(entry)),
      ];
    });
  }

  const form = h(
    "form.card.stack",
    { role: "search", onsubmit: (event) => (event.preventDefault(), run()) },
    h("div.fields.compact", {}, subject.fields, field("Decision", decision), field("From", from), field("To", to)),
    h(
      "div.row",
      {},
      h("button.primary", {}, "Search"),
      h("small", {}, "Ids must match exactly. They are kept only as hashes, so the list can’t show them."),
    ),
  );
  return { content: [form, heading, place], onShow: () => (search ? show(cursors) : run()) };
}
