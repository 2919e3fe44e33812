// The connections of every protocol.

import { change, useLive } from "../lib/api.js";
import { count, moment, plural } from "../lib/format.js";
import { amend, go, link, place } from "../lib/router.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import {
  badge,
  button,
  Card,
  Choice,
  empty,
  facts,
  Heading,
  nodeLink,
  nothing,
  number,
  pendingPage,
  queueLink,
  tiles,
  when,
} from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { List, Table } from "../parts/table.js";

/** @typedef {import("../lib/types.js").Client} Client */
/** @typedef {Client["subscriptions"][number]} Subscription */

/** @type {Record<string, string>} */
const PROTOCOLS = { nsq: "NSQ", kubemq: "KubeMQ", amqp: "AMQP" };

/** @param {Client} client */
const title = (client) => client.name || client.address;

/** @param {Client} client */
const protocol = (client) =>
  html`${badge("neutral", PROTOCOLS[client.protocol] ?? client.protocol)} ${client.tls && badge("good", "TLS")}`;

/** @param {Subscription} subscription */
function source({ kind, ...queue }) {
  if (!["events", "commands", "queries"].includes(kind)) return queueLink(queue);
  return html`<a href=${link(["subjects", queue.topic], { kind })}>${queue.topic}</a>`;
}

/** @param {Client} client @param {() => void} [next] */
const disconnect = (client, next) =>
  ask({
    title: `Disconnect ${title(client)}?`,
    text: `${client.in_flight ? `The ${plural(client.in_flight, "message")} that it holds will be delivered again. ` : ""}Most clients reconnect by themselves.`,
    verb: "Disconnect",
    danger: true,
    async run() {
      await change("DELETE", "client", { id: client.id });
      return { done: `Disconnected ${title(client)}.`, next };
    },
  });

/** @param {Client} client */
const identify = (client) => client.id;

const mayDisconnect = () => summary.value.may.node && !summary.value.cluster;

/** @param {import("../parts/table.js").Column<Client>} reading @returns {import("../parts/table.js").Column<Client>[]} */
const columns = (reading) => [
  {
    title: "Client",
    sort: "name",
    look: "name",
    cell: (client) => html`<a href=${link(["clients", client.id])}>${title(client)}</a>`,
  },
  { title: "Protocol", sort: "protocol", cell: protocol },
  { title: "Address", sort: "address", look: "wide", cell: (client) => client.address },
  summary.value.cluster
    ? { title: "Node", sort: "node", look: "extra", cell: (client) => nodeLink(client.node ?? "") }
    : { title: "User", sort: "user", look: "extra", cell: (client) => client.user ?? nothing() },
  reading,
  {
    title: "In flight",
    sort: "-in_flight",
    look: "number",
    cell: (client) => number(client.in_flight),
  },
  {
    title: "Connected",
    sort: "-connected_at",
    look: "number wide",
    cell: (client) => when(client.connected_at),
  },
  mayDisconnect() && {
    title: "",
    look: "number wide",
    cell: (client) => button("Disconnect", () => disconnect(client), "small bare"),
  },
];

/** @param {Client} client */
function reads(client) {
  const [first, ...more] = client.subscriptions;
  return first
    ? html`${source(first)}${more.length > 0 && html` <span class="dim">and ${more.length} more</span>`}`
    : nothing();
}

export function Clients() {
  const { protocol: chosen = "", topic } = place.use().query;
  const tools =
    !summary.value.cluster &&
    html`<${Choice} label="Protocol" value=${chosen} options=${[["", "All"], ...Object.entries(PROTOCOLS)]}
    onChange=${(/** @type {string} */ to) => amend({ protocol: to, page: "" })} />`;
  return html`
    <${Heading} title="Clients" about=${topic ? `Those that read ${topic}.` : "Every publisher and consumer that is connected."} />
    <${List} path="clients" query=${{ protocol: chosen, topic }} noun="clients" sort="name" identify=${identify} tools=${tools}
      columns=${columns({ title: "Reads", look: "prose wide", cell: reads })}
      whenEmpty=${empty("No clients are connected", "Those that publish over HTTP are not listed.")} />`;
}

/** @param {{queue: import("../lib/types.js").Queue}} props */
export function Consumers({ queue }) {
  /** @param {Client} client */
  const windowOf = ({ subscriptions }) => {
    const size = subscriptions.find(
      ({ topic, channel }) => topic === queue.topic && channel === queue.channel,
    )?.window;
    return size === 0 ? badge("warn", "Not ready") : size ? number(size) : "No limit";
  };
  return html`<${List} title="Consumers" path="clients" query=${queue} noun="consumers" identify=${identify} sort="-in_flight"
    columns=${columns({ title: "Window", look: "number wide", cell: windowOf })}
    whenEmpty=${empty("No consumers", "Messages wait here until one connects.")} />`;
}

/** @param {{id: string}} props */
export function ClientPage({ id }) {
  /** @type {import("../lib/api.js").Live<Client>} */
  const live = useLive("client", { id });
  /** @type {[string, string][]} */
  const crumbs = [["Clients", link(["clients"])]];
  const client = live.data;
  if (!client) return pendingPage(`Client ${id}`, crumbs, live);
  /** @type {import("../parts/table.js").Column<Subscription>[]} */
  const subscription = [
    { title: "Reads", look: "name", cell: source },
    {
      title: "Window",
      look: "number",
      cell: ({ window }) => (window === null ? nothing() : number(window)),
    },
    { title: "In flight", look: "number", cell: (one) => number(one.in_flight) },
  ];
  const { publish_count, delivered_count, finished_count = 0, requeue_count = 0 } = client;
  return html`
    <${Heading} title=${title(client)} crumbs=${crumbs} badges=${protocol(client)}>
      ${mayDisconnect() && button("Disconnect", () => disconnect(client, () => go(link(["clients"]))), "bad")}
    <//>
    ${
      delivered_count !== undefined &&
      tiles([
        publish_count !== undefined && ["Published", count(publish_count)],
        ["Delivered", count(delivered_count)],
        ["Finished", count(finished_count)],
        ["Requeued", count(requeue_count)],
        ["In flight", count(client.in_flight)],
      ])
    }
    <div class="columns">
      <${Card} title="Connection">
        ${facts([
          ["Address", client.address],
          ["Host", client.hostname],
          ["Node", client.node && nodeLink(client.node)],
          ["User", client.user ?? "Anonymous"],
          ["Vhost", client.protocol === "amqp" && client.namespace],
          ["Library", client.user_agent],
          ["Connected", moment(client.connected_at)],
        ])}
      <//>
      <${Card} title="Subscriptions">
        ${client.subscriptions.length ? html`<${Table} columns=${subscription} rows=${client.subscriptions} />` : empty("It reads nothing")}
      <//>
    </div>`;
}
