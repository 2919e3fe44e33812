// Line charts in SVG, coloured by the style sheet.

import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { clock } from "../lib/format.js";

/** @typedef {(number | null)[]} Values `null` where nothing was measured. */
/** @typedef {{label: string, tone: string, values: Values}} Series */

const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [150, 10, 128, 42, 4];
const TIME_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200,
];

/** A round step of at least `least`. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 3, 4, 5].find((n) => n * power >= least) ?? 10);
}

/** The same in seconds. @param {number} least */
const roundTime = (least) =>
  TIME_STEPS.find((step) => step >= least) ?? 86400 * roundStep(least / 86400);

/**
 * A line with a break at each gap, and the area under it.
 * @param {Values} values
 * @param {(index: number) => number} x
 * @param {(value: number) => number} y
 * @param {boolean} [washed]
 */
function trace(values, x, y, washed = true) {
  let [line, area] = ["", ""];
  values.forEach((value, index) => {
    if (value === null) return;
    const [across, floor] = [x(index).toFixed(1), y(0)];
    const point = `${across} ${y(value).toFixed(1)}`;
    const [first, last] = [index - 1, index + 1].map((next) => (values[next] ?? null) === null);
    line += first ? `M${point}h0` : `L${point}`;
    area += `${first ? `M${across} ${floor}` : ""}L${point}${last ? `V${floor}z` : ""}`;
  });
  return html`${washed && html`<path class="wash" d=${area} />`}<path class="trace" d=${line} />`;
}

/** @param {Values} values */
const highest = (values) => Math.max(0, ...values.map((value) => value ?? 0));

/** @param {Values} values @param {string} [tone] */
export function sparkline(values, tone = "accent") {
  const top = highest(values) || 1;
  const step = 84 / Math.max(1, values.length - 1);
  return html`<svg class="spark ${highest(values) ? tone : "flat"}" viewBox="0 0 84 22" aria-hidden="true">
    ${trace(
      values,
      (index) => index * step,
      (value) => 21 - (value / top) * 20,
    )}
  </svg>`;
}

/**
 * @param {object} props
 * @param {string} props.title
 * @param {number[]} props.times in milliseconds
 * @param {Series[]} props.series
 * @param {(value: number) => string} props.format
 * @param {(value: number) => string} props.axis
 * @param {boolean} [props.seconds] whether the values are times
 * @param {number | null} props.cursor an index into `times`, shared by neighbouring charts
 * @param {(index: number | null) => void} props.onCursor
 */
export function Chart({ title, times, series, format, axis, seconds, cursor, onCursor }) {
  const plot = useRef(/** @type {SVGElement | null} */ (null));
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry.contentRect.width));
    if (plot.current) observer.observe(plot.current);
    return () => observer.disconnect();
  }, []);

  const peak = Math.max(...series.map(({ values }) => highest(values)));
  const step = (seconds ? roundTime : roundStep)(Math.max(1, peak / 3));
  const [from, to] = [times[0], times[times.length - 1]];
  const across = Math.max(1, width - LEFT - RIGHT);
  const xAt = (/** @type {number} */ time) => LEFT + ((time - from) / (to - from || 1)) * across;
  const x = (/** @type {number} */ index) => xAt(times[index]);
  const y = (/** @type {number} */ value) => BOTTOM - (value / (3 * step)) * (BOTTOM - TOP);

  const every = 1000 * roundTime((to - from) / 1000 / Math.max(1, across / 72));
  const zone = new Date().getTimezoneOffset() * 60000;
  const ticks = [];
  for (let time = Math.ceil((from - zone) / every) * every + zone; time <= to; time += every) {
    if (xAt(time) < width - 18) ticks.push(time);
  }

  /** @param {PointerEvent} event */
  function point(event) {
    const share =
      (event.clientX - (plot.current?.getBoundingClientRect().left ?? 0) - LEFT) / across;
    onCursor(Math.round(Math.min(1, Math.max(0, share)) * (times.length - 1)));
  }
  const at = cursor !== null && cursor < times.length ? cursor : null;
  /** @param {Values} values */
  function reading(values) {
    const value = at === null ? values.findLast((known) => known !== null) : values[at];
    return typeof value === "number" ? format(value) : "–";
  }

  return html`<figure class="card chart">
    <figcaption>
      <div class="row spread"><h3>${title}</h3>${at !== null && html`<time>${clock(times[at], true)}</time>`}</div>
      <ul class="row legend">
        ${series.map(({ label, tone, values }) => html`<li class=${tone}>${label} <b>${reading(values)}</b></li>`)}
      </ul>
    </figcaption>
    <svg class="plot" ref=${plot} role="img" aria-label="${title}: at most ${format(peak)}"
      onPointerMove=${point} onPointerDown=${point} onPointerLeave=${() => onCursor(null)}>
      ${
        width > 0 &&
        html`
        ${[0, step, 2 * step, 3 * step].map(
          (value) => html`
          <path class="rule" d="M${LEFT} ${Math.round(y(value)) + 0.5}h${across}" />
          <text x=${LEFT - 7} y=${y(value) + 4} text-anchor="end">${axis(value)}</text>`,
        )}
        ${ticks.map((time) => html`<text x=${xAt(time)} y=${HEIGHT - 5} text-anchor="middle">${clock(time, every < 60000)}</text>`)}
        ${series.map(({ tone, values }, index) => (!index || highest(values) > 0) && html`<g class=${tone}>${trace(values, x, y, !index)}</g>`).reverse()}
        ${
          at !== null &&
          html`
          <path class="cursor" d="M${x(at)} ${TOP}V${BOTTOM}" />
          ${series.map(({ tone, values }) => values[at] !== null && html`<circle class=${tone} cx=${x(at)} cy=${y(values[at])} r="3.5" />`)}`
        }`
      }
    </svg>
  </figure>`;
}
