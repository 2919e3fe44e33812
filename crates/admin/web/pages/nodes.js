// Nodes, and the replica group that one may belong to.

import { tombstone } from "../actions/queues.js";
import { apiLink, change, useLive } from "../lib/api.js";
import { bytes, count, exact, moment, plural } from "../lib/format.js";
import { link } from "../lib/router.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import {
  badge,
  button,
  Card,
  empty,
  facts,
  Heading,
  nothing,
  notice,
  number,
  pendingPage,
  queueLink,
  when,
} from "../parts/basics.js";
import { FIGURE, identify, ROW } from "../parts/columns.js";
import { act, ask } from "../parts/dialog.js";
import { figureTiles } from "../parts/history.js";
import { List, Table } from "../parts/table.js";

/** @typedef {import("../lib/types.js").Node} Node */
/** @typedef {import("../lib/types.js").Group} Group */

/** @param {Node} node */
function health(node) {
  if (!node.watched) return badge("neutral", "Registered");
  if (!node.reachable) return badge("bad", "Unreachable");
  return node.health === "OK" ? badge("good", "Healthy") : badge("bad", "Unhealthy");
}

/** @param {Node} node */
function software(node) {
  const name = node.weir_version
    ? `Weir ${node.weir_version}`
    : node.version && `nsqd ${node.version}`;
  return html`${name || nothing()} ${node.out_of_date && badge("warn", "Out of date")}`;
}

/** A replica group's members, or nothing for a node on its own. @param {{node?: string}} props */
function Replicas({ node }) {
  /** @type {import("../lib/api.js").Live<Group>} */
  const { data: group } = useLive("group", node ? { node } : {}, { optional: true });
  if (!group) return null;
  /** @type {import("../parts/table.js").Column<Group["members"][number]>[]} */
  const columns = [
    { title: "Member", look: "name", cell: ({ address }) => address },
    { title: "Role", cell: ({ role }) => badge(role === "leader" ? "accent" : "neutral", role) },
    {
      title: "Status",
      cell: ({ reachable }) =>
        reachable ? badge("good", "Reachable") : badge("bad", "Unreachable"),
    },
    { title: "Id", look: "wide", cell: ({ id }) => html`<code>${id}</code>` },
    { title: "Entries behind", look: "number", cell: ({ lag }) => number(lag) },
  ];
  const about = html`<span class="dim">Term ${exact(group.term)} · ${exact(group.committed)} entries committed</span>`;
  return html`<${Card} title="Replica group ${group.group.slice(0, 8)}" tools=${[!group.leader && badge("bad", "No leader"), about]}>
    <${Table} columns=${columns} rows=${group.members} />
  <//>`;
}

/** A group that has lost a member still works, so nothing else would show it. */
export function GroupWarning() {
  /** @type {import("../lib/api.js").Live<Group>} */
  const { data: group } = useLive("group", {}, { every: 5000, optional: true });
  const lost =
    group?.members.filter(({ reachable }) => !reachable).map(({ address }) => address) ?? [];
  const words = `The replica group cannot reach ${lost.join(" or ")}. It confirms messages for as long as most of its members are up.`;
  return (
    lost.length > 0 &&
    notice("warn", words, html`<a class="button" href=${link(["nodes"])}>See the group</a>`)
  );
}

/** A figure that only a node that has answered has. @param {import("../parts/table.js").Column<Node>} column */
const ifKnown = (column) =>
  column && {
    ...column,
    cell: (/** @type {Node} */ node) =>
      node.watched && node.reachable ? column.cell(node) : nothing(),
  };

/** @type {import("../parts/table.js").Column<Node>[]} */
const COLUMNS = [
  {
    title: "Node",
    sort: "address",
    look: "name",
    cell: ({ address }) => html`<a href=${link(["nodes", address])}>${address}</a>`,
  },
  { title: "Status", cell: health },
  { title: "Host", sort: "hostname", look: "extra", cell: ({ hostname }) => hostname || nothing() },
  { title: "Runs", look: "wide", cell: software },
  { title: "Topics", sort: "-topics", look: "number wide", cell: ({ topics }) => number(topics) },
  ...[FIGURE.depth, FIGURE.in, FIGURE.out, FIGURE.consumers].map(ifKnown),
];

export function Nodes() {
  const { cluster, counts, weir_nodes } = summary.value;
  const about = cluster
    ? "Every node that was given by address, or that a lookupd lists."
    : "This node, and those that have registered with its lookupd.";
  return html`
    <${Heading} title="Nodes" about=${about} />
    ${!cluster && counts.nodes > 1 && notice("neutral", html`These pages show this node's queues. To see all nodes' together, run <code>weir admin</code>.`)}
    <${List} path="watch/nodes" noun="nodes" sort="address" columns=${COLUMNS}
      whenEmpty=${empty("No nodes", "None has registered with the lookupds. A node does so when given --lookupd-tcp-address.")} />
    ${cluster ? weir_nodes.slice(0, 8).map((node) => html`<${Replicas} key=${node} node=${node} />`) : html`<${Replicas} />`}`;
}

/** @param {{node?: string}} query @param {boolean} draining */
function drainButton(query, draining) {
  if (draining)
    return button("Stop draining", () =>
      act(() => change("DELETE", "drain", query).then(() => "The node takes messages again.")),
    );
  const start = () =>
    ask({
      title: "Drain this node?",
      text: "It refuses every publish, and goes on delivering what it has. Once nothing is left, it can be retired.",
      verb: "Drain",
      danger: true,
      run: () =>
        change("POST", "drain", query).then(
          ({ remaining }) => `Draining: ${plural(remaining, "message")} to go.`,
        ),
    });
  return button("Drain", start, "bad");
}

/** @param {{address: string}} props */
export function NodePage({ address }) {
  const { cluster, may } = summary.value;
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").List<Node>>} */
  const live = useLive("watch/nodes", { q: address, limit: 0 });
  const node = live.data?.items.find((other) => other.address === address);
  const own = cluster ? { node: address } : {};
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").Overview>} */
  const { data: overview } = useLive(!!node?.weir && "overview", own, { every: 5000 });
  /** @type {[string, string][]} */
  const crumbs = [["Nodes", link(["nodes"])]];
  if (!node) return pendingPage(address, crumbs, live, "No lookupd lists this node now.");

  /** @type {import("../parts/table.js").Column<import("../lib/types.js").Row>[]} */
  const columns = [
    {
      title: "Topic",
      sort: "topic",
      look: "name",
      cell: (row) =>
        html`${queueLink(row)} ${node.tombstoned.includes(row.topic) && badge("warn", "Tombstoned")}`,
    },
    !cluster && ROW.status && { ...ROW.status, look: "wide" },
    FIGURE.depth,
    FIGURE.in,
    FIGURE.out,
    FIGURE.consumers,
    {
      title: "",
      look: "number",
      cell: (row) =>
        row.may.admin &&
        row.namespace === "/" &&
        button("Tombstone", () => tombstone(row.topic, address), "small bare"),
    },
  ];
  const answers = node.watched && node.reachable;
  return html`
    <${Heading} title=${address} crumbs=${crumbs} badges=${[health(node), overview?.draining && badge("warn", "Draining")]}>
      ${cluster && node.weir && html`<a class="button" href=${link([], own)}>Open this node alone</a>`}
      ${overview && html`<a class="button" href=${apiLink("definitions", own)} download="definitions.json">Export definitions</a>`}
      ${overview && may.node && drainButton(own, overview.draining)}
    <//>
    ${node.watched && node.health !== "OK" && notice("bad", node.health)}
    ${answers && figureTiles(node)}
    <${Card} title="About">
      ${facts([
        ["Host", node.hostname],
        ["Runs", software(node)],
        ["NSQ TCP port", node.tcp_port > 0 && node.tcp_port],
        [
          "Started",
          node.started_at && html`${when(node.started_at)}, on ${moment(node.started_at)}`,
        ],
        ["Free disk", overview && bytes(overview.free_disk)],
        ["Clients", overview && count(overview.clients)],
        ["Tombstoned topics", node.tombstoned.join(", ")],
      ])}
    <//>
    ${node.weir && html`<${Replicas} node=${own.node} />`}
    ${
      answers &&
      html`<${List} title="Topics" noun="topics" path="watch/topics" query=${{ on: address, kind: "topic" }} sort="-depth"
      columns=${columns} identify=${identify} whenEmpty=${empty("It has no topics")} />`
    }`;
}
