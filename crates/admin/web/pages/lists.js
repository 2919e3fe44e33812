// The lists of topics, channels and stores.

import { createStore, createTopic } from "../actions/queues.js";
import { amend, place } from "../lib/router.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import { badge, button, Choice, empty, Heading, number, queueLink } from "../parts/basics.js";
import { CHANNEL, FIGURE, identify, ROW } from "../parts/columns.js";
import { List } from "../parts/table.js";

/** @typedef {import("../lib/types.js").Row} Row */
/** @typedef {import("../parts/table.js").Column<Row>[]} Columns */

/** @param {Row} row */
export const kindBadge = ({ kind }) =>
  ({ stream: badge("violet", "stream"), dead_letters: badge("warn", "dead letters") })[
    String(kind)
  ];

/** @param {{path: string, noun: string, kind?: string, sort: string, columns: Columns, whenEmpty: unknown}} props */
function Queues({ kind, whenEmpty, ...rest }) {
  const problems = place.use().query.show === "problems";
  const tools = html`<${Choice} label="Show" value=${problems ? "problems" : ""} options=${[
    ["", "All"],
    ["problems", "Needing attention"],
  ]}
    onChange=${(/** @type {string} */ show) => amend({ show, page: "" })} />`;
  return html`<${List} ...${rest} query=${{ kind, problems }} identify=${identify} tools=${tools}
    whenEmpty=${problems ? empty("Nothing needs attention") : whenEmpty} />`;
}

/** @type {Columns} */
const TOPICS = [
  {
    title: "Topic",
    sort: "topic",
    look: "name",
    cell: (row) => html`${queueLink(row)} ${kindBadge(row)}`,
  },
  ROW.status,
  ROW.trend,
  FIGURE.depth,
  FIGURE.oldest,
  FIGURE.in,
  FIGURE.out,
  {
    title: "Channels",
    sort: "-channels",
    look: "number extra",
    cell: (row) => number(row.channels),
  },
  FIGURE.consumers,
];

export const Topics = () => html`
  <${Heading} title="Topics" about="Each of a topic's channels gets every message. A KubeMQ or AMQP queue is a topic with the channel “default”.">
    ${summary.value.may.create && button("New topic", createTopic, "primary", "add")}
  <//>
  <${Queues} path="watch/topics" kind="topic" noun="topics" sort="topic" columns=${TOPICS}
    whenEmpty=${empty("No topics yet", "A topic appears when a client first publishes or subscribes to it.")} />`;

export const Channels = () => html`
  <${Heading} title="Channels" about="Where messages wait. A channel's consumers share its messages." />
  <${Queues} path="watch/channels" noun="channels" sort="-severity"
    columns=${[{ title: "Channel", sort: "topic", look: "name", cell: queueLink }, ...CHANNEL]}
    whenEmpty=${empty("No channels yet", "A channel appears when a consumer first subscribes to it.", "weir tail demo --channel mine")} />`;

/** @type {Columns} */
const STORES = [
  { title: "Store", sort: "topic", look: "name", cell: queueLink },
  ROW.status,
  { title: "Kept", sort: "-kept", look: "number", cell: (row) => number(row.kept) },
  FIGURE.in,
  {
    title: "Since start",
    sort: "-message_count",
    look: "number wide",
    cell: (row) => number(row.message_count),
  },
];

export const Stores = () => html`
  <${Heading} title="Stores" about="KubeMQ's events stores: logs that subscribers replay from any point.">
    ${summary.value.may.create && button("New store", createStore, "primary", "add")}
  <//>
  <${List} path="watch/topics" query=${{ kind: "store" }} noun="stores" sort="topic" columns=${STORES} identify=${identify}
    whenEmpty=${empty("No stores yet", "A store appears when a KubeMQ client first sends it an event.")} />`;
