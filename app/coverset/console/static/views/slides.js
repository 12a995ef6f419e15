// Upload a whole slide, and look at its map.

import { download, fetchBlob, formData, modelPath } from "../api.js";
import { button, field, focusOn, h, notes, notice, table } from "../dom.js";
import { EXPORTS } from "../exports.js";
import { JobPanel, recentJobs } from "../jobs.js";
import { guarded, loader, problemBox } from "../problems.js";
import { subjectFields, subjectInWords } from "../subject.js";
import { viewer } from "../viewer.js";
import {
  DECISIONS,
  calibrationName,
  count,
  forcedLabels,
  moment,
  number,
  percent,
  setInWords,
  shortId,
} from "../words.js";

const MEANINGS = {
  ambiguous: "Ambiguous: several fit",
  empty: "Empty: none fits",
  undetermined: "Undetermined: can’t be ruled out",
  out_of_scope: "Out of scope: don’t rely on it",
};
const STATUSES = { queued: "Waiting", running: "Working", succeeded: "Done", failed: "Failed", cancelled: "Cancelled" };

const area = (mm2) => `${mm2.toLocaleString("en-GB", { maximumSignificantDigits: 3 })} mm²`;
const swatch = ({ colour, pattern }) => h(`span.swatch.${pattern}`, { style: `background-color: ${colour}` });

function areas(summary) {
  const forced = forcedLabels(summary.classes);
  const rows = summary.areas.map(({ decision, prediction_set: labels, ...each }) => [
    [
      swatch(summary.legend.find((entry) => entry.decision === decision && [null, labels[0]].includes(entry.label))),
      DECISIONS[decision],
    ],
    setInWords(labels, decision === "undetermined" ? labels : forced),
    number(each.tiles),
    area(each.area_mm2),
    percent(each.share),
  ]);
  return rows.length > 0 && table(["Answer", "Set", "Tiles", "Area", "Share"], rows);
}

async function slideResult({ id, result: summary }) {
  const trouble = h("div");
  const pictures = Promise.all(["thumbnail.png", "overlay.png"].map((name) => fetchBlob(`jobs/${id}/${name}`)));
  const map = await pictures.then((blobs) => viewer(...blobs), problemBox);
  const legend = summary.legend.map((entry) =>
    h("li", {}, swatch(entry), MEANINGS[entry.decision] ?? `Only ${entry.label}`),
  );
  const downloads = EXPORTS.filter((each) => each.kind === "slide").map(({ name, title }) =>
    button(
      title,
      guarded(trouble, () => download(`jobs/${id}/${name}`, `${shortId(id)}-${name}`)),
    ),
  );
  const scale = `${number(summary.layout.mpp_x, 3)} µm a pixel${summary.layout.mpp_given ? ", as entered" : ""}`;
  const facts = [
    `${count(summary.tiles, "tile")}, ${area(summary.area_mm2)}`,
    scale,
    `Model ${summary.model}, ${calibrationName(summary.calibration)}`,
  ];
  const isAlarm = (note) => summary.alarms.some((alarm) => alarm.message === note);
  const side = [
    h("h3", {}, "Legend"),
    h("ul.legend", {}, legend),
    h("small", {}, "Tissue without a colour was not analysed."),
    h("h3", {}, "Download"),
    h("div.row", {}, downloads),
  ];
  return h(
    "div.stack",
    {},
    h("p.soft", {}, facts.join(" · ")),
    summary.notes.filter(isAlarm).map((note) => notice("bad", null, note)),
    h("div.map", {}, map, h("div.stack", {}, side, trouble)),
    notes(summary.notes.filter((note) => !isAlarm(note))),
    areas(summary),
  );
}

export function slidesView(model) {
  if (!model.tile_microns) {
    const reason = "It states no tile size in microns. Choose a tissue model above.";
    return { content: notice("plain", "This model does not read whole slides.", reason) };
  }
  const [panels, list] = [h("div.stack"), h("div.stack")];
  const load = loader(list, { keep: true });
  // The service keeps neither file names nor readable patient ids, so only this page knows them.
  const titles = new Map();
  const titleOf = (job) => titles.get(job.id) ?? `Slide ${shortId(job.id)} of ${moment(job.created_at)}`;
  let pages = 1;
  let opened = null;

  async function watch(panel, title, start) {
    panels.prepend(panel.element);
    const job = await start();
    if (job) {
      titles.set(job.id, title);
      panel.end(h("p.unseen", {}, "The slide’s map is ready."));
      panel.element.append(await slideResult(job));
    }
    reload();
  }

  function open(job) {
    opened?.element.remove();
    const panel = (opened = new JobPanel(titleOf(job)));
    watch(panel, titleOf(job), () => (focusOn(panel.element), panel.follow(job)));
  }

  const reload = () =>
    load(async () => {
      const { jobs, more } = await recentJobs(model, "slide", pages);
      const rows = jobs.map((job) => [
        titleOf(job),
        STATUSES[job.status],
        job.result ? count(job.result.tiles, "tile") : "–",
        button("Open", () => open(job), { "aria-label": `Open ${titleOf(job)}` }),
      ]);
      return [
        rows.length
          ? h("div.card", {}, table(["Slide", "Status", "Analysed", "Map"], rows))
          : h("p.soft", {}, "There are no recent ones."),
        more &&
          h(
            "div",
            {},
            button("Look further back", () => (pages++, reload())),
          ),
      ];
    });

  const file = h("input", { type: "file", required: true });
  const mpp = h("input", { type: "number", min: 0.01, max: 1000, step: "any" });
  const subject = subjectFields("Optional.");

  function onsubmit(event) {
    event.preventDefault();
    const body = formData({ mpp: mpp.value, ...subject.read(), slide: file.files[0] });
    const title = `${file.files[0].name} · ${subjectInWords(subject.read())}`;
    const panel = new JobPanel(title);
    // A scale or a patient left over from this slide would be wrong for the next.
    event.target.reset();
    watch(panel, title, () => panel.upload(modelPath(model, "slides"), body));
  }

  const form = h(
    "form.card.stack",
    { onsubmit },
    field("Slide file", file, "SVS, NDPI, SCN, tiled TIFF, DICOM or a large flat image. Several files go in one ZIP."),
    h(
      "div.fields",
      {},
      subject.fields,
      field("Microns per pixel", mpp, "Only if the file has no scale, or a wrong one."),
    ),
    h("div", {}, h("button.primary", {}, "Analyse")),
  );
  return { content: [form, panels, h("h2", {}, "Earlier slides"), list], onShow: reload };
}
