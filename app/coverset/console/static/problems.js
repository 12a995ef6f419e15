// Shows what went wrong, in the place where it did.

import { fill, h, notice, table } from "./dom.js";
import { count } from "./words.js";

const MOST_FAULTS = 500;
const TITLES = { 401: "A key is needed.", 403: "You are not allowed to do this." };

export function problemBox(problem) {
  const faults = problem.faults ?? [];
  const rows = faults.slice(0, MOST_FAULTS).map((fault) => [fault.file, fault.row ?? "–", fault.problem]);
  const box = notice(
    "bad",
    TITLES[problem.status],
    problem.detail ?? problem.message,
    rows.length > 0 && h("div.faults", {}, table(["File", "Row", "Problem"], rows)),
    faults.length > rows.length && `And ${count(faults.length - rows.length, "more fault")}.`,
  );
  box.setAttribute("role", "alert");
  return box;
}

/** A handler that reports in `place`, and ignores a press while it runs. Disabling a button would drop the focus. */
export function guarded(place, work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    fill(place);
    try {
      await work();
    } catch (problem) {
      fill(place, problemBox(problem));
    } finally {
      busy = false;
    }
  };
}

/** Fills `place` with what the latest call builds, so a slow answer never lands under a later question. */
export function loader(place, { keep = false } = {}) {
  let latest;
  return async (build) => {
    const mine = (latest = Symbol());
    if (!keep || !place.firstChild) fill(place, h("p.soft", {}, "Loading…"));
    const content = await build().catch(problemBox);
    if (mine === latest) fill(place, content);
  };
}
