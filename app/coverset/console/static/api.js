// Talks to the service. A failure is thrown as its problem document.

import { h } from "./dom.js";
import { askForKey, currentKey } from "./key.js";

const UNREACHABLE = "The service could not be reached, or a file could not be read. Check both, then try again.";

export const modelPath = (model, rest) => `models/${encodeURIComponent(model.name)}/${rest}`;

const given = (fields) =>
  Object.entries(fields)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null && value !== "");

export const query = (fields) => new URLSearchParams(given(fields));

export function formData(fields) {
  const form = new FormData();
  for (const [name, value] of given(fields)) form.append(name, value);
  return form;
}

// Unlike fetch, XMLHttpRequest reports an upload's progress.
function send(path, key, { method = "GET", body, onProgress, signal }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const exchange = new XMLHttpRequest();
    exchange.open(method, `v1/${path}`);
    exchange.responseType = "blob";
    if (key) exchange.setRequestHeader("Authorization", `Bearer ${key}`);
    if (typeof body === "string") exchange.setRequestHeader("Content-Type", "application/json");
    exchange.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    exchange.onload = () => resolve(exchange);
    exchange.onerror = () => reject({ status: 0, detail: UNREACHABLE });
    exchange.onabort = () => reject(signal?.reason ?? { status: 0, detail: UNREACHABLE });
    signal?.addEventListener("abort", () => exchange.abort());
    exchange.send(body);
  });
}

async function problemOf({ status, response }) {
  const fallback = { status, detail: `A proxy in front of Coverset answered with error ${status}. Try again.` };
  return response.type === "application/problem+json" ? JSON.parse(await response.text()) : fallback;
}

export async function fetchBlob(path, options = {}) {
  for (;;) {
    const key = currentKey();
    const exchange = await send(path, key, options);
    if (exchange.status < 300) return exchange.response;
    const problem = await problemOf(exchange);
    const hasNewKey = currentKey() && currentKey() !== key;
    if (problem.status !== 401 || !(hasNewKey || (await askForKey(problem)))) throw problem;
  }
}

export const fetchJson = async (path, options) => JSON.parse(await (await fetchBlob(path, options)).text());

/** A plain link could not carry the key. */
export async function download(path, name) {
  const href = URL.createObjectURL(await fetchBlob(path));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
