// The address bar holds all that a page shows, so any view can be shared as a link.

import { Shared } from "./ui.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export const ROOT = "/";
export const STORES = "events-store";

const base = new URL(document.baseURI).pathname;

/** Browsers drop the segments `.` and `..`, which are valid names. @param {string | number} name */
const encode = (name) =>
  encodeURIComponent(name)
    .replaceAll("%3A", ":")
    .replace(/^\.+~*$/, "$&~");

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment.replace(/^(\.+~*)~$/, "$1"));
  } catch {
    return segment;
  }
}

function read() {
  const path = location.pathname.slice(base.length).split("/").filter(Boolean).map(decode);
  return { path, query: Object.fromEntries(new URLSearchParams(location.search)) };
}

export const place = new Shared(read());

/**
 * An address below the base path. Keys without a value are left out. While one node of a cluster is
 * being looked at, every address names it: those of pages and those of the API.
 * @param {(string | number)[]} path
 * @param {Query} [query]
 */
export function link(path, query = {}) {
  /** @type {Query} */
  const all = { node: place.value.query.node, ...query };
  const given = Object.entries(all).filter(([, v]) => v || v === 0);
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return base + path.map(encode).join("/") + (search && `?${search}`);
}

/**
 * The page of a topic or store, or of a channel.
 * @param {{namespace: string, topic: string, channel?: string | null}} queue
 * @param {Query} [query]
 */
export function linkTo({ namespace, topic, channel }, query) {
  if (namespace === STORES && !channel) return link(["stores", topic], query);
  return link(["topics", topic, ...(channel ? [channel] : [])], {
    namespace: namespace !== ROOT && namespace,
    ...query,
  });
}

/** @param {string} address */
export function go(address) {
  history.pushState(null, "", address);
  place.set(read());
  scrollTo(0, 0);
}

/** Changes part of the query, with no new step in the history. @param {Query} changes */
export function amend(changes) {
  history.replaceState(null, "", link(place.value.path, { ...place.value.query, ...changes }));
  place.set(read());
}

addEventListener("popstate", () => place.set(read()));
addEventListener("click", (event) => {
  const anchor = event.target instanceof Element && event.target.closest("a");
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!anchor || elsewhere || anchor.origin !== location.origin || anchor.download) return;
  event.preventDefault();
  go(anchor.href);
});
