// The key, or a signed-in person's token, lives in this tab's session storage, and nowhere else.

import { button, dialog, field, h, notice } from "./dom.js";
import { guarded } from "./problems.js";
import { CAN_SIGN_IN } from "./settings.js";
import { comeBack, leaveToSignIn, renew } from "./sign-in.js";

const [NAME, SIGNED_OUT] = ["coverset-key", "coverset-signed-out"];
const forget = document.querySelector("#forget");
let [asking, refusal] = [null, null];

export const currentKey = () => sessionStorage.getItem(NAME);
const isSignedIn = () => currentKey()?.includes(".");

function keep(key) {
  if (key) sessionStorage.setItem(NAME, key);
  forget.hidden = !currentKey();
  forget.textContent = isSignedIn() ? "Sign out" : "Forget key";
  return Boolean(key);
}

if (keep(await comeBack().catch((problem) => void (refusal = problem)))) localStorage.removeItem(SIGNED_OUT);
forget.addEventListener("click", () => {
  // For every tab, since the provider still remembers them and the computer may be shared.
  if (isSignedIn()) localStorage.setItem(SIGNED_OUT, "yes");
  sessionStorage.clear();
  location.reload();
});

/** Resolves to whether there is a new key. Requests that are refused together share one question. */
export function askForKey(problem) {
  return (asking ??= ask(problem).finally(() => (asking = null)));
}

function signInPart() {
  const trouble = h("div");
  const afresh = Boolean(refusal || localStorage.getItem(SIGNED_OUT));
  const signIn = button(
    "Sign in with your hospital account",
    guarded(trouble, () => leaveToSignIn(afresh)),
  );
  return [refusal && notice("bad", "You were not signed in.", refusal.detail), h("div", {}, signIn), trouble];
}

async function ask(problem) {
  if (keep(await renew())) return true;
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const body = [
    currentKey()
      ? notice("bad", isSignedIn() ? "Your sign-in has ended." : "That key was not accepted.", problem.detail)
      : h("p", {}, CAN_SIGN_IN ? "Sign in, or enter a key." : "This service needs a key."),
    ...(CAN_SIGN_IN ? signInPart() : []),
    field("Key", input, "Whoever runs Coverset can make you one. It is kept until you close this tab."),
  ];
  sessionStorage.removeItem(NAME);
  const given = await dialog(CAN_SIGN_IN ? "Who are you?" : "Enter your key", body, "Continue");
  return keep(given && input.value.trim());
}
