// Every change goes through here: asked for in a dialog or done at once, and then reported.

import { get, refresh } from "../lib/api.js";
import { html, Shared, useId, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { notice } from "./basics.js";

/** @typedef {import("../lib/ui.js").View} View */

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [type] an input's, or `textarea`
 * @property {[string, string][]} [options] makes it a list to choose from
 * @property {string | number | boolean | null} [value]
 * @property {string} [hint]
 * @property {string} [placeholder]
 * @property {string} [autocomplete]
 * @property {boolean} [required]
 * @property {boolean} [half]
 */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {View} [text]
 * @property {(Field | false)[]} [fields]
 * @property {string} verb on the button
 * @property {boolean} [danger]
 * @property {(values: Record<string, string>) => Promise<Outcome>} run
 */

/** @typedef {string | {done: string, warning?: string | null, next?: () => void}} Outcome */

/** The open dialog. */
export const overlay = new Shared(/** @type {View} */ (null));
export const close = () => overlay.set(null);

const toasts = new Shared(/** @type {View[]} */ ([]));

/** @param {"good" | "warn" | "bad"} tone @param {string} text */
function toast(tone, text) {
  const shown = notice(tone, text);
  toasts.set([...toasts.value.slice(-2), shown]);
  setTimeout(
    () => toasts.set(toasts.value.filter((other) => other !== shown)),
    tone === "good" ? 4000 : 12000,
  );
}

/** @param {unknown} error */
const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Outcome} outcome */
async function finish(outcome) {
  const { done, warning, next } =
    typeof outcome === "string" ? { done: outcome, warning: "", next: undefined } : outcome;
  // The server would otherwise show the old figures until its next sample.
  await get("watch/summary", { fresh: true }).catch(() => {});
  close();
  next?.();
  refresh();
  if (done) toast(warning ? "warn" : "good", warning ? `${done} ${warning}` : done);
}

/** Makes a change that needs no asking. @param {() => Promise<Outcome>} run */
export const act = (run) => run().then(finish, (error) => toast("bad", reason(error)));

/** @param {Question} question */
export const ask = (question) =>
  overlay.set(html`<${Modal} label=${question.title}><${Form} ...${question} /><//>`);

export const Overlays = () =>
  html`${overlay.use()}<div class="toasts" aria-live="polite">${toasts.use()}</div>`;

/** @param {{label: string, look?: string, children: View}} props */
export function Modal({ label, look, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing it, unlike removing it, gives the focus back.
    return () => element?.close();
  }, []);
  const dismiss = (/** @type {Event} */ event) => event.target === dialog.current && close();
  return html`<dialog ref=${dialog} class=${look} aria-label=${label} onCancel=${dismiss} onMouseDown=${look && dismiss}>${children}</dialog>`;
}

/** @param {Field} field */
export function Input({ label, type = "text", options, value, hint, half, ...rest }) {
  const id = useId();
  const common = {
    id,
    autocomplete: "off",
    spellcheck: false,
    autocapitalize: "off",
    "aria-describedby": hint && `${id}-hint`,
    ...rest,
  };
  function control() {
    if (options)
      return html`<select ...${common}>${options.map(([key, text]) => html`<option value=${key} selected=${key === value}>${text}</option>`)}</select>`;
    if (type === "textarea")
      return html`<textarea ...${common} rows="5" defaultValue=${value ?? ""} />`;
    if (type === "checkbox")
      return html`<input ...${common} type="checkbox" defaultChecked=${value} />`;
    return html`<input ...${common} type=${type} defaultValue=${value ?? ""} />`;
  }
  return html`<div class="field ${half ? "half" : ""} ${type === "checkbox" ? "check" : ""}">
    <label for=${id}>${label}</label>${control()}${hint && html`<small id="${id}-hint">${hint}</small>`}
  </div>`;
}

/**
 * A hook for a form's `onSubmit`. What was typed stays when `run` fails.
 * @param {(values: Record<string, string>) => Promise<unknown>} run
 */
export function useSubmit(run) {
  const [{ busy, failure }, setState] = useState({ busy: false, failure: "" });
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  async function onSubmit(event) {
    event.preventDefault();
    if (busy) return;
    setState({ busy: true, failure: "" });
    const values = Object.fromEntries(
      Array.from(new FormData(event.target), ([key, value]) => [key, String(value)]),
    );
    setState({ busy: false, failure: await run(values).then(() => "", reason) });
  }
  return { onSubmit, busy, failure: failure && notice("bad", failure) };
}

/** @param {Question} question */
function Form({ title, text, fields = [], verb, danger, run }) {
  const { onSubmit, busy, failure } = useSubmit(async (values) => finish(await run(values)));
  const shown = fields.filter((field) => !!field);
  return html`<form class="stack" onSubmit=${onSubmit}>
    <h2>${title}</h2>
    ${text && html`<p class="dim">${text}</p>`}
    ${shown.length > 0 && html`<div class="fields">${shown.map((field) => html`<${Input} ...${field} />`)}</div>`}
    ${failure}
    <footer class="row">
      <button type="button" onClick=${close}>Cancel</button>
      <button class="primary ${danger ? "bad" : ""}" aria-busy=${busy}>${busy ? "Working…" : verb}</button>
    </footer>
  </form>`;
}
