// Unchanged amqplib against the real broker, or against the RabbitMQ at RABBITMQ_ADDRESS.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";

import amqp from "amqplib";

import { serve } from "./broker.js";

const rabbit = process.env.RABBITMQ_ADDRESS;
const address = rabbit ?? (await serve()).amqp;

async function open(t, query = "", options = {}) {
  const connection = await amqp.connect(`amqp://guest:guest@${address}${query}`, options);
  t.after(() => connection.close());
  const channel = await connection.createConfirmChannel();
  const { queue } = await channel.assertQueue(randomUUID());
  return { connection, channel, queue };
}

/** Consumes and acknowledges `count` messages. */
function take(channel, queue, count) {
  const got = [];
  return new Promise((resolve, reject) => {
    const handle = (message) => {
      channel.ack(message);
      if (got.push(message) === count) resolve(got);
    };
    channel.consume(queue, handle).catch(reject);
  });
}

test("pipelined publishes are confirmed and arrive in order", async (t) => {
  const { channel, queue } = await open(t);
  const bodies = Array.from({ length: 5000 }, (_, n) => String(n));
  for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body), { persistent: true });
  await channel.waitForConfirms();
  await channel.prefetch(100);
  const got = await take(channel, queue, bodies.length);
  assert.deepEqual(got.map(({ content }) => String(content)), bodies);
  assert.equal((await channel.checkQueue(queue)).messageCount, 0);
});

test("each of a pipeline's publishes gets its own verdict", async (t) => {
  const { channel, queue } = await open(t);
  const limit = { maxLength: 2, arguments: { "x-overflow": "reject-publish" } };
  const small = (await channel.assertQueue(randomUUID(), limit)).queue;
  const send = (to) =>
    new Promise((resolve) => channel.sendToQueue(to, Buffer.from("x"), {}, (no) => resolve(!no)));
  const verdicts = await Promise.all([small, queue, small, small, queue, small, "none"].map(send));
  assert.deepEqual(verdicts, [true, true, true, false, true, false, true]);
});

test("channels interleave large bodies", async (t) => {
  const { connection, channel, queue } = await open(t, "?frameMax=8192");
  const body = randomBytes(1 << 20);
  const senders = await Promise.all([1, 2, 3].map(() => connection.createConfirmChannel()));
  for (const sender of senders) sender.sendToQueue(queue, body);
  for (const { content } of await take(channel, queue, 3)) assert.ok(content.equals(body));
});

test("every type of header passes through a topic exchange, after an AMQPLAIN login", async (t) => {
  const credentials = amqp.credentials.amqplain("guest", "guest");
  const { channel, queue } = await open(t, "", { credentials });
  const headers = { byte: -1, short: 300, int: 70000, long: 2 ** 40, half: 0.5, no: false };
  Object.assign(headers, { raw: Buffer.from([255]), none: null, deep: [{ a: ["é"] }] });
  await channel.bindQueue(queue, "amq.topic", `${queue}.#`);
  channel.publish("amq.topic", `${queue}.a.b`, Buffer.alloc(0), { headers });
  const [got] = await take(channel, queue, 1);
  assert.deepEqual(got.properties.headers, headers);
});

test("returns, cancellations and errors reach their handlers", async (t) => {
  const { connection, channel, queue } = await open(t);
  channel.sendToQueue("none", Buffer.from("back"), { mandatory: true });
  const [returned] = await once(channel, "return");
  assert.deepEqual([returned.fields.replyCode, String(returned.content)], [312, "back"]);

  let handle;
  const cancelled = new Promise((resolve) => (handle = resolve));
  assert.match((await channel.consume(queue, handle)).consumerTag, /^amq\.ctag-/);
  await channel.deleteQueue(queue);
  assert.equal(await cancelled, null);

  const failed = once(channel, "error");
  await assert.rejects(channel.checkQueue(queue), { code: 404 });
  await failed;
  await (await connection.createChannel()).cancel("unknown");
});

test("a frameMax of 4096, once the default, is accepted", { todo: rabbit && "RabbitMQ needs 8192" }, async (t) => {
  const { channel, queue } = await open(t, "?frameMax=4096");
  const body = randomBytes(20_000);
  channel.sendToQueue(queue, body);
  assert.ok((await take(channel, queue, 1))[0].content.equals(body));
});
