// What the pages cost, and how they fare at scale. With a release build in WEIR_BINARY:
//   node interop/pages/measure.js cost
//   node interop/pages/measure.js scale

import { execFile } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { promisify } from "node:util";

import { serve } from "../broker.js";
import { api, click, sees, visit } from "./support.js";

const MANY = 10_000;
const ROUNDS = 6;
/** All that an open overview asks for, every two seconds. */
const DASHBOARD = [
  ["watch/summary", {}],
  ["watch/history", { range: "5m" }],
  ["watch/channels", { sort: "-in_rate", limit: 6 }],
];

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function timed(work) {
  const began = performance.now();
  await work();
  return Math.round(performance.now() - began);
}

async function batchRate(broker) {
  const args = [
    "bench",
    "batch",
    "--json",
    "--duration=3s",
    "--address",
    broker.tcp,
    "--nsqd-http-address",
    broker.http,
  ];
  const { stdout } = await promisify(execFile)(process.env.WEIR_BINARY, args);
  return Math.round(JSON.parse(stdout).end_to_end.messages_per_second);
}

/** The requests are replayed, since a browser on the same cores would take them from the broker. */
async function cost() {
  const [plain, watched] = [await serve("--admin-address="), await serve()];
  const rates = { plain: [], watched: [] };
  for (let round = 0; round < ROUNDS; round++) {
    for (const name of round % 2 ? ["plain", "watched"] : ["watched", "plain"]) {
      const ask = () => DASHBOARD.map(([path, query]) => api(watched, "GET", path, query));
      const timer = name === "watched" ? setInterval(ask, 2000) : undefined;
      rates[name].push(await batchRate(name === "watched" ? watched : plain));
      clearInterval(timer);
    }
  }
  console.log(rates, `ratio of medians: ${median(rates.watched) / median(rates.plain)}`);
}

/** Each topic has a channel, and each channel a consumer. */
async function scale(t) {
  const broker = await serve();
  const [host, port] = broker.tcp.split(":");
  async function subscribe(n) {
    const socket = connect(Number(port), host).on("error", () => {});
    socket.on("data", (data) => data.includes("_heartbeat_") && socket.write("NOP\n"));
    t.after(() => socket.destroy());
    socket.write(`  V2SUB topic-${n} work\nRDY 1\n`);
    await once(socket, "data");
  }
  for (let first = 0; first < MANY; first += 250) {
    await Promise.all(Array.from({ length: 250 }, (_, n) => subscribe(first + n)));
  }
  const ms = {};
  const requests = [
    ["watch/summary", { fresh: true }],
    ...DASHBOARD,
    ["watch/topics", { sort: "-depth", limit: 50 }],
    ["clients", { sort: "name", limit: 50 }],
  ];
  for (const [path, query] of requests) {
    const times = [];
    while (times.length < 9) times.push(await timed(() => api(broker, "GET", path, query)));
    ms[`${path}?${new URLSearchParams(query)}`] = median(times);
  }

  const page = await visit(t, broker.admin);
  const open = (name, text) => async () => {
    await page.getByRole("navigation").getByRole("link", { name }).click();
    await sees(page, text);
  };
  await sees(page, "Busiest channels");
  ms["load the overview"] = await timed(() =>
    page.reload().then(() => sees(page, "Busiest channels")),
  );
  ms["open the clients"] = await timed(open("Clients", "of 10,000"));
  ms["open the topics"] = await timed(open("Topics", /^topic-0$/));
  ms["turn a page"] = await timed(() =>
    click(page, "Next").then(() => page.getByText(/^topic-0$/).waitFor({ state: "detached" })),
  );
  ms["search"] = await timed(() =>
    page
      .getByRole("searchbox")
      .fill("9876")
      .then(() => sees(page, "topic-9876")),
  );
  console.table(ms);
}

test(process.argv[2], { cost, scale }[process.argv[2]]);
