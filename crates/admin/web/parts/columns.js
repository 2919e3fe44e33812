// The columns that lists of topics, channels and nodes have in common.

import { rate } from "../lib/format.js";
import { STATUS } from "../lib/status.js";
import { age, number, statusBadge } from "./basics.js";
import { sparkline } from "./chart.js";

/** @typedef {import("../lib/types.js").Row} Row */
/** @typedef {import("./table.js").Column<import("../lib/types.js").Figures>} FigureColumn */

/** @param {Row} row */
export const identify = ({ namespace, topic, channel }) =>
  JSON.stringify([namespace, topic, channel]);

/** @param {Row} row */
export const trend = (row) =>
  sparkline(row.trend, STATUS[row.status].why ? STATUS[row.status].tone : "accent");

/** @type {Record<"status" | "trend", import("./table.js").Column<Row>>} */
export const ROW = {
  status: { title: "Status", sort: "-severity", cell: statusBadge },
  trend: { title: "Depth, 5m", look: "number extra", cell: trend },
};

/** @type {Record<string, FigureColumn>} */
export const FIGURE = {
  depth: { title: "Waiting", sort: "-depth", look: "number", cell: (row) => number(row.depth) },
  inFlight: {
    title: "In flight",
    sort: "-in_flight",
    look: "number extra",
    cell: (row) => number(row.in_flight),
  },
  delayed: {
    title: "Delayed",
    sort: "-delayed",
    look: "number extra",
    cell: (row) => number(row.delayed),
  },
  oldest: {
    title: "Oldest",
    sort: "-oldest_age_ms",
    look: "number wide",
    cell: (row) => age(row.oldest_age_ms),
  },
  in: {
    title: "In/s",
    sort: "-in_rate",
    look: "number wide",
    cell: (row) => number(row.in_rate, rate),
  },
  out: {
    title: "Finished/s",
    sort: "-out_rate",
    look: "number wide",
    cell: (row) => number(row.out_rate, rate),
  },
  consumers: {
    title: "Consumers",
    sort: "-consumers",
    look: "number wide",
    cell: (row) => number(row.consumers),
  },
};

/** All that follow a channel's name. */
export const CHANNEL = [
  ROW.status,
  ROW.trend,
  FIGURE.depth,
  FIGURE.inFlight,
  FIGURE.oldest,
  FIGURE.in,
  FIGURE.out,
  FIGURE.consumers,
];
