// The server's verdict on a topic or channel, in words.

import { count, plural, rate, span } from "./format.js";

/** @typedef {import("./types.js").Row} Row */

/** @param {Row} row */
const waiting = (row) =>
  `${plural(row.depth, "message")} ${row.depth === 1 ? "is" : "are"} waiting`;

/** @param {Row} row */
const oldest = (row) =>
  row.oldest_age_ms ? `, the oldest for ${span(row.oldest_age_ms / 1000)}` : "";

/** @param {Row} row */
const where = (row) => (row.stalled_on ? ` on ${row.stalled_on}` : "");

/** @type {Record<import("./types.js").Status, {label: string, tone: "good" | "neutral" | "warn" | "bad", why?: (row: Row) => string}>} */
export const STATUS = {
  poison: {
    label: "Poison message",
    tone: "bad",
    why: (row) =>
      `One message has been delivered ${count(row.most_attempts)} times and never finished.` +
      (row.depth > 1 ? ` ${waiting(row)}.` : ""),
  },
  stuck: {
    label: "Stuck",
    tone: "bad",
    why: (row) =>
      `Its consumers${where(row)} have finished nothing for ${span(row.stalled_ms / 1000)}. ` +
      (row.depth ? `${waiting(row)}${oldest(row)}.` : "Messages keep coming back."),
  },
  unattended: {
    label: "No consumers",
    tone: "bad",
    why: (row) => `Nobody is consuming${where(row)}. ${waiting(row)}${oldest(row)}.`,
  },
  held: {
    label: "Held",
    tone: "warn",
    why: (row) =>
      `${row.paused ? "It is paused" : "It has no channel yet"}. ${waiting(row)}${oldest(row)}.`,
  },
  behind: {
    label: "Falling behind",
    tone: "warn",
    why: (row) =>
      `${rate(row.in_rate)} a second come in and ${rate(row.out_rate)} are finished. ${waiting(row)}${oldest(row)}.`,
  },
  dead_letters: {
    label: "Dead letters",
    tone: "warn",
    why: (row) => `${plural(row.dead, "dead letter")} can be read and redriven.`,
  },
  paused: { label: "Paused", tone: "neutral" },
  waiting: { label: "Waiting", tone: "neutral" },
  idle: { label: "Idle", tone: "neutral" },
  ok: { label: "Flowing", tone: "good" },
};

/** Which messages to show first. @param {Row} row */
export const evidence = (row) =>
  row.status === "poison" ? "retried" : row.status === "dead_letters" ? "dead" : "";
