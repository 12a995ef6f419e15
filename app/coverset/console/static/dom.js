// Builds elements. A string is only ever added as text, so nothing that a user wrote can become markup.

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** The tag may carry classes, as in "p.soft". */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return build(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

let ids = 0;

export function field(label, control, hint) {
  control.id = `field-${++ids}`;
  if (hint) control.setAttribute("aria-describedby", `hint-${ids}`);
  const help = hint && h("small", { id: `hint-${ids}` }, hint);
  return h("div.field", {}, h("label", { for: control.id }, label), control, help);
}

export const select = (choices, attributes = {}) =>
  h(
    "select",
    attributes,
    choices.map(([value, text]) => h("option", { value }, text)),
  );

export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);

export const notice = (kind, title, ...body) =>
  h(`div.notice.${kind}`, {}, title && h("strong", {}, title), title && " ", body);

export const notes = (texts) =>
  texts.length > 0 &&
  h(
    "ul.notes",
    {},
    texts.map((text) => h("li", {}, text)),
  );

export function table(headings, rows) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  const row = ([first, ...rest]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, first),
      rest.map((cell) => h("td", {}, cell)),
    );
  return h("div.scroll", {}, h("table", {}, head, h("tbody", {}, rows.map(row))));
}

export function focusOn(element) {
  element.tabIndex = -1;
  element.focus();
}

/** Resolves to whether the form was submitted rather than dismissed. */
export function dialog(title, body, verb, kind = "narrow") {
  const dismiss = button(verb ? "Cancel" : "Close", () => box.close());
  const buttons = h("div.row.end", {}, dismiss, verb && h("button.primary", { value: "yes" }, verb));
  const form = h("form.stack", { method: "dialog" }, h("h2", {}, title), body, buttons);
  const box = document.body.appendChild(h(`dialog.${kind}`, { "aria-label": title }, form));
  box.showModal();
  return new Promise((resolve) =>
    box.addEventListener("close", () => {
      box.remove();
      resolve(box.returnValue === "yes");
    }),
  );
}
