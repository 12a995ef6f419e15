// A heat map over its tissue, to zoom and pan by mouse, keyboard or touch.

import { button, field, h } from "./dom.js";
import { number } from "./words.js";

const MOST_ZOOM = 32;
const STEP = 1.5;
const NUDGE = 0.1;

function picture(blob, alt) {
  const src = URL.createObjectURL(blob);
  return h("img", { src, alt, draggable: "false", onload: () => URL.revokeObjectURL(src) });
}

export function viewer(thumbnail, overlay) {
  const [tissue, colours] = [picture(thumbnail, "The tissue"), picture(overlay, "Each tile’s answer")];
  const stage = h("div.stage.grey", {}, tissue, colours);
  const level = h("output", { "aria-label": "Zoom" }, "1×");
  const touches = new Map();
  // Places are shares of the frame, so they survive a change in its size.
  let [zoom, left, top] = [1, 0, 0];

  function move(across, down, factor = 1, [x, y] = [0.5, 0.5]) {
    const next = Math.min(MOST_ZOOM, Math.max(1, zoom * factor));
    const within = (offset) => Math.min(0, Math.max(1 - next, offset));
    left = within(x - ((x - left) * next) / zoom + across);
    top = within(y - ((y - top) * next) / zoom + down);
    zoom = next;
    stage.style.transform = `translate(${100 * left}%, ${100 * top}%) scale(${zoom})`;
    level.value = `${number(zoom, 1)}×`;
  }

  function placeOf(event) {
    const box = frame.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  }

  function grip() {
    const [first, second = first] = touches.values();
    const spread = Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
    return { spread, centre: placeOf(first).map((share, axis) => (share + placeOf(second)[axis]) / 2) };
  }

  function onpointermove(event) {
    if (!touches.has(event.pointerId)) return;
    const before = grip();
    touches.set(event.pointerId, event);
    const { centre, spread } = grip();
    move(
      centre[0] - before.centre[0],
      centre[1] - before.centre[1],
      before.spread ? spread / before.spread : 1,
      before.centre,
    );
  }

  const [closer, further, whole] = [STEP, 1 / STEP, 0].map((factor) => () => move(0, 0, factor));
  const keys = {
    "+": closer,
    "=": closer,
    "-": further,
    0: whole,
    ArrowLeft: () => move(NUDGE, 0),
    ArrowRight: () => move(-NUDGE, 0),
    ArrowUp: () => move(0, NUDGE),
    ArrowDown: () => move(0, -NUDGE),
  };
  const frame = h(
    "div.frame",
    {
      tabindex: 0,
      role: "application",
      "aria-label": "Heat map. Plus and minus zoom, the arrows move, and 0 shows it whole.",
      onpointermove,
      onpointerdown(event) {
        frame.setPointerCapture(event.pointerId);
        touches.set(event.pointerId, event);
      },
      onlostpointercapture: (event) => touches.delete(event.pointerId),
      onwheel(event) {
        event.preventDefault();
        move(0, 0, Math.exp(-event.deltaY / 400), placeOf(event));
      },
      onkeydown(event) {
        if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
        event.preventDefault();
        keys[event.key]();
      },
    },
    stage,
  );
  const opacity = h("input", {
    type: "range",
    value: 100,
    oninput: () => (colours.style.opacity = opacity.value / 100),
  });
  // The stain's own pink could pass for one of the legend's colours, so the tissue starts grey.
  const stain = h("input", { type: "checkbox", onchange: () => stage.classList.toggle("grey", !stain.checked) });
  const zooms = [
    button("−", further, { "aria-label": "Zoom out" }),
    level,
    button("+", closer, { "aria-label": "Zoom in" }),
  ];
  const controls = [
    zooms,
    button("Whole slide", whole),
    field("Opacity", opacity),
    h("label.check", {}, stain, "Tissue in colour"),
  ];
  return h("div.stack", {}, frame, h("div.row.controls", {}, controls));
}
