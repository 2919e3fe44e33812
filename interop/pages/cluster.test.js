// The pages of `weir admin`, in Chromium, over a Weir node and one that has only nsqd's API.

import assert from "node:assert/strict";
import { test } from "node:test";

import { admin, serve } from "../broker.js";
import { api, click, complete, consume, part, publish, sees, visit } from "./support.js";

const [weir, plain] = [await serve(), await serve("--admin-address=")];
const nodes = [weir, plain].flatMap(({ http }) => ["--nsqd-http-address", http]);
const address = await admin(...nodes, "--base-path=/ops/nsq");

test("nodes are summed and changed together, and a Weir node's messages are read", async (t) => {
  const page = await visit(t, address, "/ops/nsq/topics");
  await click(page, "New topic");
  await complete(page, "Create", { Name: "orders", "First channel": "billing" }, "Created orders");
  await publish(plain, "orders", "a", "b");
  await publish(weir, "orders", "the poison");
  await consume(t, weir, "orders", "billing", () => assert.fail());

  await page.getByRole("link", { name: "Overview" }).click();
  await part(page, "Needs attention").getByRole("link", { name: "orders / billing" }).click();
  await sees(part(page, "Messages"), "the poison");
  await sees(part(page, "Consumers"), weir.http);
  await sees(part(page, "Nodes").getByRole("row", { name: plain.http }), /^2$/);
  await click(page, "Set a dead-letter policy");
  await complete(page, "Set policy", {}, "is in force");
  await click(page, "Pause");
  await sees(page, "Paused orders / billing");
  assert.equal(
    (await api(weir, "GET", "channel", { topic: "orders", channel: "billing" })).paused,
    true,
  );
  await click(page, "Redrive 1");
  await complete(page, "Redrive", {}, "Redrove 1 message");

  await page.goto("/ops/nsq/topics/orders");
  await click(part(page, "Nodes").getByRole("row", { name: plain.http }), "Tombstone");
  await complete(page, "Tombstone", {}, "Tombstoned orders");
  await part(page, "Nodes").getByText(plain.http).waitFor({ state: "detached" });

  await part(page, "Nodes").getByRole("link", { name: weir.http }).click();
  await page.getByRole("link", { name: "Open this node alone" }).click();
  await page.getByRole("link", { name: "Exchanges" }).click();
  await sees(page, "amq.topic");
});

test("an unreachable node is a warning, and the rest is still shown", async (t) => {
  await publish(weir, "alive", "x");
  await plain.kill();
  const page = await visit(t, address, "/ops/nsq/topics");
  await sees(page, `${plain.http} does not answer`);
  await page.getByRole("link", { name: "alive" }).waitFor();
  await page.getByRole("link", { name: "Nodes" }).click();
  await sees(page.getByRole("row", { name: plain.http }), "Unreachable");
});
