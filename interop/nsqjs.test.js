// Unchanged nsqjs against the real broker.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import nsq from "nsqjs";

import { authServer, cert, serve } from "./broker.js";

const numbered = (count) => Array.from({ length: count }, (_, n) => String(n).padStart(4, "0"));
const tlsFlags = ["--tls-cert", cert("server.pem"), "--tls-key", cert("server.key")];
const ca = readFileSync(cert("ca.pem"));

async function writer(t, broker, options = {}) {
  const [host, port] = broker.tcp.split(":");
  const client = new nsq.Writer(host, Number(port), options);
  client.connect();
  await once(client, "ready");
  client.on("error", (error) => t.diagnostic(error.message));
  t.after(() => client.close());
  return {
    publish: promisify(client.publish.bind(client, "jobs")),
    defer: promisify(client.deferPublish.bind(client, "jobs")),
  };
}

function reader(t, broker, options = {}) {
  const client = new nsq.Reader("jobs", "work", { nsqdTCPAddresses: broker.tcp, ...options });
  const inbox = new Readable({ objectMode: true, read() {} });
  const messages = inbox[Symbol.asyncIterator]();
  client.on("message", (message) => inbox.push(message));
  client.on("error", (error) => t.diagnostic(error.message));
  client.connect();
  t.after(() => client.close());

  const next = async () => (await messages.next()).value;
  async function consume(count) {
    const bodies = [];
    while (bodies.length < count) {
      const message = await next();
      message.finish();
      bodies.push(message.body.toString());
    }
    return bodies;
  }
  return { inbox, next, consume };
}

for (const tls of [false, true]) {
  for (const codec of [undefined, "snappy", "deflate"]) {
    test(`publish and consume with tls: ${tls}, compression: ${codec ?? "none"}`, async (t) => {
      const broker = await serve(...tlsFlags, `--tls-required=${tls}`);
      const options = { tls, ca, ...(codec && { [codec]: true }) };
      const { publish } = await writer(t, broker, options);
      const { consume } = reader(t, broker, { maxInFlight: 20, ...options });

      const [large, batch] = [randomBytes(100_000).toString("base64"), numbered(500)];
      await publish(large);
      await publish(batch);
      assert.deepEqual(await consume(501), [large, ...batch]);
    });
  }
}

test("a deferred message waits", async (t) => {
  const broker = await serve();
  const { defer } = await writer(t, broker);
  const started = performance.now();
  await defer(["later"], 500);
  assert.deepEqual(await reader(t, broker).consume(1), ["later"]);
  assert.ok(performance.now() - started >= 500);
});

test("a requeued message comes back", async (t) => {
  const broker = await serve();
  await (await writer(t, broker)).publish("again");
  const { next } = reader(t, broker);
  const first = await next();
  first.requeue(50, false);
  const second = await next();
  second.finish();
  assert.deepEqual([second.id, second.timestamp, second.attempts], [first.id, first.timestamp, 2]);
});

test("touches and heartbeats keep a slow handler going", async (t) => {
  const broker = await serve();
  const { publish } = await writer(t, broker, { heartbeatInterval: 1 });
  const options = { heartbeatInterval: 1, messageTimeout: 1000, maxInFlight: 2 };
  const { inbox, next, consume } = reader(t, broker, options);
  await publish("slow");
  const message = await next();
  for (let touches = 0; touches < 12; touches++) {
    await sleep(200);
    message.touch();
  }
  assert.equal(inbox.readableLength, 0);
  message.finish();
  await publish("still connected");
  assert.deepEqual(await consume(1), ["still connected"]);
});

test("AUTH with a client certificate", async (t) => {
  const verify = ["--tls-client-auth-policy=require-verify", "--tls-root-ca-file", cert("ca.pem")];
  const broker = await serve(await authServer(), ...tlsFlags, ...verify);
  const [pem, key] = ["v1.pem", "v1.key"].map((name) => readFileSync(cert(name)));
  const own = { tls: true, ca, cert: pem, key };
  await assert.rejects(writer(t, broker, { ...own, authSecret: "wrong" }), /E_AUTH_FAILED/);

  const options = { ...own, authSecret: "sesame" };
  await (await writer(t, broker, options)).publish("secret");
  assert.deepEqual(await reader(t, broker, options).consume(1), ["secret"]);
});

test("a reader reconnects after a kill, and nothing confirmed is lost", async (t) => {
  const broker = await serve();
  const bodies = numbered(1000);
  await (await writer(t, broker)).publish(bodies);
  const { next, consume } = reader(t, broker, { lookupdPollInterval: 1 });
  await next();
  await broker.kill();
  await broker.start();
  assert.deepEqual((await consume(1000)).toSorted(), bodies);
});
