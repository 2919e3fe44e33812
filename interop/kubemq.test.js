// Every pattern through KubeMQ's Node SDK, `kubemq-js`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import kubemq from "kubemq-js";
import { serve } from "./broker.js";

const { kubemq: address } = await serve();

const bytes = (text) => Buffer.from(text);
const text = ({ body }) => Buffer.from(body).toString();

function connect(t, Client) {
  const client = new Client({ address, clientId: "ann", reconnectInterval: 0 });
  t.after(() => client.close());
  return client;
}

async function until(attempt) {
  for (const deadline = Date.now() + 20_000; Date.now() < deadline; await sleep(20)) {
    const outcome = await attempt();
    if (outcome) return outcome;
  }
  assert.fail("gave up waiting");
}

async function subscribe(t, client, request, receive) {
  const subscription = await client.subscribe(request, (error, got) => error || receive(got));
  t.after(() => subscription.unsubscribe());
}

test("events, sent alone and on a stream", async (t) => {
  const [client, got] = [connect(t, kubemq.EventsClient), []];
  await subscribe(t, client, { channel: "news.>", group: "group" }, (event) => got.push(event));
  const event = { channel: "news.a.b", metadata: "about" };
  // Nothing tells the SDK's caller when a subscription is in force.
  await until(async () => (await client.send({ ...event, body: bytes("alone") })) && got.length);
  assert.deepEqual([got[0].channel, got[0].metadata, text(got[0])], ["news.a.b", "about", "alone"]);
  assert.equal(got[0].tags.get("x-kubemq-client-id"), "ann");

  const stream = await client.stream(() => {});
  stream.write({ ...event, body: bytes("streamed") });
  await until(() => text(got.at(-1)) === "streamed");
  stream.end();
});

test("a store replays from a sequence and goes on live", async (t) => {
  const [client, got, results] = [connect(t, kubemq.EventsStoreClient), [], []];
  for (const body of ["1", "2", "3"]) {
    assert.ok((await client.send({ channel: "log", body: bytes(body) })).sent);
  }
  const start = { requestType: kubemq.EventStoreType.StartAtSequence, requestTypeValue: 2 };
  await subscribe(t, client, { channel: "log", ...start }, (event) => got.push(event));
  const stream = await client.stream((_, result) => result && results.push(result));
  stream.write({ channel: "log", id: "last", body: bytes("4") });
  await until(() => got.length === 3 && results.length === 1);
  stream.end();
  assert.deepEqual([results[0].id, results[0].sent], ["last", true]);
  assert.deepEqual(
    got.map((event) => `${event.sequence} ${text(event)}`),
    ["2 2", "3 3", "4 4"],
  );
});

for (const name of ["CommandsClient", "QueriesClient"]) {
  test(`requests through ${name}`, async (t) => {
    const client = connect(t, kubemq[name]);
    const send = () => client.send({ channel: "shout", body: bytes("hello"), timeout: 200 });
    await assert.rejects(send(), /Error 301: timeout for request message/);
    await subscribe(t, client, { channel: "shout" }, (request) => {
      const [{ id, replyChannel }, body] = [request, bytes(text(request).toUpperCase())];
      client.response({ id, replyChannel, clientId: "bob", executed: true, body });
    });
    const response = await until(() => send().catch(() => null));
    assert.deepEqual([response.executed, response.clientId], [true, "bob"]);
    if (name === "QueriesClient") assert.equal(text(response), "HELLO");
  });
}

const wanted = (channel, count) => ({ channel, maxNumberOfMessages: count, waitTimeoutSeconds: 9 });

test("queues: send, batch, delay, peek, pull and ack all", async (t) => {
  const [client, channel] = [connect(t, kubemq.QueuesClient), "jobs"];
  await client.send({ channel, body: bytes("late"), policy: { delaySeconds: 1 } });
  await client.batch(["a", "b"].map((body) => ({ channel, body: bytes(body) })));
  assert.deepEqual((await client.peek(wanted(channel, 2))).messages.map(text), ["a", "b"]);
  assert.deepEqual((await client.pull(wanted(channel, 3))).messages.map(text), ["a", "b", "late"]);
  await client.send({ channel, body: bytes("c") });
  assert.equal((await client.ackAll({ channel, waitTimeoutSeconds: 1 })).affectedMessages, 1);
});

test("queues: every step of a transaction", async (t) => {
  const [client, seen] = [connect(t, kubemq.QueuesClient), []];
  const transact = (channel, act) =>
    client.transaction({ channel, visibilitySeconds: 60, waitTimeoutSeconds: 9 }, (error, held) => {
      if (error) seen.push(error.message);
      if (!held) return;
      seen.push(`${channel} ${text(held.message)} ${held.message.attributes.receiveCount}`);
      act(held);
    });
  const policy = { maxReceiveCount: 2, maxReceiveQueue: "dead" };
  await client.send({ channel: "first", body: bytes("a"), policy });
  await transact("first", (held) => held.reject());
  await transact("first", (held) => held.extendVisibility(1));
  await transact("dead", (held) => held.resendToChannel("second"));
  await transact("second", (held) => held.resendNewMessage({ channel: "third", body: bytes("b") }));
  await transact("third", (held) => held.ack());
  const expired = "Error 129: current visibility timer expired";
  assert.deepEqual(seen, ["first a 1", "first a 2", expired, "dead a 1", "second a 1", "third b 1"]);
});
