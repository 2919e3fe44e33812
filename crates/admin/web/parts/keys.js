// Keyboard shortcuts, and the dialog that lists them.

import { go, link } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { close, Modal, overlay } from "./dialog.js";
import { Palette } from "./palette.js";

/** @typedef {{title: string, path: string, key: string}} Section */

/** @param {Section[]} sections */
export function showPalette(sections) {
  const pages = sections.map(({ title, path }) => ({
    text: title,
    kind: "page",
    href: link([path]),
  }));
  overlay.set(html`<${Palette} pages=${pages} />`);
}

/** @param {Section[]} sections */
export function showKeys(sections) {
  const keys = [
    ["Ctrl K", "Go to anything by name"],
    ["/", "Search the list on this page"],
    ["j k", "Next and previous row or message; Enter opens it"],
    ...sections.map(({ title, key }) => [`g ${key}`, title]),
    ["?", "This list"],
  ];
  overlay.set(html`<${Modal} label="Keyboard" look="help"><div class="stack sheet">
    <h2>Keyboard</h2>
    <dl class="keys">${keys.map(([key, does]) => html`<dt class="row">${key.split(" ").map((k) => html`<kbd>${k}</kbd>`)}</dt><dd>${does}</dd>`)}</dl>
    <footer class="row"><button onClick=${close}>Close</button></footer>
  </div><//>`);
}

/** @param {number} step */
function moveFocus(step) {
  const rows = [
    ...document.querySelectorAll("main :is(tbody tr:has(a, button), .problems li, summary)"),
  ];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  const row = rows[Math.min(rows.length - 1, Math.max(0, at + step))];
  const target = row?.matches("summary") ? row : row?.querySelector("a, button");
  if (target instanceof HTMLElement) target.focus();
}

/** Listens until the function that it returns is called. @param {Section[]} sections */
export function listenForKeys(sections) {
  let previous = "";

  /** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
  function meaning({ key, target, ctrlKey, metaKey, altKey }) {
    const afterG = previous === "g";
    previous = "";
    if (overlay.value) return;
    if (ctrlKey || metaKey || altKey)
      return key === "k" && !altKey ? () => showPalette(sections) : undefined;
    if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
      return key === "ArrowDown" && target.matches("[type=search]")
        ? () => moveFocus(1)
        : undefined;
    }
    const section = afterG && sections.find((other) => other.key === key);
    if (section) return () => go(link([section.path]));
    previous = key;
    const search = /** @type {HTMLElement | null} */ (document.querySelector("main [type=search]"));
    return {
      "/": () => (search ? search.focus() : showPalette(sections)),
      "?": () => showKeys(sections),
      j: () => moveFocus(1),
      k: () => moveFocus(-1),
    }[key];
  }

  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    const action = meaning(event);
    if (action) event.preventDefault();
    action?.();
  }
  addEventListener("keydown", onKeyDown);
  return () => removeEventListener("keydown", onKeyDown);
}
