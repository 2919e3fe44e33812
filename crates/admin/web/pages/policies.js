import { deletePolicy, describeRules, editPolicy } from "../actions/policies.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import { badge, button, empty, Heading, number, vhost } from "../parts/basics.js";
import { List } from "../parts/table.js";

export function Policies() {
  const { may, cluster, weir_nodes } = summary.value;
  /** @type {import("../parts/table.js").Column<import("../lib/types.js").Policy>[]} */
  const columns = [
    {
      title: "Policy",
      sort: "name",
      look: "name",
      cell: ({ name, namespace }) => html`<strong>${name}</strong>${vhost(namespace)}`,
    },
    {
      title: "Applies to",
      sort: "topic",
      look: "prose wide",
      cell: ({ topic, channel }) => html`<code>${topic} / ${channel ?? "*"}</code>`,
    },
    {
      title: "Rules",
      look: "prose",
      cell: (policy) =>
        describeRules(policy).map(
          ([label, value]) => html`<div><span class="dim">${label}</span> ${value}</div>`,
        ),
    },
    {
      title: "Priority",
      sort: "-priority",
      look: "number extra",
      cell: ({ priority = 0 }) => number(priority),
    },
    {
      title: "Topics",
      sort: "-matches",
      look: "number wide",
      cell: ({ matches = 0 }) => number(matches),
    },
    cluster && {
      title: "Nodes",
      look: "number wide",
      cell: ({ nodes = 0 }) =>
        nodes < weir_nodes.length ? badge("warn", `${nodes} of ${weir_nodes.length}`) : nodes,
    },
    may.create && {
      title: "",
      look: "number",
      cell: (policy) =>
        html`<div class="row wraps">${button("Edit", () => editPolicy(policy), "small")}${button("Delete", () => deletePolicy(policy), "small bad")}</div>`,
    },
  ];
  const about = `Attempt limits, dead letters, expiry, caps and retention, by name pattern.${cluster ? " A change goes to every Weir node." : ""}`;
  return html`
    <${Heading} title="Policies" about=${about}>${may.create && button("New policy", () => editPolicy(), "primary", "add")}<//>
    <${List} path="policies" noun="policies" sort="name" columns=${columns}
      whenEmpty=${empty("No policies", "Without an attempt limit, a message that always fails is delivered for ever. A policy takes effect at once, with no change to clients.")} />`;
}
