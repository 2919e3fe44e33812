// The figures and charts of everything, of a topic or of a channel.

import { useLive } from "../lib/api.js";
import { compact, count, rate, span } from "../lib/format.js";
import { amend, place } from "../lib/router.js";
import { html, useState } from "../lib/ui.js";
import { age, Choice, tiles } from "./basics.js";
import { Chart } from "./chart.js";

const RANGES = ["5m", "1h", "24h"];
const FEWEST_POINTS = 30;

/** @param {import("../lib/types.js").Figures} figures */
export const figureTiles = (figures) =>
  tiles([
    ["Incoming", rate(figures.in_rate), "/s"],
    ["Finished", rate(figures.out_rate), "/s"],
    ["Waiting", count(figures.depth)],
    ["In flight", count(figures.in_flight)],
    ["Delayed", count(figures.delayed)],
    ["Oldest", age(figures.oldest_age_ms)],
  ]);

/** @param {{queue?: import("../lib/types.js").Queue, isLog?: boolean}} props Nothing waits in a log. */
export function Charts({ queue, isLog }) {
  const range = RANGES.find((known) => known === place.value.query.range) ?? RANGES[0];
  const [cursor, onCursor] = useState(/** @type {number | null} */ (null));
  /** @type {import("../lib/api.js").Live<import("../lib/types.js").History>} */
  const { data } = useLive("watch/history", { ...queue, range });
  // A history that is shorter than the range still fills the chart.
  const { depth = [] } = data?.series ?? {};
  const first = Math.max(
    0,
    Math.min(
      depth.findIndex((value) => value !== null),
      depth.length - FEWEST_POINTS,
    ),
  );
  const times = data
    ? depth.map((_, index) => data.start_at + index * data.step_ms).slice(first)
    : [Date.now()];
  /** @param {string} label @param {string} tone @param {string} field */
  const line = (label, tone, field) => ({
    label,
    tone,
    values: data?.series[field]?.slice(first) ?? [],
  });
  const rates = [
    line("In", "blue", "in_rate"),
    line("Finished", "good", "out_rate"),
    line("Retried", "bad", "retry_rate"),
  ];
  const common = { times, cursor, onCursor, axis: compact };
  return html`<section class="stack" aria-label="History">
    <div class="row spread">
      <h2>History</h2>
      <${Choice} label="Range" value=${range} options=${RANGES.map((r) => [r, r])} onChange=${(/** @type {string} */ to) => amend({ range: to })} />
    </div>
    <div class="charts">
      <${Chart} ...${common} title="Messages a second" format=${rate}
        series=${isLog ? rates.slice(0, 1) : rates} />
      ${
        !isLog &&
        html`
        <${Chart} ...${common} title="Depth" format=${count}
          series=${[line("Waiting", "violet", "depth"), line("In flight", "accent", "in_flight"), line("Delayed", "neutral", "delayed")]} />`
      }
      ${
        !isLog &&
        (!data || data.series.oldest_age) &&
        html`
        <${Chart} ...${common} title="Oldest message" format=${span} axis=${(/** @type {number} */ s) => span(s).replace(" ", "")} seconds
          series=${[line("Age", "warn", "oldest_age")]} />`
      }
    </div>
  </section>`;
}
