// Numbers, times and decisions as a reader would say them.

export const DECISIONS = {
  single: "Single",
  ambiguous: "Ambiguous",
  empty: "Empty",
  undetermined: "Undetermined",
  out_of_scope: "Out of scope",
};

export const number = (value, digits = 0) =>
  value.toLocaleString("en-GB", { maximumFractionDigits: digits, signDisplay: "negative" });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const asked = (share) => `${number(100 * share, 6)}%`;
export const moment = (time, timeStyle = "short") =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle });
export const shortId = (id) => id.slice(0, 8);

/** Rounding never makes a share look impossible or certain. */
export function percent(share, digits = 1) {
  const least = 10 ** -digits;
  if (share > 0 && 100 * share < least) return `<${least.toFixed(digits)}%`;
  if (share < 1 && 100 * share > 100 - least) return `>${(100 - least).toFixed(digits)}%`;
  return `${(100 * share).toFixed(digits)}%`;
}

/** Two shares, with enough digits to tell them apart. */
export function apart(first, second) {
  const digits = [1, 2, 3, 4, 5, 6].find((each) => percent(first, each) !== percent(second, each)) ?? 1;
  return [percent(first, digits), percent(second, digits)];
}

export const calibrationName = ({ source, id }) =>
  `${source === "reference" ? "reference calibration" : "calibration"} ${shortId(id)}`;

/** A class's name, with its members if it is merged. */
export const withMembers = ({ label, members }) => (members.length ? `${label} (${members.join(", ")})` : label);

/** The labels that are in a set only by force. */
export const forcedLabels = (classes) =>
  classes.filter((each) => each.added || each.guarantee.always_included).map((each) => each.label);

export const setInWords = (labels, forced) =>
  labels.map((label) => (forced.includes(label) ? `${label} (not ruled out)` : label)).join(", ") || "none";
