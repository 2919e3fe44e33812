// AMQP's exchanges and their bindings.

import { publish, vhostField } from "../actions/queues.js";
import { change, useLive } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { readPairs } from "../lib/parse.js";
import { go, link, ROOT } from "../lib/router.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import {
  badge,
  button,
  empty,
  Heading,
  nothing,
  notice,
  number,
  pendingPage,
  queueLink,
  vhost,
} from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { List } from "../parts/table.js";

/** @typedef {import("../lib/types.js").Exchange} Exchange */
/** @typedef {import("../lib/types.js").Binding} Binding */

/** @param {string} namespace @param {string} name */
const pageOf = (namespace, name) =>
  link(["exchanges", name], { namespace: namespace !== ROOT && namespace });

/** @param {string} namespace @param {string} name */
const exchangeLink = (namespace, name) =>
  name
    ? html`<a href=${pageOf(namespace, name)}>${name}</a>`
    : html`<span class="dim">The default exchange</span>`;

/** @param {Exchange} exchange */
const features = ({ durable, auto_delete, internal }) =>
  [durable ? "durable" : "transient", auto_delete && "auto-delete", internal && "internal"]
    .filter(Boolean)
    .join(", ");

/** @param {string[]} values @returns {[string, string][]} */
const options = (...values) => values.map((value) => [value, value]);

const create = () =>
  ask({
    title: "New exchange",
    fields: [
      { name: "exchange", label: "Name", required: true },
      {
        name: "kind",
        label: "Type",
        options: options("direct", "topic", "fanout", "headers"),
        half: true,
      },
      vhostField(),
      {
        name: "alternate",
        label: "Alternate exchange",
        placeholder: "None",
        hint: "It gets the messages that no binding fits.",
      },
      { name: "durable", label: "Survives a restart", type: "checkbox", value: true },
    ],
    verb: "Create",
    async run({ namespace, exchange, kind, alternate, durable }) {
      await change(
        "POST",
        "exchange",
        { namespace, exchange },
        { kind, durable: !!durable, alternate: alternate || undefined },
      );
      return { done: `Created ${exchange}.`, next: () => go(pageOf(namespace, exchange)) };
    },
  });

/** @param {Exchange} exchange */
const remove = ({ namespace, name, bindings }) =>
  ask({
    title: `Delete the exchange ${name}?`,
    text: `Its ${plural(bindings, "binding")} go with it, and publishing to it will fail. Queues keep their messages.`,
    verb: "Delete",
    danger: true,
    async run() {
      await change("DELETE", "exchange", { namespace, exchange: name });
      return { done: `Deleted ${name}.`, next: () => go(link(["exchanges"])) };
    },
  });

/** @param {{namespace: string, exchange?: string, topic?: string}} end the one that is known */
const bind = ({ namespace, exchange, topic }) =>
  ask({
    title: "New binding",
    fields: [
      { name: "source", label: "From exchange", value: exchange, required: true },
      { name: "destination_kind", label: "To", options: options("queue", "exchange"), half: true },
      { name: "destination", label: "Named", value: topic, required: true, half: true },
      { name: "key", label: "Routing key" },
      {
        name: "table",
        label: "Arguments",
        type: "textarea",
        placeholder: "x-match: all\ntenant: acme",
        hint: "For a headers exchange: one “name: value” a line.",
      },
    ],
    verb: "Bind",
    async run({ table, ...binding }) {
      await change(
        "POST",
        "binding",
        {},
        { namespace, ...binding, arguments: readPairs(table, "Arguments") },
      );
      return `Bound ${binding.destination} to ${binding.source}.`;
    },
  });

/** @param {Binding} binding */
const unbind = (binding) =>
  ask({
    title: `Unbind ${binding.destination} from ${binding.source}?`,
    text: "It will no longer get the messages that this binding fits.",
    verb: "Unbind",
    danger: true,
    run: () => change("DELETE", "binding", {}, binding).then(() => "Unbound."),
  });

/** Those of an exchange, or of a queue. @param {{namespace: string, exchange?: string, topic?: string}} end */
export function Bindings({ namespace, exchange, topic }) {
  const { create: may } = summary.value.may;
  /** @param {Binding} binding */
  const destination = ({ destination: name, destination_kind: kind }) =>
    kind === "queue"
      ? queueLink({ namespace, topic: name }, name)
      : html`${exchangeLink(namespace, name)} ${badge("neutral", "exchange")}`;
  /** @type {import("../parts/table.js").Column<Binding>[]} */
  const columns = [
    exchange
      ? { title: "To", sort: "destination", look: "name", cell: destination }
      : {
          title: "From",
          sort: "source",
          look: "name",
          cell: ({ source }) => exchangeLink(namespace, source),
        },
    {
      title: "Routing key",
      sort: "key",
      look: "prose",
      cell: ({ key }) => (key ? html`<code>${key}</code>` : nothing()),
    },
    {
      title: "Arguments",
      look: "prose wide",
      cell: (one) =>
        Object.keys(one.arguments).length
          ? html`<code>${JSON.stringify(one.arguments)}</code>`
          : nothing(),
    },
    may && {
      title: "",
      look: "number",
      cell: (one) => button("Unbind", () => unbind(one), "small bare"),
    },
  ];
  return html`<${List} title="Bindings" noun="bindings" path="bindings" query=${{ namespace, exchange, topic }} columns=${columns}
    tools=${may && button("New binding", () => bind({ namespace, exchange, topic }), "small", "add")}
    whenEmpty=${empty("No bindings", exchange ? "What is published here reaches no queue." : "It gets only what is published to it by name.")} />`;
}

/** @type {import("../parts/table.js").Column<Exchange>[]} */
const COLUMNS = [
  {
    title: "Exchange",
    sort: "name",
    look: "name",
    cell: ({ namespace, name }) => html`${exchangeLink(namespace, name)}${vhost(namespace)}`,
  },
  { title: "Type", sort: "kind", cell: ({ kind }) => badge("neutral", kind) },
  { title: "Features", look: "wide", cell: features },
  {
    title: "Alternate",
    look: "prose wide",
    cell: ({ namespace, alternate }) =>
      alternate ? exchangeLink(namespace, alternate) : nothing(),
  },
  {
    title: "Bindings",
    sort: "-bindings",
    look: "number",
    cell: ({ bindings }) => number(bindings),
  },
];

export const Exchanges = () => html`
  <${Heading} title="Exchanges" about="AMQP clients publish to an exchange, and its bindings choose the queues.">
    ${summary.value.may.create && button("New exchange", create, "primary", "add")}
  <//>
  <${List} path="exchanges" noun="exchanges" sort="-bindings" columns=${COLUMNS} whenEmpty=${empty("No exchanges")} />`;

/** @param {{namespace?: string, name: string}} props */
export function ExchangePage({ namespace = ROOT, name }) {
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").List<Exchange>>} */
  const live = useLive("exchanges", { namespace, q: name, limit: 0 });
  const exchange = live.data?.items.find((other) => other.name === name);
  /** @type {[string, string][]} */
  const crumbs = [["Exchanges", link(["exchanges"])]];
  if (!exchange) return pendingPage(name, crumbs, live, `There is no exchange “${name}”.`);
  const { create: may } = summary.value.may;
  return html`
    <${Heading} title=${name} crumbs=${crumbs} badges=${[badge("neutral", exchange.kind), badge("neutral", features(exchange)), vhost(namespace)]}>
      ${may && !exchange.internal && button("Publish", () => publish({ namespace, exchange: name }), "", "send")}
      ${may && !name.startsWith("amq.") && button("Delete", () => remove(exchange), "bad")}
    <//>
    ${exchange.alternate && notice("neutral", html`What no binding fits goes to ${exchangeLink(namespace, exchange.alternate)}.`)}
    <${Bindings} namespace=${namespace} exchange=${name} />`;
}
