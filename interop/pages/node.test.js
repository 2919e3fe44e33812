// The pages of one node, in Chromium.

import assert from "node:assert/strict";
import { test } from "node:test";

import amqp from "amqplib";

import { serve } from "../broker.js";
import { api, click, complete, confirm, consume, part, publish, sees, visit } from "./support.js";

const broker = await serve();
const link = (within, name) => within.getByRole("link", { name, exact: true });

test("an operator finds the stuck queue, reads its poison message, and redrives it", async (t) => {
  const { promise: billed, resolve } = withResolvers();
  let isFixed = false;
  await consume(t, broker, "orders", "audit", () => {});
  await consume(t, broker, "orders", "billing", (body) => {
    if (body.includes("-1") && !isFixed) throw new Error("a negative total");
    if (body.includes("-1")) resolve(body);
  });
  const poison = '{"order":9007199254740993,"total":-1}';
  await publish(broker, "orders", '{"order":1,"total":5}', poison, '{"order":3,"total":8}');

  const page = await visit(t, broker.admin);
  const problems = part(page, "Needs attention");
  await sees(problems, "Poison message");
  assert.equal(await problems.getByRole("listitem").count(), 1);
  await link(problems, "orders / billing").click();

  const messages = part(page, "Messages");
  assert.equal(
    await messages.locator(".body").innerText(),
    '{\n  "order": 9007199254740993,\n  "total": -1\n}',
  );
  await click(messages, "Hex");
  await sees(messages, "7b 22 6f 72 64 65 72 22");

  await click(page, "Set a dead-letter policy");
  await complete(page, "Set policy", { "Attempt limit": "3" }, "is in force");
  await sees(page, "1 dead letter can be read and redriven");
  await messages.getByRole("button", { name: "Dead 1" }).click();
  await sees(messages, "Too many attempts");
  await sees(messages, "9007199254740993");

  isFixed = true;
  await click(page, "Redrive 1");
  await complete(page, "Redrive", {}, "Redrove 1 message");
  assert.equal(await billed, poison);
  await link(page, "Overview").click();
  await sees(page, "All is well");
  assert.equal(
    (await api(broker, "GET", "channel", { topic: "orders", channel: "audit" })).delivered_count,
    3,
  );
});

function withResolvers() {
  let resolve;
  const promise = new Promise((settle) => (resolve = settle));
  return { promise, resolve };
}

test("a queue is created, published to, paused, emptied and deleted, and asks before harm", async (t) => {
  const page = await visit(t, broker.admin, "/topics");
  const queue = { topic: "mail", channel: "send" };
  await click(page, "New topic");
  await complete(page, "Create", { Name: "mail", "First channel": "send" }, "Created mail");
  await link(page, "send").click();
  await page.getByRole("heading", { name: "send" }).waitFor();
  for (const [body, delay] of [
    ["now", ""],
    ["later", "1h"],
  ]) {
    await click(page, "Publish");
    await confirm(page, "Publish", { Body: body, Delay: delay, Header: "tenant: acme" });
    await sees(part(page, "Messages"), body);
  }
  await page.getByRole("button", { name: "Delayed 1" }).click();
  await part(page, "Messages").getByText("later").click();
  await sees(part(page, "Messages"), "acme");

  await click(page, "Pause");
  await sees(page, "It is paused. 1 message is waiting");
  await click(page, "Empty");
  await click(page, "Cancel");
  await click(page, "Delete");
  await confirm(page, "Delete", { "Type its name to confirm": "sned" });
  await sees(page.getByRole("dialog"), "That is not its name");
  await page.keyboard.press("Escape");
  const { paused, depth, delayed } = await api(broker, "GET", "channel", queue);
  assert.deepEqual([paused, depth, delayed], [true, 1, 1]);

  await click(page, "Empty");
  await complete(page, "Empty", {}, "Dropped 2 messages");
  await click(page, "Delete");
  await complete(page, "Delete", {}, "Deleted mail / send");
  await sees(page, "No channels");
  await page.goBack();
  await sees(page, "Not found");
});

test("one message is discarded, and a policy is checked, saved and edited", async (t) => {
  await api(broker, "POST", "channel", { topic: "jobs", channel: "run" });
  await publish(broker, "jobs", '{"cut": ', Buffer.from([0xff, 0, 1]));
  const page = await visit(t, broker.admin, "/topics/jobs/run");
  await sees(page, "ff 00 01");
  await page.getByText('{"cut":').click();
  await sees(page, "Not valid JSON");
  await click(page, "Discard");
  await complete(page, "Discard", {}, "Discarded");
  assert.equal((await api(broker, "GET", "channel", { topic: "jobs", channel: "run" })).depth, 1);

  await link(page, "Policies").click();
  await click(page, "New policy");
  await confirm(page, "Save", {
    Name: "caps",
    Topics: "job*",
    "Time to live": "soon",
    "Most bytes": "2 MiB",
  });
  await sees(page.getByRole("dialog"), "The time to live must be a time such as");
  await complete(page, "Save", { "Time to live": "1h30m" }, "caps is in force");
  await click(page.getByRole("row", { name: "caps" }), "Edit");
  await confirm(page, "Save", { "Most messages": "7" });
  await sees(page, "7 messages or 2 MiB");
  const { ttl_ms, max_bytes, max_length } = await api(broker, "GET", "policy", { name: "caps" });
  assert.deepEqual([ttl_ms, max_bytes, max_length], [5_400_000, 2 << 20, 7]);
});

test("markup in names, clients, headers and bodies stays text", async (t) => {
  const markup = `<img src=x onerror=alert(1)>"'/../?#%&`;
  const connection = await amqp.connect(`amqp://guest:guest@${broker.amqp}`, {
    clientProperties: { connection_name: markup },
  });
  connection.on("error", () => {});
  const channel = await connection.createConfirmChannel();
  await channel.assertExchange(markup, "topic");
  await channel.assertQueue(markup);
  await channel.bindQueue(markup, markup, markup);
  channel.publish(markup, markup, Buffer.from(markup), { headers: { [markup]: markup } });
  await channel.waitForConfirms();
  await channel.consume(markup, () => {});

  const page = await visit(t, broker.admin, "/exchanges");
  await link(page, markup).click();
  await link(part(page, "Bindings"), markup).click();
  await link(part(page, "Channels"), "default").click();
  await link(part(page, "Consumers"), markup).waitFor();
  await page.reload();
  await page.locator("summary").click();
  assert.equal(await page.locator(".body").innerText(), markup);
  assert.equal(await page.locator("main img").count(), 0);
  await link(part(page, "Consumers"), markup).click();
  await page.getByRole("heading", { name: markup }).waitFor();

  const closed = new Promise((resolve) => connection.on("close", resolve));
  await click(page, "Disconnect");
  await complete(page, "Disconnect", {}, "Disconnected");
  await closed;
  const injected = page.evaluate(() => (document.body.innerHTML = "<b>bold</b>"));
  await assert.rejects(injected, /TrustedHTML/);
  page.faults.length = 0;
});

test("a list is searched, sorted and paged, and its link shows the same", async (t) => {
  const names = Array.from({ length: 120 }, (_, n) => `bulk-${String(n).padStart(3, "0")}`);
  await Promise.all([...names, ".."].map((topic) => api(broker, "POST", "topic", { topic })));
  await publish(broker, "bulk-077", "one");
  await api(broker, "GET", "watch/summary", { fresh: true });
  const page = await visit(t, broker.admin, "/topics");
  const first = (shown) => shown.locator("tbody tr").first();
  await page.getByRole("searchbox").fill("BULK");
  await sees(page, "1–50 of 120");
  await click(page, "Next");
  await sees(first(page), "bulk-050");
  await click(page, "Waiting");
  await sees(first(page), "bulk-077");

  const shared = await visit(t, broker.admin, page.url());
  await sees(first(shared), "bulk-077");
  assert.equal(await shared.getByRole("searchbox").inputValue(), "BULK");
  await shared.getByRole("searchbox").fill("no such");
  await sees(shared, "No topics match");
  await shared.getByRole("searchbox").fill("..");
  await link(shared, "..").click();
  await shared.reload();
  await shared.getByRole("heading", { name: ".." }).waitFor();
  await sees(shared, "No channels");
});

test("the keyboard alone gets everywhere", async (t) => {
  await api(broker, "POST", "channel", { topic: "keyed", channel: "reader" });
  await api(broker, "GET", "watch/summary", { fresh: true });
  const page = await visit(t, broker.admin);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  await page.keyboard.type("gc");
  await page.getByRole("searchbox").waitFor();
  await page.keyboard.type("/keyed");
  await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "reader" }).waitFor();
  await page.keyboard.press("Control+k");
  await page.getByRole("combobox").fill("keye");
  await page.getByRole("option", { name: "keyed topic" }).waitFor();
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "keyed" }).waitFor();
});

test("every page fits a phone, in the dark", async (t) => {
  const page = await visit(t, broker.admin, "/", {
    viewport: { width: 360, height: 740 },
    colorScheme: "dark",
  });
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const lists = [
    "",
    "topics",
    "channels",
    "stores",
    "subjects",
    "exchanges",
    "clients",
    "policies",
    "nodes",
    "users",
  ];
  for (const path of [
    ...lists,
    "topics/jobs",
    "topics/jobs/run",
    "exchanges/amq.topic",
    `nodes/${broker.http}`,
  ]) {
    await page.goto(`/${path}`);
    await page.locator("main .card").first().waitFor();
    await page.waitForFunction(() => !document.querySelector(".loading"));
    assert.equal(await page.getByText(/could not be|Not found/).count(), 0, path);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, path);
  }
  const dark = await background();
  await click(page, "Switch between light and dark");
  await page.reload();
  await page.getByRole("navigation").waitFor();
  assert.notEqual(await background(), dark);
});

test("a new node says what to do, and a lost one says so until it is back", async (t) => {
  const fresh = await serve();
  const page = await visit(t, fresh.admin);
  await sees(page, "No topics yet");
  await fresh.kill();
  await sees(page, "What you see is out of date");
  await fresh.start();
  await page.getByText("out of date").waitFor({ state: "detached" });
});

test("a login is asked for, and a reader is offered no changes", async (t) => {
  const locked = await serve();
  for (const topic of ["public", "secret"])
    await api(locked, "POST", "channel", { topic, channel: "c" });
  const page = await visit(t, locked.admin, "/users");
  await click(page, "New user");
  await complete(page, "Save", { Name: "root", Password: "root's password" }, "Saved root");
  await click(page, "New user");
  await complete(
    page,
    "Save",
    { Name: "ann", Password: "ann's password", Rights: "read pub*" },
    "Saved ann",
  );
  await click(page, "Log out");
  await page.getByRole("button", { name: "Log in" }).waitFor();

  await page.goto("/topics/public/c");
  const logIn = async (password) => {
    await page.getByLabel("User").fill("ann");
    await page.getByLabel("Password").fill(password);
    await click(page, "Log in");
  };
  await logIn("a guess");
  await sees(page, "Wrong user name or password");
  await logIn("ann's password");
  await sees(part(page, "Messages"), "Every message has been finished");
  assert.equal(
    await page.getByRole("button", { name: /Publish|Pause|Empty|Delete|policy/ }).count(),
    0,
  );
  assert.equal(await link(page, "Users").count(), 0);
  await page.goto("/topics");
  await link(page, "public").waitFor();
  assert.equal(await page.getByText("secret").count(), 0);
  await page.goto("/topics/secret");
  await sees(page, "You may not see this");
});

test("exchanges, stores, rewinding and draining are all within reach", async (t) => {
  const node = await serve();
  const queue = { topic: "paid", channel: "default" };
  await api(node, "PUT", "policy", { name: "keep" }, { topic: "paid", retention: { count: 9 } });
  await api(node, "POST", "channel", queue);
  const page = await visit(t, node.admin, "/exchanges");
  await click(page, "New exchange");
  await complete(page, "Create", { Name: "shop" }, "Created shop");
  await click(page, "New binding");
  await complete(page, "Bind", { Named: "paid", "Routing key": "k" }, "Bound paid to shop");
  await click(page, "Publish");
  await confirm(page, "Publish", { "Routing key": "other", Body: "routed" });
  await sees(page.getByRole("dialog"), "it went nowhere");
  await complete(page, "Publish", { "Routing key": "k" }, "Published");
  await click(page, "Unbind");
  await complete(page, "Unbind", {}, "Unbound");

  await api(node, "POST", "discard", { ...queue, offsets: 0 });
  await page.goto("/topics/paid/default");
  await click(page, "Rewind");
  await complete(page, "Rewind", { "Or to an offset": "0" }, "1 message to deliver again");
  await sees(part(page, "Messages"), "routed");

  await link(page, "Stores").click();
  await click(page, "New store");
  await complete(page, "Create", { Name: "audit" }, "Created audit");
  await click(page, "Publish");
  await confirm(page, "Publish", { Body: "an event" });
  await sees(part(page, "Messages"), "an event");

  await page.goto(`/nodes/${node.http}`);
  await click(page, "Drain");
  await confirm(page, "Drain");
  await sees(page, "This node is draining");
  await click(page, "Stop draining");
  await sees(page, "takes messages again");

  await page.goto("/topics/paid");
  await click(page, "Empty");
  await complete(page, "Empty", {}, "Dropped 1 message");
  assert.equal((await api(node, "GET", "channel", queue)).depth, 0);
});
