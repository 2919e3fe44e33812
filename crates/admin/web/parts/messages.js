// Browses messages without consuming them. Unless it is empty, the list stands still to be read.

import { names, redrive } from "../actions/queues.js";
import { change, refresh, useLive } from "../lib/api.js";
import { count, moment, plural } from "../lib/format.js";
import { amend, link, place } from "../lib/router.js";
import { evidence } from "../lib/status.js";
import { summary } from "../lib/summary.js";
import { html, useEffect, useMemo, useRef, useState } from "../lib/ui.js";
import {
  badge,
  button,
  Card,
  Choice,
  empty,
  entries,
  facts,
  nameOf,
  pending,
  queueLink,
  when,
} from "./basics.js";
import { Body, preview } from "./body.js";
import { ask } from "./dialog.js";

/** @typedef {import("../lib/types.js").Row} Row */
/** @typedef {import("../lib/types.js").Message} Message */

const PAGE = 10;

/** @type {Record<string, {tab: string, tone: string, none: string, count?: (row: Row) => number}>} */
const STATES = {
  all: { tab: "All", tone: "neutral", none: "Every message has been finished" },
  retried: { tab: "Retried", tone: "bad", none: "No message has come back from a consumer" },
  ready: {
    tab: "Waiting",
    tone: "neutral",
    none: "No message is waiting",
    count: (row) => row.depth,
  },
  in_flight: {
    tab: "In flight",
    tone: "accent",
    none: "No message is with a consumer",
    count: (row) => row.in_flight,
  },
  delayed: {
    tab: "Delayed",
    tone: "violet",
    none: "No message is delayed",
    count: (row) => row.delayed,
  },
  dead: { tab: "Dead", tone: "warn", none: "There are no dead letters", count: (row) => row.dead },
};

/** @type {Record<string, string>} */
const DEATHS = {
  attempts: "Too many attempts",
  rejected: "Rejected",
  expired: "Expired",
  overflow: "The queue was full",
};

/** @param {Message} message */
const bodyOf = ({ body, body_base64 }) =>
  body_base64
    ? Uint8Array.from(atob(body_base64), (char) => char.charCodeAt(0))
    : new TextEncoder().encode(body ?? "");

/** One that has been redriven is back where it died. @param {Message} message */
const isDead = ({ death, topic }) => !!death && death.topic !== topic;

/** @param {Row} row @param {Message} message @param {string | undefined} node */
function actions(row, message, node) {
  const which = {
    namespace: row.namespace,
    from: message.topic,
    offsets: String(message.offset),
    node,
  };
  const back =
    isDead(message) &&
    button(
      "Redrive this one",
      () => redrive(which, `Redrive message ${message.offset}?`),
      "small",
      "back",
    );
  if (!row.channel || message.topic !== row.topic) return back;
  /** @param {string} path @param {string} verb @param {string} text @param {string} done */
  const settle = (path, verb, text, done) => () =>
    ask({
      title: `${verb} message ${message.offset}?`,
      text,
      verb,
      danger: path === "discard",
      async run() {
        const reply = await change("POST", path, {
          ...names(row),
          offsets: String(message.offset),
          node,
        });
        return reply.discarded || reply.buried ? done : "It had already gone.";
      },
    });
  return html`
    ${back || button("Dead-letter", settle("bury", "Dead-letter", "It moves to this channel's dead-letter topic now, and can be redriven later.", "Moved to the dead letters."), "small")}
    ${button("Discard", settle("discard", "Discard", `No consumer of ${nameOf(row)} will get it again. This cannot be undone.`, "Discarded."), "small bad")}`;
}

/** @param {{row: Row, message: Message, node?: string, first: boolean}} props */
function Item({ row, message, node, first }) {
  const [open, setOpen] = useState(first);
  const data = useMemo(() => bodyOf(message), [message]);
  const { death, attempts } = message;
  const state = isDead(message) ? STATES.dead : STATES[message.state];
  return html`<details class="message" open=${open} onToggle=${(/** @type {{target: HTMLDetailsElement}} */ event) => setOpen(event.target.open)}>
    <summary>
      <span class="dim">#${message.offset}</span>
      <code>${preview(data) || html`<span class="faint">Empty</span>`}</code>
      <span class="row">${attempts > 1 && badge("bad", plural(attempts, "attempt"))}${state && badge(state.tone, state.tab)}</span>
      ${when(message.published_at)}
    </summary>
    ${
      open &&
      html`<div class="opened">
      <${Body} data=${data} size=${message.size} name="${message.topic}-${message.offset}" />
      <div class="stack">
        ${facts([
          ["Id", html`<code>${message.id}</code>`],
          ["Published", moment(message.published_at)],
          ["Due", message.due_at ? when(message.due_at) : ""],
          ["Expires", message.expires_at ? when(message.expires_at) : ""],
          [
            "Held by",
            message.client &&
              html`<a href=${link(["clients", message.client], node ? { node } : {})}>Client ${message.client}</a>`,
          ],
          [
            "Died in",
            death &&
              queueLink({ namespace: row.namespace, topic: death.topic, channel: death.channel }),
          ],
          ["Cause", death && (DEATHS[death.reason] ?? death.reason)],
          ["Attempts", death?.attempts],
          [
            "Kept in",
            message.topic !== row.topic &&
              queueLink({ namespace: row.namespace, topic: message.topic }),
          ],
          ...entries(message.properties),
          ...entries(message.headers),
        ])}
        ${row.may.admin && html`<div class="row">${actions(row, message, node)}</div>`}
      </div>
    </div>`
    }
  </details>`;
}

/** @param {{row: Row, state: string, from: string, node?: string, end?: number}} props */
function Page({ row, state, from, node, end }) {
  const [isEmpty, setEmpty] = useState(false);
  /** @type {import("../lib/api.js").Live<{next: string | null, items: Message[]}>} */
  const live = useLive(
    "messages",
    { ...names(row), state, from, node, limit: PAGE },
    { every: isEmpty ? undefined : Infinity },
  );
  useEffect(() => setEmpty(live.data?.items.length === 0), [live.data]);
  if (!live.data) return pending(live);
  const { next } = live.data;
  // One that is out for the first time has not been retried.
  const items = live.data.items.filter(
    (one) => state !== "retried" || one.attempts > 1 || one.state !== "in_flight",
  );
  const none = row.channel
    ? empty(STATES[state].none)
    : empty(
        "No messages are kept",
        "A topic itself keeps messages while it is paused or has no channel, and for as long as its retention says.",
      );
  return html`
    ${
      items.length
        ? items.map(
            (message, index) => html`
      <${Item} key="${message.topic}/${message.offset}" row=${row} message=${message} node=${node} first=${!index && (["retried", "dead"].includes(state) || row.status === "stuck")} />`,
          )
        : none
    }
    ${
      (from || next) &&
      html`<footer class="row spread">
      <span>Looking takes nothing from the queue.</span>
      <div class="row">
        <button class="small" disabled=${!from} onClick=${() => amend({ from: "" })}>Oldest</button>
        <button class="small" disabled=${!next} onClick=${() => amend({ from: next })}>Next</button>
        ${end !== undefined && button("Newest", () => amend({ from: Math.max(0, end - PAGE) }), "small")}
      </div>
    </footer>`
    }`;
}

/** @param {{row: Row, end?: number}} props `end` is the offset after the last that a topic keeps. */
export function Messages({ row, end }) {
  const { query } = place.use();
  // It follows a poison message to the dead letters, and stays there.
  const usual = useRef("all");
  usual.current = evidence(row) || usual.current;
  const state = row.channel
    ? Object.hasOwn(STATES, query.state)
      ? query.state
      : usual.current
    : "kept";

  // In a cluster, messages are read from one node at a time: at first the one with the oldest.
  const nodes = summary.value.cluster ? (row.nodes ?? []).filter(({ weir }) => weir) : undefined;
  const [worst] = useState(
    nodes?.toSorted((a, b) => (b.oldest_age_ms ?? 0) - (a.oldest_age_ms ?? 0) || b.dead - a.dead)[0]
      ?.node,
  );
  const node = nodes ? (query.on ?? worst ?? nodes[0]?.node) : query.node;
  if (nodes && !node) {
    return html`<${Card} title="Messages">${empty("These messages cannot be browsed", "nsqd shows no messages. A Weir node does, if its admin port is open.")}<//>`;
  }

  const tabs = Object.entries(STATES).map(([key, { tab, count: of }]) => [
    key,
    html`${tab}${!!of?.(row) && html`<small>${count(of(row))}</small>`}`,
  ]);
  const tools = html`
    ${
      nodes &&
      row.nodes?.length !== 1 &&
      html`
      <select aria-label="Node" value=${node} onChange=${(/** @type {{target: HTMLSelectElement}} */ event) => amend({ on: event.target.value, from: "" })}>
        ${nodes.map((other) => html`<option>${other.node}</option>`)}
      </select>`
    }
    ${row.channel && html`<${Choice} label="State" value=${state} options=${tabs} onChange=${(/** @type {string} */ to) => amend({ state: to, from: "" })} />`}
    ${button("Refresh", refresh, "small")}`;
  return html`<${Card} title="Messages" tools=${tools}>
    <${Page} key="${node} ${state}" row=${row} state=${state} from=${query.from} node=${node} end=${end} />
  <//>`;
}
