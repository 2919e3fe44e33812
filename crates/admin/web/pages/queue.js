// The page of one topic, store or channel.

import {
  describeRetention,
  describeRules,
  limitAttempts,
  newPolicyFor,
} from "../actions/policies.js";
import * as does from "../actions/queues.js";
import { useLive } from "../lib/api.js";
import { count, exact, rate } from "../lib/format.js";
import { amend, link, linkTo, ROOT, STORES } from "../lib/router.js";
import { STATUS } from "../lib/status.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import {
  badge,
  button,
  Card,
  empty,
  entries,
  facts,
  Heading,
  nameOf,
  nodeLink,
  notice,
  number,
  pendingPage,
  queueLink,
  statusBadge,
  tiles,
  vhost,
  when,
} from "../parts/basics.js";
import { CHANNEL, FIGURE, identify } from "../parts/columns.js";
import { Charts, figureTiles } from "../parts/history.js";
import { Messages } from "../parts/messages.js";
import { List, Table } from "../parts/table.js";
import { Consumers } from "./clients.js";
import { Bindings } from "./exchanges.js";
import { kindBadge } from "./lists.js";

/** @typedef {import("../lib/types.js").Row} Row */
/** @typedef {import("../lib/types.js").Detail} Detail */

/** Whether a node that has it takes policies. @param {Row} row */
const onWeir = (row) => !summary.value.cluster || !!row.nodes?.some((node) => node.weir);

/** @param {Row} row */
const isLog = (row) => row.kind === "store" || row.kind === "stream";

/** What is wrong, with the button that most likely cures it. @param {Row} row */
function diagnosis(row) {
  const { tone, label, why } = STATUS[row.status];
  const { admin } = row.may;
  if (row.kind === "dead_letters" && row.depth > 0) {
    const all = () =>
      does.redrive(
        { namespace: row.namespace, from: row.topic },
        `Redrive the dead letters in ${row.topic}?`,
      );
    return notice(
      "neutral",
      "These messages died in other channels. Once the cause is fixed, redrive them.",
      admin && button("Redrive", all, "primary", "back"),
    );
  }
  // A topic that is only as bad as one of its channels leaves the telling to the list of them.
  if (!why || (!row.channel && row.status !== "held")) return null;
  function redrive() {
    amend({ state: "dead", from: "" });
    does.redrive(does.names(row), `Redrive the dead letters of ${nameOf(row)}?`);
  }
  const cures = [
    ["poison", "stuck"].includes(row.status) &&
      row.most_attempts > 1 &&
      onWeir(row) &&
      button("Set a dead-letter policy", () => limitAttempts(row), "primary"),
    row.paused && button("Resume", () => does.togglePause(row), "primary", "resume"),
    row.dead > 0 &&
      button(
        `Redrive ${count(row.dead)}`,
        redrive,
        row.status === "dead_letters" ? "primary" : "",
        "back",
      ),
  ];
  return notice(tone, html`<strong>${label}.</strong> ${why(row)}`, admin && cures);
}

/** @param {Row} row */
const actions = (row) => [
  row.may.write &&
    !(row.channel && summary.value.cluster) &&
    button("Publish", () => does.publish(row), "", "send"),
  row.may.admin && [
    !isLog(row) &&
      button(
        row.paused ? "Resume" : "Pause",
        () => does.togglePause(row),
        "",
        row.paused ? "resume" : "pause",
      ),
    row.channel && !summary.value.cluster && button("Rewind", () => does.rewind(row), "", "back"),
    button("Empty", () => does.purge(row), "bad"),
    button("Delete", () => does.remove(row), "bad"),
  ],
];

/** @param {Row} row @param {Detail} detail */
function rules(row, detail) {
  const policies = detail.policy?.names.map(
    (name, index) =>
      html`${index > 0 && ", "}<a href=${link(["policies"], { q: name })}>${name}</a>`,
  );
  const [first, end] = detail.kept ?? [0, 0];
  const add = row.may.admin && button("Add a policy", () => newPolicyFor(row), "small", "add");
  return html`<${Card} title="Settings" tools=${add}>
    ${facts([
      ["Lifetime", detail.lifetime],
      ["Policies", policies?.length ? policies : "None"],
      ...describeRules({ ...(detail.rules ?? detail.policy), retention: undefined }),
      ["Retention", describeRetention(detail.retention ?? detail.policy?.retention)],
      ["Offsets kept", end > first && `${exact(first)} to ${exact(end - 1)}`],
      ["Last publish", detail.last_published_at ? when(detail.last_published_at) : ""],
      ["Received since start", exact(row.message_count)],
      ["Deleted when unused", detail.declaration?.auto_delete && "Yes"],
      ...entries(detail.declaration?.arguments),
    ])}
  <//>`;
}

/** @param {Row} row @param {NonNullable<Detail["positions"]>} all */
function positions(row, all) {
  /** @type {import("../parts/table.js").Column<(typeof all)[number]>[]} */
  const columns = [
    { title: "Name", look: "name", cell: ({ name }) => name },
    { title: "Offset", look: "number", cell: ({ offset }) => exact(offset) },
    { title: "Behind by", look: "number", cell: ({ lag }) => number(lag) },
    row.may.admin && {
      title: "",
      look: "number",
      cell: ({ name }) => button("Rewind", () => does.rewind(row, name), "small"),
    },
  ];
  return html`<${Card} title="Positions">
    ${all.length ? html`<${Table} columns=${columns} rows=${all} />` : empty("No saved positions", "A subscriber that gives its name or group carries on where it left off.")}
  <//>`;
}

/** @param {Row} row */
function nodes(row) {
  /** @type {import("../parts/table.js").Column<NonNullable<Row["nodes"]>[number]>[]} */
  const columns = [
    {
      title: "Node",
      look: "name",
      cell: ({ node, paused }) => html`${nodeLink(node)} ${paused && badge("neutral", "Paused")}`,
    },
    ...Object.values(FIGURE),
    !row.channel &&
      row.may.admin && {
        title: "",
        look: "number",
        cell: ({ node }) => button("Tombstone", () => does.tombstone(row.topic, node), "small bad"),
      },
  ];
  return html`<${Card} title="Nodes">
    ${row.nodes?.length ? html`<${Table} columns=${columns} rows=${row.nodes} />` : empty("No node has it", "Only the lookupds know the name. A node creates it at the first publish.")}
  <//>`;
}

/** @param {Row} row */
const channels = (row) => html`
  <${List} title="Channels" noun="channels" path="watch/channels" query=${does.names(row)} sort="-severity" identify=${identify}
    columns=${[{ title: "Channel", sort: "channel", look: "name", cell: (/** @type {Row} */ one) => queueLink(one, one.channel ?? "") }, ...CHANNEL]}
    tools=${row.may.admin && button("New channel", () => does.createChannel(row), "small", "add")}
    whenEmpty=${empty("No channels", "The topic holds its messages, and hands them all to its first channel.")} />`;

/** @param {import("../lib/types.js").Queue} queue */
export function QueuePage({ namespace = ROOT, topic, channel }) {
  const queue = { namespace, topic, channel };
  const { cluster } = summary.value;
  /** @type {import("../lib/api.js").Live<Row>} */
  const live = useLive("watch/queue", queue);
  /** @type {import("../lib/api.js").Live<Detail>} */
  const { data: detail } = useLive(!cluster && (channel ? "channel" : "topic"), queue, {
    every: 5000,
  });
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").List<Row>>} */
  const { data: below } = useLive(live.data?.channels === 1 && "watch/channels", queue);

  /** @type {[string, string][]} */
  const crumbs = [
    namespace === STORES ? ["Stores", link(["stores"])] : ["Topics", link(["topics"])],
  ];
  if (channel) crumbs.push([topic, linkTo({ namespace, topic })]);
  const row = live.data;
  if (!row) return pendingPage(channel ?? topic, crumbs, live);

  const history = html`<${Charts} key="history" queue=${queue} isLog=${isLog(row)} />`;
  const [first, end] = detail?.kept ?? [0, 0];
  // A queue is a topic with one channel, and its messages are that channel's.
  const sole = row.channels === 1 && !row.paused && !isLog(row) ? below?.items[0] : undefined;
  const source = sole && !detail?.retention ? sole : row;
  const messages =
    (channel || source === sole || !row.channels || row.paused || end > first) &&
    html`<${Messages} key="messages ${source.channel}" row=${source} end=${source.channel ? undefined : end} />`;
  function content(/** @type {Row} */ one) {
    if (isLog(one))
      return [
        tiles([
          ["Incoming", rate(one.in_rate), "/s"],
          ["Kept", count(one.kept)],
          ["Since start", count(one.message_count)],
        ]),
        messages,
        history,
      ];
    const list = channel ? html`<${Consumers} queue=${queue} />` : channels(one);
    if (!onWeir(one)) return [figureTiles(one), history, list, messages];
    return channel || one.kind === "dead_letters"
      ? [figureTiles(one), messages, history, list]
      : [figureTiles(one), list, history, messages];
  }
  return html`
    <${Heading} title=${channel ?? topic} crumbs=${crumbs} badges=${[statusBadge(row), kindBadge(row), vhost(namespace)]}>${actions(row)}<//>
    ${diagnosis(row) ?? (sole && diagnosis(sole))}
    ${content(row)}
    ${cluster && nodes(row)}
    ${
      detail &&
      html`<div class="columns">
      ${rules(row, detail)}
      ${isLog(row) && positions(row, detail.positions ?? [])}
    </div>`
    }
    ${detail?.declaration && html`<${Bindings} namespace=${namespace} topic=${topic} />`}`;
}
