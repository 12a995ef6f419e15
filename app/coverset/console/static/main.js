// Chooses the model and the view from the address, and says what state the model is in.

import { fetchJson } from "./api.js";
import { button, fill, focusOn, h, notice } from "./dom.js";
import { problemBox } from "./problems.js";
import { calibrationsView } from "./views/calibrations.js";
import { imagesView } from "./views/images.js";
import { monitoringView } from "./views/monitoring.js";
import { recordView } from "./views/record.js";
import { slidesView } from "./views/slides.js";

const VIEWS = new Map([
  ["Images", imagesView],
  ["Calibrations", calibrationsView],
  ["Slides", slidesView],
  ["Monitoring", monitoringView],
  ["Record", recordView],
]);
const [chooser, trouble, banner, place, caller] = ["model", "trouble", "banner", "view", "caller"].map((id) =>
  document.getElementById(id),
);
const links = new Map([...VIEWS.keys()].map((title) => [title, h("a", {}, title)]));
// Each model has views of its own, so nothing made for one can appear under another.
const built = new Map();
let models = [];

const address = (title, model) => `#${new URLSearchParams({ view: title.toLowerCase(), model })}`;

function chosen() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const title = [...VIEWS.keys()].find((each) => each.toLowerCase() === asked.get("view")) ?? "Images";
  const name = asked.get("model") ?? (models.find((each) => each.status === "ready") ?? models[0])?.name ?? "";
  return { title, name, model: models.find((each) => each.name === name) };
}

function modelNotice(model) {
  if (!models.length) return notice("warn", "There are no models.", "Add one with coverset train or coverset import.");
  if (!model) return notice("warn", "No model has that name.", "Choose one above.");
  if (model.status === "damaged") return notice("bad", "This model is damaged and can’t answer.", model.problem);
  const link = h("a", { href: address("Calibrations", model.name) }, "Calibrate on your own images");
  if (model.status === "not_calibrated") {
    return notice(
      "warn",
      "This model is not calibrated and can’t answer yet.",
      link,
      ".",
      h("small", {}, model.problem),
    );
  }
  if (model.calibration.source !== "reference") return null;
  const meaning = "Its guarantee holds only for images like the data it came with, not for your lab’s. ";
  return notice("warn", "This model runs on its reference calibration.", meaning, link, ".");
}

function wholeCasesOnly() {
  const how = "Send one through the API, or with coverset predict --case. Its answer will be in the record here.";
  return { content: notice("plain", "This model answers only for whole cases.", how) };
}

function viewOf(title, model) {
  const key = JSON.stringify([title, model.name, model.fingerprint]);
  if (!built.has(key)) {
    const isForImages = model.level === "case" && ["Images", "Slides"].includes(title);
    const { content, onShow } = (isForImages ? wholeCasesOnly : VIEWS.get(title))(model, refresh);
    built.set(key, { element: h("div.stack.wide", {}, h("h1", { tabindex: -1 }, title), content), onShow });
  }
  return built.get(key);
}

function render() {
  const { title, name, model } = chosen();
  if (model) history.replaceState(null, "", address(title, name));
  document.title = `${title} · Coverset`;
  chooser.value = name;
  for (const [each, link] of links) {
    link.href = address(each, name);
    link.ariaCurrent = each === title ? "page" : null;
  }
  const message = fill(h("div"), modelNotice(model));
  if (!message.isEqualNode(banner.firstChild)) fill(banner, message);
  const view = model && (model.status !== "damaged" || title === "Record") ? viewOf(title, model) : null;
  if (view?.element === place.firstChild) return;
  fill(place, view?.element);
  view?.onShow?.();
}

async function refresh() {
  try {
    models = await fetchJson("models");
    const { kind, name, role } = await fetchJson("me");
    caller.textContent = kind === "local" ? "" : `${name || "A key"} (${role})`;
  } catch (problem) {
    return fill(trouble, h("div.stack", {}, problemBox(problem), h("div", {}, button("Try again", refresh))));
  }
  fill(trouble);
  const names = models.map((each) => each.name);
  if (String(names) !== String([...chooser.options].map((option) => option.value))) {
    fill(
      chooser,
      names.map((name) => h("option", { value: name }, name)),
    );
  }
  render();
}

fill(document.querySelector("nav"), [...links.values()]);
chooser.addEventListener("change", () => (location.hash = address(chosen().title, chooser.value)));
addEventListener("hashchange", () => {
  for (const open of document.querySelectorAll("dialog")) open.close();
  if (models.length) render();
  if (document.activeElement !== chooser && place.firstChild) focusOn(place.querySelector("h1"));
  refresh();
});
// A file that misses its target would otherwise replace the page, and the answers on it.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.target.type !== "file" && event.preventDefault());
}
fill(trouble, h("p.soft", {}, "Loading the models…"));
refresh();
