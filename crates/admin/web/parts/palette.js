// Finds anything by name, from anywhere.

import { useLive } from "../lib/api.js";
import { go, link, linkTo } from "../lib/router.js";
import { summary } from "../lib/summary.js";
import { html, useEffect, useState } from "../lib/ui.js";
import { nameOf } from "./basics.js";
import { close, Modal } from "./dialog.js";

/** @typedef {{text: string, kind: string, href: string}} Found */

/** @param {{pages: Found[]}} props */
export function Palette({ pages }) {
  const [q, setQ] = useState("");
  const [chosen, setChosen] = useState(0);
  /** @param {string | false} path @returns {any[]} */
  const useMatches = (path) =>
    useLive(q !== "" && path, { q, limit: 6 }, { every: Infinity }).data?.items ?? [];
  const queues = [...useMatches("watch/topics"), ...useMatches("watch/channels")];
  const exchanges = useMatches(!summary.value.cluster && "exchanges");
  /** @type {Found[]} */
  const all = [
    ...queues.map((row) => ({
      text: nameOf(row),
      kind: row.kind.replace("_", " "),
      href: linkTo(row),
    })),
    ...exchanges.map(({ name, namespace }) => ({
      text: name,
      kind: "exchange",
      href: link(["exchanges", name], { namespace }),
    })),
    ...pages,
  ];
  // The answers to what was typed before may still be here.
  const found = all.filter(({ text }) => text.toLowerCase().includes(q.toLowerCase()));
  useEffect(
    () => document.getElementById(`found-${chosen}`)?.scrollIntoView({ block: "nearest" }),
    [chosen],
  );

  /** @param {Found | undefined} item */
  function open(item) {
    if (!item) return;
    close();
    go(item.href);
  }

  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: found.length - 1 }[event.key];
    if (step !== undefined) setChosen((chosen + step) % (found.length || 1));
    else if (event.key === "Enter") open(found[chosen]);
    else return;
    event.preventDefault();
  }

  /** @param {{target: HTMLInputElement}} event */
  function onInput({ target }) {
    setQ(target.value);
    setChosen(0);
  }

  return html`<${Modal} label="Go to" look="palette">
    <input role="combobox" aria-expanded="true" aria-controls="found" aria-activedescendant="found-${chosen}" aria-label="Go to"
      placeholder="Go to a topic, channel, exchange or page" spellcheck=${false} onInput=${onInput} onKeyDown=${onKeyDown} />
    <ul id="found" role="listbox">
      ${found.map(
        (item, index) => html`
        <li id="found-${index}" role="option" aria-selected=${index === chosen} onClick=${() => open(item)}>
          <span>${item.text}</span><span class="dim">${item.kind}</span>
        </li>`,
      )}
      ${!found.length && html`<li class="dim">Nothing has such a name.</li>`}
    </ul>
  <//>`;
}
