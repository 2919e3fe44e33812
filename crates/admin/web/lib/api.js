// Requests to the server, and the hook that keeps a page current.

import { link } from "./router.js";
import { Shared, useEffect, useState } from "./ui.js";

/** @typedef {import("./router.js").Query} Query */

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const loginNeeded = new Shared(false);

/** Counts the changes made from here. Each has everything on the page asked for again. */
const changes = new Shared(0);
export const refresh = () => changes.set(changes.value + 1);

/** @param {string} path @param {Query} [query] */
export const apiLink = (path, query) => link(["api", "v1", ...path.split("/")], query);

/**
 * @param {string} address
 * @param {RequestInit} [init]
 * @returns {Promise<any>}
 */
export async function request(address, init) {
  const response = await fetch(address, init).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  const reply = await response.json().catch(() => undefined);
  if (response.ok && reply) return reply;
  if (response.status === 401) loginNeeded.set(true);
  const why = reply?.detail ?? reply?.message ?? `the server answered ${response.status}`;
  throw new ApiError(response.status, why[0].toUpperCase() + why.slice(1));
}

/** @param {string} path @param {Query} [query] */
export const get = (path, query) =>
  request(apiLink(path, query), { signal: AbortSignal.timeout(PATIENCE_MS) });

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} path
 * @param {Query} [query]
 * @param {unknown} [body]
 */
export const change = (method, path, query, body) =>
  request(apiLink(path, query), {
    method,
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  });

/** @template T @typedef {{data?: T, error?: ApiError}} Live After a failure `data` is the last that came. */

/**
 * Asks again and again while the page is in view, one request at a time.
 * @param {string | false} path `false` asks for nothing
 * @param {Query} [query]
 * @param {object} [options]
 * @param {number} [options.every] with `Infinity`, it asks again only after a change
 * @param {boolean} [options.optional] it stops asking for what is not found
 * @returns {Live<any>}
 */
export function useLive(path, query, { every = REFRESH_MS, optional = false } = {}) {
  const [live, setLive] = useState(/** @type {Live<any>} */ ({}));
  const address = path && apiLink(path, query);
  const changed = changes.use();
  useEffect(() => {
    if (!path) return setLive({});
    let [timer, ended, busy] = [0, false, false];
    async function ask() {
      if (busy || ended || !path) return;
      busy = true;
      clearTimeout(timer);
      const began = performance.now();
      await get(path, query).then(
        (data) => ended || setLive({ data }),
        (error) => {
          if (!ended)
            setLive((last) => ({
              error,
              data: [403, 404].includes(error.status) ? undefined : last.data,
            }));
          ended ||= optional && error.status === 404;
        },
      );
      busy = false;
      // A server that is slow to answer is asked less often.
      const rest = Math.min(3 * REFRESH_MS, 20 * (performance.now() - began));
      if (!ended && every !== Infinity) timer = setTimeout(shown, Math.max(every, rest));
    }
    const shown = () => every !== Infinity && !document.hidden && ask();
    document.addEventListener("visibilitychange", shown);
    ask();
    return () => {
      ended = true;
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", shown);
    };
  }, [address, changed, every]);
  return live;
}
