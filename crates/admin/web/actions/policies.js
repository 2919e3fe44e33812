// Setting and describing policies.

import { change } from "../lib/api.js";
import { bytes, plural, span } from "../lib/format.js";
import { readSize, readTime, readWhole, writeSize, writeTime } from "../lib/parse.js";
import { ROOT } from "../lib/router.js";
import { nameOf } from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { missed, vhostField } from "./queues.js";

/** @typedef {import("../lib/types.js").Policy} Policy */

const DEAD_LETTERS = "{topic}.{channel}.dead";

/** @type {[string, string][]} */
const OVERFLOWS = [
  ["", "Refuse publishes"],
  ["drop-oldest", "Drop the oldest"],
  ["refuse-and-dead-letter", "Refuse and dead-letter"],
];

/** @param {import("../lib/types.js").Retention | null | undefined} retention */
export const describeRetention = (retention) =>
  [
    retention?.age_ms && span(retention.age_ms / 1000),
    retention?.bytes && bytes(retention.bytes),
    retention?.count && plural(retention.count, "message"),
  ]
    .filter(Boolean)
    .join(" or ");

/** The rules that are set. @param {import("../lib/types.js").Rules | null | undefined} rules @returns {[string, string][]} */
export function describeRules(rules) {
  const cap = [
    rules?.max_length !== undefined && plural(rules.max_length, "message"),
    rules?.max_bytes !== undefined && bytes(rules.max_bytes),
  ];
  /** @type {[string, string | undefined][]} */
  const all = [
    ["Attempt limit", rules?.max_attempts?.toString()],
    ["Dead letters go to", rules?.dead_letter],
    ["Dead-letter exchange", rules?.dead_letter_exchange],
    ["Dead-letter key", rules?.dead_letter_key],
    ["Deleted if unused for", rules?.unused_ttl_ms ? span(rules.unused_ttl_ms / 1000) : ""],
    ["Time to live", rules?.ttl_ms === undefined ? "" : span(rules.ttl_ms / 1000)],
    ["Cap", cap.filter(Boolean).join(" or ")],
    ["When full", rules?.overflow],
    ["Retention", describeRetention(rules?.retention)],
  ];
  return all.flatMap(([label, value]) => (value ? [[label, value]] : []));
}

/** A pattern that fits this name alone. @param {string} name */
const only = (name) =>
  /\*|^re:/.test(name) ? `re:^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$` : name;

/** The usual cure for a poison message. @param {import("../lib/types.js").Queue} queue */
export const limitAttempts = (queue) =>
  ask({
    title: `Dead-letter policy for ${nameOf(queue)}`,
    text: "A message that has been delivered this many times is moved aside, where you can read it and later redrive it. Consumers need no change.",
    fields: [
      { name: "attempts", label: "Attempt limit", value: 5, required: true, half: true },
      {
        name: "name",
        label: "Policy name",
        value: `${queue.topic}.${queue.channel}.attempts`,
        required: true,
        half: true,
      },
      {
        name: "dead_letter",
        label: "Dead-letter topic",
        value: DEAD_LETTERS,
        required: true,
        hint: "It is created when first needed.",
      },
    ],
    verb: "Set policy",
    async run({ attempts, name, dead_letter }) {
      const policy = {
        topic: only(queue.topic),
        channel: only(queue.channel ?? ""),
        max_attempts: readWhole(attempts, "The attempt limit"),
        dead_letter,
      };
      return {
        done: `The policy ${name} is in force.`,
        warning: missed(
          await change("PUT", "policy", { namespace: queue.namespace, name }, policy),
        ),
      };
    },
  });

/** With no `name`, a new one. @param {Partial<Policy>} [policy] */
export function editPolicy(policy = {}) {
  const half = true;
  ask({
    title: policy.name ? `Policy ${policy.name}` : "New policy",
    fields: [
      !policy.name && { name: "name", label: "Name", required: true, half },
      !policy.name && vhostField(policy.namespace),
      {
        name: "topic",
        label: "Topics",
        value: policy.topic,
        placeholder: "orders*",
        required: true,
        half,
      },
      { name: "channel", label: "Channels", value: policy.channel, placeholder: "*", half },
      { name: "attempts", label: "Attempt limit", value: policy.max_attempts, half },
      {
        name: "dead_letter",
        label: "Dead-letter topic",
        value: policy.dead_letter,
        placeholder: DEAD_LETTERS,
        half,
      },
      {
        name: "ttl",
        label: "Time to live",
        value: writeTime(policy.ttl_ms),
        placeholder: "Such as 1h",
        half,
      },
      {
        name: "overflow",
        label: "When full",
        value: policy.overflow ?? "",
        options: OVERFLOWS,
        half,
      },
      { name: "length", label: "Most messages", value: policy.max_length, half },
      {
        name: "size",
        label: "Most bytes",
        value: writeSize(policy.max_bytes),
        placeholder: "Such as 1GiB",
        half,
      },
      {
        name: "age",
        label: "Retain for",
        value: writeTime(policy.retention?.age_ms),
        placeholder: "Such as 7d",
        half,
      },
      { name: "bytes", label: "Retain bytes", value: writeSize(policy.retention?.bytes), half },
      { name: "count", label: "Retain messages", value: policy.retention?.count, half },
      {
        name: "priority",
        label: "Priority",
        value: policy.priority || "",
        placeholder: "0; the highest wins",
        half,
      },
    ],
    verb: "Save",
    async run(form) {
      const retention = {
        age_ms: readTime(form.age, "Retain for"),
        bytes: readSize(form.bytes, "Retain bytes"),
        count: readWhole(form.count, "Retain messages"),
      };
      const name = policy.name ?? form.name;
      const reply = await change(
        "PUT",
        "policy",
        { namespace: form.namespace ?? policy.namespace ?? ROOT, name },
        {
          // What the form has no field for stays as it is.
          ...policy,
          nodes: undefined,
          namespace: undefined,
          topic: form.topic,
          channel: form.channel || undefined,
          priority: readWhole(form.priority, "Priority"),
          max_attempts: readWhole(form.attempts, "The attempt limit"),
          dead_letter: form.dead_letter || undefined,
          ttl_ms: readTime(form.ttl, "The time to live"),
          max_length: readWhole(form.length, "Most messages"),
          max_bytes: readSize(form.size, "Most bytes"),
          overflow: form.overflow || (policy.overflow && "refuse"),
          retention: Object.values(retention).some((value) => value !== undefined)
            ? retention
            : undefined,
        },
      );
      return { done: `The policy ${name} is in force.`, warning: missed(reply) };
    },
  });
}

/** A new one for this topic alone. @param {import("../lib/types.js").Queue} queue */
export const newPolicyFor = ({ namespace, topic, channel }) =>
  editPolicy({ namespace, topic: only(topic), channel: channel ? only(channel) : undefined });

/** @param {Policy} policy */
export const deletePolicy = ({ namespace, name }) =>
  ask({
    title: `Delete the policy ${name}?`,
    text: "Its rules stop applying at once. Finished messages that only its retention kept are dropped.",
    verb: "Delete",
    danger: true,
    run: async () => ({
      done: `Deleted the policy ${name}.`,
      warning: missed(await change("DELETE", "policy", { namespace, name })),
    }),
  });
