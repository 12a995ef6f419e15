// Drop images, and see each beside its set.

import { answer } from "../answer.js";
import { fetchJson, formData, modelPath } from "../api.js";
import { button, fill, focusOn, h } from "../dom.js";
import { outcomeForm } from "../outcome.js";
import { problemBox } from "../problems.js";
import { subjectFields, subjectInWords } from "../subject.js";
import { DECISIONS, count, number } from "../words.js";

const AT_ONCE = 4;
const waiting = [];
let running = 0;

async function inTurn(work) {
  if (running < AT_ONCE) running++;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    return await work();
  } finally {
    if (waiting.length) waiting.shift()();
    else running--;
  }
}

function preview(file, signal) {
  const src = URL.createObjectURL(file);
  signal.addEventListener("abort", () => URL.revokeObjectURL(src));
  const onerror = () => image.replaceWith(h("div.preview", {}, "No preview in this browser"));
  const image = h("img.preview", { loading: "lazy", src, alt: "The image as sent", onerror });
  return h("figure", {}, image, h("figcaption", {}, file.name));
}

function imageCard(file, predict, signal, onState) {
  const body = h("div.stack");
  const card = h("article.card.pair", { "aria-label": file.name }, preview(file, signal), body);

  async function ask() {
    fill(body, h("p.soft", {}, "Waiting for its answer…"));
    onState(null);
    try {
      const prediction = await inTurn(() => predict(file));
      const outcome = h("details", {}, h("summary", {}, "Enter the final diagnosis"), outcomeForm(prediction));
      fill(body, answer(prediction), outcome);
      onState(prediction.decision);
    } catch (problem) {
      const again = () => (focusOn(card), ask());
      const retry = ![413, 422].includes(problem.status) && h("div", {}, button("Try again", again));
      fill(body, h("h3.headline", {}, "No answer"), problemBox(problem), retry);
      onState("failed");
    }
  }

  ask();
  return card;
}

function tally(states) {
  const done = states.filter(Boolean).length;
  if (done < states.length) return `${number(done)} of ${count(states.length, "image")} done…`;
  const parts = Object.entries({ ...DECISIONS, failed: "without an answer" })
    .map(([state, name]) => [states.filter((each) => each === state).length, name.toLowerCase()])
    .filter(([total]) => total)
    .map(([total, name]) => `${number(total)} ${name}`);
  return `${count(states.length, "image")}: ${parts.join(", ")}`;
}

/** Images that were sent together, under the patient that was entered at that moment. */
function group(model, files, subject, onAnswered, onCleared) {
  const stop = new AbortController();
  const states = files.map(() => null);
  const status = h("span.soft.grow", { role: "status" });
  const predict = (image) =>
    fetchJson(modelPath(model, "predictions"), {
      method: "POST",
      body: formData({ image, ...subject }),
      signal: stop.signal,
    });
  const onState = (index) => (state) => {
    states[index] = state;
    if (stop.signal.aborted) return;
    status.textContent = tally(states);
    status.ariaBusy = !states.every(Boolean);
    if (states.every(Boolean)) onAnswered();
  };
  const clear = button("Clear", () => (stop.abort(), section.remove(), onCleared()));
  const title = subjectInWords(subject);
  const cards = files.map((file, index) => imageCard(file, predict, stop.signal, onState(index)));
  const section = h(
    "section.stack",
    { "aria-label": title },
    h("div.row.pinned", {}, h("h2", {}, title), status, clear),
    cards,
  );
  return section;
}

export function imagesView(model, refreshModels) {
  const subject = subjectFields("Optional. Enter it before the images.");
  const groups = h("div.stack.wide");
  const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange: () => take(chooser.files) });
  const choose = button("Choose images", () => chooser.click(), { class: "primary" });

  function take([...files]) {
    chooser.value = "";
    if (files.length) groups.prepend(group(model, files, subject.read(), refreshModels, () => choose.focus()));
  }

  const zone = h(
    "div.drop",
    {
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop: (event) => (zone.classList.remove("over"), take(event.dataTransfer.files)),
    },
    h("div.row", {}, choose, "or drop them here"),
    h("small", {}, "PNG, JPEG, TIFF, BMP, WebP, JPEG 2000 or DICOM"),
    chooser,
  );
  return { content: [h("div.card.intake", {}, subject.fields, zone), groups] };
}
