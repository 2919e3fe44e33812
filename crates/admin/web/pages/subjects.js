// KubeMQ's events, commands and queries, which are passed on and never stored.

import { useLive } from "../lib/api.js";
import { bytes, count } from "../lib/format.js";
import { link } from "../lib/router.js";
import { html } from "../lib/ui.js";
import {
  badge,
  empty,
  Heading,
  notice,
  number,
  pendingPage,
  tiles,
  when,
} from "../parts/basics.js";
import { List } from "../parts/table.js";

/** @typedef {import("../lib/types.js").Subject} Subject */

/** @type {import("../parts/table.js").Column<Subject>[]} */
const COLUMNS = [
  {
    title: "Subject",
    sort: "name",
    look: "name",
    cell: ({ name, kind }) => html`<a href=${link(["subjects", name], { kind })}>${name}</a>`,
  },
  { title: "Kind", sort: "kind", cell: ({ kind }) => badge("neutral", kind) },
  {
    title: "Subscribers",
    sort: "-subscribers",
    look: "number",
    cell: (one) => number(one.subscribers),
  },
  {
    title: "Sent",
    sort: "-message_count",
    look: "number wide",
    cell: (one) => number(one.message_count),
  },
  {
    title: "Delivered",
    sort: "-delivered_count",
    look: "number wide",
    cell: (one) => number(one.delivered_count),
  },
  {
    title: "Dropped",
    sort: "-dropped_count",
    look: "number wide",
    cell: (one) => (one.dropped_count ? badge("warn", count(one.dropped_count)) : number(0)),
  },
  {
    title: "Last active",
    sort: "-last_active_at",
    look: "number wide",
    cell: (one) => when(one.last_active_at),
  },
];

export const Subjects = () => html`
  <${Heading} title="Subjects" about="KubeMQ's events, commands and queries: passed to whoever is listening, and never stored." />
  <${List} path="subjects" noun="subjects" sort="name" columns=${COLUMNS}
    whenEmpty=${empty("No subjects", "One appears when a KubeMQ client sends or subscribes to it.", "weir listen clicks")} />`;

/** @param {{name: string, kind?: string}} props */
export function SubjectPage({ name, kind = "events" }) {
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").List<Subject>>} */
  const live = useLive("subjects", { q: name, limit: 0 });
  const subject = live.data?.items.find((other) => other.name === name && other.kind === kind);
  /** @type {[string, string][]} */
  const crumbs = [["Subjects", link(["subjects"])]];
  if (!subject)
    return pendingPage(
      name,
      crumbs,
      live,
      `Nobody has lately sent or subscribed to ${kind} named “${name}”.`,
    );
  return html`
    <${Heading} title=${name} crumbs=${crumbs} badges=${badge("neutral", kind)}>
      <a class="button" href=${link(["clients"], { protocol: "kubemq", topic: name })}>Its subscribers</a>
    <//>
    ${subject.dropped_count > 0 && notice("warn", "A subscriber has been too slow, and has missed messages. A store or a queue would keep them.")}
    ${tiles([
      ["Subscribers", count(subject.subscribers)],
      ["Sent", count(subject.message_count)],
      ["Volume", bytes(subject.message_bytes)],
      ["Delivered", count(subject.delivered_count)],
      ["Dropped", count(subject.dropped_count)],
      ["Last active", when(subject.last_active_at)],
    ])}`;
}
