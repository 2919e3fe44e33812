// What can be done to a topic or channel.

import { change, get, request } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { readPairs, readTime, readWhole } from "../lib/parse.js";
import { go, link, linkTo, ROOT, STORES } from "../lib/router.js";
import { summary } from "../lib/summary.js";
import { nameOf } from "../parts/basics.js";
import { act, ask } from "../parts/dialog.js";

/** @typedef {import("../lib/types.js").Queue} Queue */
/** @typedef {import("../lib/types.js").Row} Row */

/** Only the names, for a query. @param {Queue} queue @returns {Queue} */
export const names = ({ namespace, topic, channel }) => ({ namespace, topic, channel });

/** In a cluster, a change may reach only some of the nodes. @param {{warnings?: string[]}} reply */
export const missed = ({ warnings }) =>
  warnings?.length ? `But not everywhere: ${warnings.join("; ")}` : "";

/** @param {Row} row */
const noun = (row) => (row.kind === "dead_letters" ? "topic" : row.kind);

/** @returns {import("../parts/dialog.js").Field | false} */
export const vhostField = (value = ROOT) =>
  !summary.value.cluster && {
    name: "namespace",
    label: "Vhost",
    value,
    required: true,
    half: true,
  };

export const createTopic = () =>
  ask({
    title: "New topic",
    fields: [
      { name: "topic", label: "Name", required: true },
      {
        name: "channel",
        label: "First channel",
        placeholder: "None",
        half: !summary.value.cluster,
      },
      vhostField(),
    ],
    verb: "Create",
    async run({ namespace = ROOT, topic, channel }) {
      const reply = await change("POST", channel ? "channel" : "topic", {
        namespace,
        topic,
        channel,
      });
      return {
        done: `Created ${topic}.`,
        warning: missed(reply),
        next: () => go(linkTo({ namespace, topic })),
      };
    },
  });

export const createStore = () =>
  ask({
    title: "New store",
    fields: [{ name: "topic", label: "Name", required: true }],
    verb: "Create",
    async run({ topic }) {
      await change("POST", "topic", { namespace: STORES, topic });
      return { done: `Created ${topic}.`, next: () => go(linkTo({ namespace: STORES, topic })) };
    },
  });

/** @param {Queue} topic */
export const createChannel = (topic) =>
  ask({
    title: `New channel of ${topic.topic}`,
    text: "It gets a copy of every message from now on, and keeps each until a consumer finishes it.",
    fields: [{ name: "channel", label: "Name", required: true }],
    verb: "Create",
    run: async ({ channel }) => ({
      done: `Created ${channel}.`,
      warning: missed(await change("POST", "channel", { ...names(topic), channel })),
    }),
  });

/** @param {Row} row */
export const togglePause = (row) =>
  act(async () => ({
    done: `${row.paused ? "Resumed" : "Paused"} ${nameOf(row)}.`,
    warning: missed(await change("POST", row.paused ? "unpause" : "pause", names(row))),
  }));

/** @param {Row} row */
export const purge = (row) =>
  ask({
    title: `Empty ${nameOf(row)}?`,
    text: row.channel
      ? `This drops all of its waiting, delayed and in-flight messages: ${plural(row.depth + row.delayed + row.in_flight, "message")} just now. It cannot be undone.`
      : `This drops the messages that the ${noun(row)} holds. It cannot be undone.`,
    fields: [
      row.channels > 0 &&
        !row.kept && {
          name: "all",
          label: `And those of its ${plural(row.channels, "channel")}`,
          type: "checkbox",
          value: row.channels === 1 && !row.paused,
          hint: "A topic itself holds only what came while it was paused.",
        },
    ],
    verb: "Empty",
    danger: true,
    async run({ all }) {
      const below = all ? (await get("watch/channels", { ...names(row), limit: 0 })).items : [];
      const replies = [];
      for (const queue of [row, ...below])
        replies.push(await change("POST", "purge", names(queue)));
      // nsqd does not say how many.
      const dropped = replies.reduce((sum, { purged }) => sum + purged, 0);
      return {
        done: dropped >= 0 ? `Dropped ${plural(dropped, "message")}.` : `Emptied ${nameOf(row)}.`,
        warning: replies.map(missed).find(Boolean),
      };
    },
  });

/** @param {Row} row */
export function remove(row) {
  const [name, held] = [
    row.channel ?? row.topic,
    row.kept + row.depth + row.delayed + row.in_flight,
  ];
  const parent = row.channel
    ? linkTo({ ...names(row), channel: null })
    : link([row.kind === "store" ? "stores" : "topics"]);
  ask({
    title: `Delete ${nameOf(row)}?`,
    text: `This deletes the ${noun(row)}${row.channels ? ` and its ${plural(row.channels, "channel")}` : ""}, with ${plural(held, "message")}. It cannot be undone.`,
    fields: [
      held > 0 && {
        name: "name",
        label: "Type its name to confirm",
        placeholder: name,
        required: true,
      },
    ],
    verb: "Delete",
    danger: true,
    async run(typed) {
      if (held > 0 && typed.name.trim() !== name.trim())
        throw new Error(`That is not its name, which is “${name}”.`);
      const reply = await change("DELETE", row.channel ? "channel" : "topic", names(row));
      return { done: `Deleted ${nameOf(row)}.`, warning: missed(reply), next: () => go(parent) };
    },
  });
}

/** @param {string} topic @param {string} node */
export const tombstone = (topic, node) =>
  ask({
    title: `Tombstone ${topic} on ${node}?`,
    text: "The lookupds stop sending consumers to this node for the topic, and the topic is deleted there with all its messages. Other nodes keep theirs. It cannot be undone.",
    verb: "Tombstone",
    danger: true,
    async run() {
      const { message } = await request(link(["api", "nodes", node], { node: "" }), {
        method: "DELETE",
        body: JSON.stringify({ topic }),
      });
      return { done: `Tombstoned ${topic} on ${node}.`, warning: message };
    },
  });

/** @param {Queue | {namespace: string, exchange: string}} to */
export function publish(to) {
  const routed = "exchange" in to;
  const plain = summary.value.cluster;
  ask({
    title: `Publish to ${routed ? to.exchange : nameOf(to)}`,
    text:
      !routed && to.channel
        ? "Only this channel gets it. Its consumers treat it like any other message."
        : "Consumers treat it like any other message.",
    fields: [
      routed && { name: "key", label: "Routing key" },
      {
        name: "body",
        label: "Body",
        type: "textarea",
        required: true,
        placeholder: '{"hello": "world"}',
      },
      !plain && { name: "header", label: "Header", placeholder: "name: value", half: true },
      !routed && {
        name: "delay",
        label: "Delay",
        placeholder: "Such as 30s",
        half: !plain,
      },
    ],
    verb: "Publish",
    async run({ key, body, header = "", delay = "" }) {
      const message = {
        body,
        headers: readPairs(header, "The header"),
        delay_ms: readTime(delay, "The delay"),
      };
      const { published } = await change(
        "POST",
        "messages",
        routed ? { ...to, key } : names(to),
        message,
      );
      if (!published) throw new Error("No binding fits this message, so it went nowhere.");
      return "Published.";
    },
  });
}

/** @param {import("../lib/router.js").Query} which @param {string} title */
export const redrive = (which, title) =>
  ask({
    title,
    text: "Each goes back to the channel that it came from, and to no other, with its attempts reset. One that fails again dies again.",
    fields: [!which.offsets && { name: "limit", label: "At most", placeholder: "All of them" }],
    verb: "Redrive",
    async run({ limit = "" }) {
      const most = readWhole(limit, "The limit");
      if (most !== undefined && most < 1) throw new Error("The limit must be at least 1.");
      const reply = await change("POST", "redrive", { ...which, limit: most });
      const left = reply.left ? `${reply.left} could not go back: ${reply.why}` : missed(reply);
      return { done: `Redrove ${plural(reply.redriven, "message")}.`, warning: left };
    },
  });

/** @param {Queue} queue @param {string} [position] a store's or stream's */
export const rewind = (queue, position) =>
  ask({
    title: `Rewind ${position ?? nameOf(queue)}`,
    text: "Messages from that point on are delivered again, finished or not. It can go back as far as retention has kept.",
    fields: [
      { name: "at", label: "To a time", type: "datetime-local", half: true },
      { name: "offset", label: "Or to an offset", half: true },
    ],
    verb: "Rewind",
    danger: true,
    async run({ at, offset }) {
      if (!at === !offset) throw new Error("Give either a time or an offset.");
      const to = { at: at && new Date(at).getTime(), offset: readWhole(offset, "The offset") };
      const reply = await change("POST", "rewind", { ...names(queue), position, ...to });
      return `Rewound to offset ${reply.offset}: ${plural(reply.replayed, "message")} to deliver again.`;
    },
  });
