// The small parts that every page uses.

import { count, moment, span } from "../lib/format.js";
import { link, linkTo, ROOT, STORES } from "../lib/router.js";
import { STATUS } from "../lib/status.js";
import { html, useEffect } from "../lib/ui.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/ui.js").View} View */

/** @param {string} tone @param {View} text */
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

/** @param {{status: import("../lib/types.js").Status}} row */
export const statusBadge = ({ status }) => badge(STATUS[status].tone, STATUS[status].label);

export const nothing = () => html`<span class="faint">–</span>`;

/** A zero is faint, so that the other numbers stand out. @param {number} n */
export const number = (n, format = count) => (n ? format(n) : html`<span class="faint">0</span>`);

/** @param {number | null} ms */
export const age = (ms) => (ms === null ? nothing() : span(ms < 1000 ? 0 : ms / 1000));

/** How long ago, or how long to go. @param {number | null | undefined} ms */
export function when(ms) {
  if (!ms) return nothing();
  const ago = (Date.now() - ms) / 1000;
  const words = Math.abs(ago) < 1 ? "now" : ago > 0 ? `${span(ago)} ago` : `in ${span(-ago)}`;
  return html`<time title=${moment(ms)}>${words}</time>`;
}

/** @param {string} namespace */
export const vhost = (namespace) =>
  ![ROOT, STORES].includes(namespace) && html` ${badge("violet", namespace)}`;

/** @param {import("../lib/types.js").Queue} queue */
export const nameOf = ({ topic, channel }) => (channel ? `${topic} / ${channel}` : topic);

/** @param {import("../lib/types.js").Queue} queue @param {string} [text] */
export const queueLink = (queue, text) =>
  html`<a href=${linkTo(queue)}>${text ?? nameOf(queue)}</a>${!text && vhost(queue.namespace)}`;

/** @param {string} address */
export const nodeLink = (address) =>
  html`<a href=${link(["nodes", address], { node: "" })}>${address}</a>`;

/**
 * @param {string} label
 * @param {() => unknown} onClick
 * @param {string} [look] classes
 * @param {import("./icons.js").IconName} [symbol]
 */
export const button = (label, onClick, look, symbol) =>
  html`<button type="button" class=${look} onClick=${onClick}>${symbol && icon(symbol)}${label}</button>`;

/** @param {{title: string, crumbs?: [string, string][], badges?: View, about?: string, children?: View}} props */
export function Heading({ title, crumbs = [], badges, about, children }) {
  const full = [title, ...crumbs.slice(1).map(([text]) => text), "Weir"].join(" · ");
  useEffect(() => void (document.title = full), [full]);
  return html`<header class="heading">
    <div>
      <div class="crumbs">${crumbs.map(([text, href]) => html`<a href=${href}>${text}</a>`)}</div>
      <div class="row"><h1>${title}</h1>${badges}</div>
      ${about && html`<p class="dim">${about}</p>`}
    </div>
    <div class="row">${children}</div>
  </header>`;
}

/** @param {{title: string, tools?: View, children?: View}} props */
export const Card = ({ title, tools, children }) =>
  html`<section class="card" aria-label=${title}>
    <header><h2>${title}</h2>${tools}</header>
    ${children}
  </section>`;

/** @param {"good" | "neutral" | "warn" | "bad"} tone @param {View} words @param {View} [actions] */
export const notice = (tone, words, actions) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
    <div class="words">${icon(tone)}<p>${words}</p></div>
    ${[actions].flat().some(Boolean) && html`<div class="row">${actions}</div>`}
  </div>`;

/** @param {string} title @param {View} [advice] @param {string} [command] */
export const empty = (title, advice, command) =>
  html`<div class="empty"><strong>${title}</strong>${advice && html`<p>${advice}</p>`}${command && html`<pre>${command}</pre>`}</div>`;

/** What stands in for data that has not come. @param {import("../lib/api.js").Live<unknown>} live */
export function pending({ error }) {
  if (!error) return html`<p class="loading">Loading…</p>`;
  const titles = { 403: "You may not see this", 404: "Not found" };
  return empty(
    titles[/** @type {403} */ (error.status)] ?? "This could not be loaded",
    error.message,
  );
}

/**
 * A whole page of that.
 * @param {string} title
 * @param {[string, string][]} crumbs
 * @param {import("../lib/api.js").Live<unknown>} live
 * @param {string} [missing] what to say if data has come, but not what was looked for
 */
export function pendingPage(title, crumbs, live, missing) {
  const content = live.data ? empty("Not found", missing) : pending(live);
  return html`<${Heading} title=${title} crumbs=${crumbs} /><div class=${(live.data || live.error) && "card"}>${content}</div>`;
}

/** @param {([label: string, value: View, unit?: string, tone?: string | false] | false)[]} all */
export const tiles = (all) =>
  html`<dl class="card tiles">
    ${all.filter((tile) => !!tile).map(([label, value, unit, tone]) => html`<div class=${tone}><dt>${label}</dt><dd>${value}<small>${unit}</small></dd></div>`)}
  </dl>`;

/** Those without a value are left out. @param {[string, View][]} all */
export const facts = (all) =>
  html`<dl class="facts">
    ${all.filter(([, value]) => value || value === 0).map(([label, value]) => html`<dt>${label}</dt><dd>${value}</dd>`)}
  </dl>`;

/** Headers or arguments, as facts. @param {Record<string, unknown> | null | undefined} table @returns {[string, View][]} */
export const entries = (table) =>
  Object.entries(table ?? {}).map(([key, value]) => [
    key,
    html`<code>${typeof value === "string" ? value : JSON.stringify(value)}</code>`,
  ]);

/** @param {{label: string, value: string, options: [string, View][], onChange: (value: string) => void}} props */
export const Choice = ({ label, value, options, onChange }) =>
  html`<div class="choice" role="group" aria-label=${label}>
    ${options.map(([key, text]) => html`<button type="button" aria-pressed=${key === value} onClick=${() => onChange(key)}>${text}</button>`)}
  </div>`;
