// The key lives in this tab's session storage, and nowhere else.

import { dialog, field, h, notice } from "./dom.js";

const NAME = "coverset-key";
const forget = document.querySelector("#forget");
let asking = null;

export const currentKey = () => sessionStorage.getItem(NAME);

forget.hidden = !currentKey();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(NAME);
  location.reload();
});

/** Resolves to whether a key was given. Requests that are refused together share one question. */
export function askForKey(problem) {
  return (asking ??= ask(problem).finally(() => (asking = null)));
}

async function ask(problem) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const body = [
    currentKey()
      ? notice("bad", "That key was not accepted.", problem.detail)
      : h("p", {}, "This service needs a key."),
    field("Key", input, "Whoever runs Coverset can make you one. It is kept until you close this tab."),
  ];
  sessionStorage.removeItem(NAME);
  const given = await dialog("Enter your key", body, "Continue");
  if (given) sessionStorage.setItem(NAME, input.value.trim());
  forget.hidden = !given;
  return given;
}
