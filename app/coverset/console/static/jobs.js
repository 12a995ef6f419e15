// An upload and the job that it starts, with their progress and a way to cancel.

import { fetchJson } from "./api.js";
import { button, fill, focusOn, h, notes, notice } from "./dom.js";
import { guarded, problemBox } from "./problems.js";

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 2000;
const STAGES = { queued: "Waiting its turn…", running: "Working…" };

const isPassing = (problem) => problem.status === 0 || problem.status >= 500;

export class JobPanel {
  #stage = h("div", { role: "status" });
  #bar = h("progress", { max: 1, "aria-label": "Progress" });
  #notes = h("div", { "aria-live": "polite" });
  #trouble = h("div");
  #cancel = null;
  #controls = h(
    "div.row",
    {},
    this.#bar,
    button(
      "Cancel",
      guarded(this.#trouble, () => this.#cancel()),
    ),
  );

  constructor(title) {
    const parts = [this.#stage, this.#controls, this.#notes, this.#trouble];
    this.element = h("section.card.stack", {}, h("h2", {}, title), parts);
  }

  /** Resolves to the job if it succeeded, and otherwise says why not. */
  async upload(path, body) {
    const stop = new AbortController();
    const warn = (event) => event.preventDefault();
    const onProgress = (share) => this.#show(share < 1 ? "Uploading…" : "Checking the upload…", share);
    this.#cancel = () => stop.abort();
    onProgress(0);
    focusOn(this.element);
    addEventListener("beforeunload", warn);
    let job;
    try {
      job = await fetchJson(path, { method: "POST", body, onProgress, signal: stop.signal });
    } catch (problem) {
      return this.end(stop.signal.aborted ? notice("plain", null, "The upload was stopped.") : problemBox(problem));
    } finally {
      removeEventListener("beforeunload", warn);
    }
    return this.follow(job);
  }

  async follow(job) {
    const path = `jobs/${job.id}`;
    fill(this.#notes, job.notes.length > 0 && notice("warn", "Seen in the upload:", notes(job.notes)));
    this.#cancel = () => fetchJson(`${path}/cancel`, { method: "POST" });
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(1.3 * pause, LONGEST_PAUSE_MS)) {
      try {
        job = await fetchJson(path);
        if (job.finished_at) break;
        this.#show(STAGES[job.status], job.progress);
      } catch (problem) {
        // A job outlives a restart of the service, so it is worth waiting for.
        if (!isPassing(problem)) return this.end(problemBox(problem));
        this.#show("The service is not answering. Still trying…", job.progress);
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    if (job.status === "succeeded") return job;
    return this.end(job.error ? problemBox(job.error) : notice("plain", null, "Cancelled. Nothing was kept."));
  }

  end(...content) {
    if (this.#controls.contains(document.activeElement)) focusOn(this.element);
    this.#controls.remove();
    fill(this.#trouble);
    fill(this.#stage, content);
    return null;
  }

  #show(stage, share) {
    if (this.#stage.textContent !== stage) this.#stage.textContent = stage;
    this.#bar.value = share;
  }
}

const JOBS_AT_ONCE = 200;

/** The first pages of a model's jobs of one kind, newest first. */
export async function recentJobs(model, kind, pages = 1) {
  const page = (_, index) =>
    fetchJson(`jobs?${new URLSearchParams({ model: model.name, kind, limit: JOBS_AT_ONCE, offset: index * JOBS_AT_ONCE })}`);
  const jobs = (await Promise.all(Array.from({ length: pages }, page))).flat();
  return { jobs, more: jobs.length === pages * JOBS_AT_ONCE };
}
