// What is wrong, first; then how much is going on.

import { createTopic } from "../actions/queues.js";
import { useLive } from "../lib/api.js";
import { count, plural } from "../lib/format.js";
import { link, linkTo } from "../lib/router.js";
import { STATUS } from "../lib/status.js";
import { summary } from "../lib/summary.js";
import { html } from "../lib/ui.js";
import { button, Card, empty, Heading, notice, queueLink, statusBadge } from "../parts/basics.js";
import { CHANNEL, identify, trend } from "../parts/columns.js";
import { Charts, figureTiles } from "../parts/history.js";
import { icon } from "../parts/icons.js";
import { Table } from "../parts/table.js";

/** @typedef {import("../lib/types.js").Row} Row */

/** @param {Row[]} problems the worst of them @param {number} total */
function attention(problems, total) {
  const { tone } = STATUS[problems[0].status];
  return html`<section class="card alarm ${tone}" aria-label="Needs attention">
    <header>
      <h2>${icon(tone)}${plural(total, "queue")} ${total === 1 ? "needs" : "need"} attention</h2>
      ${total > problems.length && html`<a href=${link(["channels"], { show: "problems" })}>See all</a>`}
    </header>
    <ul class="problems">
      ${problems.map(
        (row) => html`<li key=${identify(row)}>
        ${statusBadge(row)}
        <div>${queueLink(row)}<p>${STATUS[row.status].why?.(row)}</p></div>
        ${trend(row)}
        <a class="button" href=${linkTo(row)} tabindex="-1">Inspect</a>
      </li>`,
      )}
    </ul>
  </section>`;
}

export function Overview() {
  const { problems, counts, totals, cluster, warnings, may } = summary.value;
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").List<Row>>} */
  const { data: busiest } = useLive("watch/channels", { sort: "-in_rate", limit: 6 });
  const about = [
    cluster && plural(counts.nodes, "node"),
    plural(counts.topics, "topic"),
    plural(counts.channels, "channel"),
    plural(totals.consumers, "consumer"),
  ];

  function verdict() {
    if (problems.length) return attention(problems, counts.problems);
    if (counts.topics + counts.stores)
      return (
        !warnings.length &&
        notice("good", html`<strong>All is well.</strong> No queue is stuck or falling behind.`)
      );
    const command = `curl -d hello 'http://${summary.value.weir_nodes[0] ?? "NODE:4151"}/pub?topic=demo'`;
    return (
      !warnings.length &&
      html`<div class="card">${empty("No topics yet", "A topic appears when a client first publishes or subscribes to it.", command)}</div>`
    );
  }

  return html`
    <${Heading} title="Overview" about=${about.filter(Boolean).join(" · ")}>
      ${may.create && !counts.topics && button("New topic", createTopic, "primary", "add")}
    <//>
    ${verdict()}
    ${figureTiles(totals)}
    <${Charts} />
    ${
      !!busiest?.total &&
      html`
      <${Card} title="Busiest channels" tools=${html`<a href=${link(["channels"])}>All ${count(busiest.total)}</a>`}>
        <${Table} rows=${busiest.items} identify=${identify} columns=${[{ title: "Channel", look: "name", cell: queueLink }, ...CHANNEL]} />
      <//>`
    }`;
}
