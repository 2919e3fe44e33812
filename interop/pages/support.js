// Chromium, and the clients that give the pages something to show.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { after } from "node:test";

import nsq from "nsqjs";
import { chromium } from "playwright-core";

const executablePath =
  process.env.CHROMIUM ?? execFileSync("which", ["chromium"]).toString().trim();
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/**
 * A page that fails its test if a script throws, the content security policy is broken, or anything
 * is asked of another server.
 */
export async function visit(t, address, path = "/", options = {}) {
  const baseURL = `http://${address}`;
  const context = await browser.newContext({
    baseURL,
    viewport: { width: 1280, height: 900 },
    ...options,
  });
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script showed: ${dialog.message()}`));
  page.on(
    "request",
    (request) => new URL(request.url()).origin === baseURL || faults.push(request.url()),
  );
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  page.faults = faults;
  await page.goto(path);
  return page;
}

/** The part of a page that has this heading. */
export const part = (page, name) => page.getByRole("region", { name, exact: true });

export const click = (within, name) => within.getByRole("button", { name, exact: true }).click();

export const sees = (within, text) => within.getByText(text).first().waitFor();

/** Fills in the open dialog, by label, and confirms it. */
export async function confirm(page, verb, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields))
    await dialog.getByLabel(label, { exact: true }).fill(value);
  await click(dialog, verb);
}

/** The same, and waits for the notice that it is done. */
export async function complete(page, verb, fields, notice) {
  await confirm(page, verb, fields);
  await sees(page.locator(".toasts"), notice);
}

/** A request to Weir's own API that must succeed. */
export async function api(broker, method, path, query = {}, body) {
  const url = `http://${broker.admin}/api/v1/${path}?${new URLSearchParams(query)}`;
  const response = await fetch(url, {
    method,
    headers: broker.headers,
    ...(body && { body: JSON.stringify(body) }),
  });
  const reply = await response.json();
  assert.equal(response.status, 200, JSON.stringify(reply));
  return reply;
}

export async function publish(broker, topic, ...bodies) {
  for (const body of bodies) {
    const response = await fetch(`http://${broker.http}/pub?topic=${topic}`, {
      method: "POST",
      body,
    });
    assert.equal(await response.text(), "OK");
  }
}

/** An unchanged NSQ consumer that finishes what `handle` takes, and requeues what it throws at. */
export async function consume(t, broker, topic, channel, handle, options = {}) {
  const reader = new nsq.Reader(topic, channel, { nsqdTCPAddresses: broker.tcp, ...options });
  reader.on("error", (error) => t.diagnostic(error.message));
  reader.on("message", (message) => {
    try {
      handle(message.body.toString());
      message.finish();
    } catch {
      message.requeue(50, false);
    }
  });
  reader.connect();
  t.after(() => reader.close());
  await once(reader, "nsqd_connected");
  return reader;
}
