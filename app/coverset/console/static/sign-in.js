// Goes to the hospital's provider and back. The token that it gives is then used as a key is.

const [ATTEMPT, REFRESH] = ["coverset-sign-in", "coverset-refresh"];
const here = location.origin + location.pathname;

async function post(path, fields) {
  const response = await fetch(`v1/${path}`, { method: "POST", body: JSON.stringify(fields) });
  const answer = await response.json();
  if (!response.ok) throw answer;
  return answer;
}

async function tokenFor(grant) {
  const { token, refresh } = await post("sign-in/token", grant);
  if (refresh) sessionStorage.setItem(REFRESH, refresh);
  return token;
}

/** `afresh` makes the provider ask who it is, where it would otherwise let the last person straight in. */
export async function leaveToSignIn(afresh) {
  const { address, ...attempt } = await post("sign-in", { return_to: here });
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...attempt, view: location.hash }));
  const target = new URL(address);
  if (afresh) target.searchParams.set("prompt", "login");
  location.assign(target);
}

/** Resolves to a token if the page has just come back from the provider. */
export async function comeBack() {
  const [attempt, given] = [JSON.parse(sessionStorage.getItem(ATTEMPT)), new URLSearchParams(location.search)];
  sessionStorage.removeItem(ATTEMPT);
  if (!given.has("state")) return null;
  history.replaceState(null, "", here + (attempt?.view ?? ""));
  if (attempt?.state !== given.get("state") || !given.has("code")) {
    throw { detail: "The sign-in was cancelled, or was not begun in this tab. Sign in again." };
  }
  return tokenFor({ code: given.get("code"), return_to: here, nonce: attempt.nonce, verifier: attempt.verifier });
}

/** Resolves to a new token, if the provider allows one without asking. */
export async function renew() {
  const refresh = sessionStorage.getItem(REFRESH);
  sessionStorage.removeItem(REFRESH);
  return refresh && tokenFor({ refresh }).catch(() => null);
}
