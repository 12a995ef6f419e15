// The monitoring plots. Each says its figures in words too.

import { svg } from "./dom.js";
import { DECISIONS, asked, count, number, percent } from "./words.js";

const DAY_MS = 86_400_000;
const [LEAST_DAYS, MOST_DAYS] = [14, 60];

const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from)) * (end - start);
const share = (value) => `${value}%`;
// Positions across are percentages and the height is fixed, so text keeps its size at any width.
const plot = (height, label, ...marks) =>
  svg("svg", { class: "plot", height, role: "img", "aria-label": label }, marks);
const text = (x, y, words, anchor = "start") => svg("text", { x, y, "text-anchor": anchor }, words);
const rule = (y, kind) => svg("line", { class: kind, x1: 0, x2: "100%", y1: y, y2: y });

export function driftPlot(drift, height) {
  const points = [{ observations: 0, evidence: 0 }, ...drift.history, drift];
  const values = points.map((point) => point.evidence);
  const x = scale(0, Math.max(drift.observations, 10), 0, 100);
  const y = scale(Math.min(-0.5, ...values), 1.3 * Math.max(drift.threshold, ...values), height - 24, 8);
  const line = points.map((point) => `${x(point.observations)},${y(point.evidence)}`).join(" ");
  const trace = svg("polyline", { class: drift.alarm ? "trace rung" : "trace", points: line });
  const label = `Evidence ${number(drift.evidence, 1)} after ${count(drift.observations, "patient")}; the alarm rings at ${number(drift.threshold, 1)}`;
  return plot(
    height,
    label,
    rule(y(0), "grid"),
    rule(y(drift.threshold), "limit"),
    text(0, y(drift.threshold) - 6, `Alarm at ${number(drift.threshold, 1)}`),
    svg("svg", { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", height, width: "100%" }, trace),
    svg("circle", {
      class: drift.alarm ? "dot rung" : "dot",
      cx: share(x(drift.observations)),
      cy: y(drift.evidence),
      r: 3.5,
    }),
    text(0, height - 4, "0"),
    text("100%", height - 4, count(Math.max(drift.observations, 10), "patient"), "end"),
  );
}

export function coveragePlot({ coverage, low, high }, target) {
  const at = (value) => share(100 * value);
  return plot(
    22,
    `${percent(coverage)}, from ${percent(low)} to ${percent(high)}; ${asked(target)} was asked for`,
    rule(11, "grid"),
    svg("line", { class: "interval", x1: at(low), x2: at(high), y1: 11, y2: 11 }),
    svg("line", { class: "limit", x1: at(target), x2: at(target), y1: 0, y2: 22 }),
    svg("circle", { class: "dot", cx: at(coverage), cy: 11, r: 4.5 }),
  );
}

export function daysPlot(days) {
  const last = Math.max(...days.map(({ day }) => Date.parse(day)));
  const shown = days.filter(({ day }) => Date.parse(day) > last - MOST_DAYS * DAY_MS);
  const first = Math.min(...shown.map(({ day }) => Date.parse(day)));
  const span = Math.max(LEAST_DAYS, (last - first) / DAY_MS + 1);
  const most = Math.max(...shown.map(({ decisions }) => Object.values(decisions).reduce((sum, each) => sum + each, 0)));
  const [x, y] = [scale(first, first + span * DAY_MS, 0, 100), scale(0, most, 150, 20)];
  const bars = shown.map(({ day, decisions }) => {
    let below = 0;
    return Object.keys(DECISIONS)
      .filter((decision) => decisions[decision])
      .map((decision) => {
        const [bottom, top] = [y(below), y((below += decisions[decision]))];
        const box = {
          class: decision,
          x: share(x(Date.parse(day))),
          width: share(80 / span),
          y: top,
          height: bottom - top,
        };
        return svg(
          "rect",
          box,
          svg("title", {}, `${day}: ${number(decisions[decision])} ${DECISIONS[decision].toLowerCase()}`),
        );
      });
  });
  const date = (time) => new Date(time).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });
  const axes = [
    rule(y(0), "grid"),
    rule(y(most), "grid"),
    text(0, 14, count(most, "image")),
    text(0, 168, date(first)),
    text("100%", 168, date(first + (span - 1) * DAY_MS), "end"),
  ];
  return plot(172, "Decisions on each day. The table below has the figures.", axes, bars);
}
