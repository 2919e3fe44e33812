// Tables. The server searches, sorts and pages a long one, so its length costs the browser nothing.

import { useLive } from "../lib/api.js";
import { exact } from "../lib/format.js";
import { amend, place } from "../lib/router.js";
import { html, useEffect, useState } from "../lib/ui.js";
import { empty, pending } from "./basics.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/ui.js").View} View */

/**
 * `look` is classes: `name`, `prose` or `number`, and `wide` or `extra` to hide it on a narrow screen.
 * @template T
 * @typedef {{title: string, cell: (row: T) => View, sort?: string, look?: string} | false} Column
 */

/**
 * @template T
 * @param {object} props
 * @param {Column<T>[]} props.columns `sort` is the order that a first click asks for
 * @param {T[]} props.rows
 * @param {(row: T) => unknown} [props.identify] keeps the focus on a row that moves
 * @param {string} [props.sort]
 * @param {(sort: string) => void} [props.onSort]
 */
export function Table({ columns, rows, identify, sort = "", onSort }) {
  const shown = columns.filter((column) => !!column);
  const headings = shown.map(({ title, look, sort: first }) => {
    if (!first || !onSort)
      return html`<th scope="col" class=${look}>${title || html`<span class="unseen">Actions</span>`}</th>`;
    const field = first.replace("-", "");
    const order = sort === field ? "ascending" : sort === `-${field}` ? "descending" : undefined;
    const next = order ? (order === "ascending" ? `-${field}` : field) : first;
    return html`<th scope="col" class=${look} aria-sort=${order}><button onClick=${() => onSort(next)}>${title}</button></th>`;
  });
  return html`<div class="scroll"><table>
    <thead><tr>${headings}</tr></thead>
    <tbody>
      ${rows.map((row, index) => html`<tr key=${identify?.(row) ?? index}>${shown.map(({ cell, look }) => html`<td class=${look}>${cell(row)}</td>`)}</tr>`)}
    </tbody>
  </table></div>`;
}

/** @param {{label: string, value: string, onSearch: (text: string) => void}} props */
function Search({ label, value, onSearch }) {
  const [text, setText] = useState(value);
  useEffect(() => setText(value), [value]);
  useEffect(() => {
    const timer = setTimeout(() => text !== value && onSearch(text), 120);
    return () => clearTimeout(timer);
  }, [text]);
  return html`<label class="search">
    ${icon("search")}
    <input type="search" aria-label=${label} placeholder=${label} value=${text} spellcheck=${false}
      onInput=${(/** @type {{target: HTMLInputElement}} */ event) => setText(event.target.value)} />
  </label>`;
}

/**
 * One of the API's lists.
 * @template T
 * @param {object} props
 * @param {string} props.path
 * @param {import("../lib/router.js").Query} [props.query]
 * @param {string} props.noun in the plural
 * @param {string} [props.title] makes it one part of a page, with shorter pages and keys of its own in the address
 * @param {Column<T>[]} props.columns
 * @param {(row: T) => unknown} [props.identify]
 * @param {string} [props.sort]
 * @param {View} [props.tools]
 * @param {View} props.whenEmpty
 */
export function List({
  path,
  query,
  noun,
  title,
  columns,
  identify,
  sort: usual,
  tools,
  whenEmpty,
}) {
  const [prefix, limit] = title ? [`${noun}-`, 10] : ["", 50];
  const given = place.use().query;
  const [q, sort] = [given[`${prefix}q`] ?? "", given[`${prefix}sort`] ?? usual];
  const page = Math.max(0, Number.parseInt(given[`${prefix}page`]) - 1 || 0);
  const turnTo = (/** @type {number} */ to) => amend({ [`${prefix}page`]: to > 0 && to + 1 });
  const set = (/** @type {string} */ key) => (/** @type {string} */ value) =>
    amend({ [prefix + key]: value, [`${prefix}page`]: "" });

  /** @type {import("../lib/api.js").Live<import("../lib/types.js").List<T>>} */
  const live = useLive(path, { ...query, q, sort, limit, offset: page * limit });
  const { total = 0, items = [] } = live.data ?? {};
  const last = Math.max(0, Math.ceil(total / limit) - 1);
  useEffect(() => void (live.data && page > last && turnTo(last)), [live.data]);

  function content() {
    if (!live.data || live.error?.status === 400) return pending(live);
    if (!total) return q ? empty(`No ${noun} match “${q}”`) : whenEmpty;
    return html`<${Table} columns=${columns} rows=${items} identify=${identify} sort=${sort} onSort=${set("sort")} />`;
  }

  return html`<section class="card" aria-label=${title ?? noun}>
    <header>
      ${title && html`<h2>${title} <span class="faint">${total > 0 && exact(total)}</span></h2>`}
      ${(!title || q || total > limit) && html`<${Search} label="Search ${noun}" value=${q} onSearch=${set("q")} />`}
      ${tools}
    </header>
    ${content()}
    ${
      total > limit &&
      html`<footer class="row spread">
      <span>${exact(page * limit + 1)}–${exact(Math.min(total, (page + 1) * limit))} of ${exact(total)}</span>
      <div class="row">
        <button class="small" disabled=${!page} onClick=${() => turnTo(page - 1)}>Previous</button>
        <button class="small" disabled=${page >= last} onClick=${() => turnTo(page + 1)}>Next</button>
      </div>
    </footer>`
    }
  </section>`;
}
