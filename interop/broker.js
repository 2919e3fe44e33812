// A real broker, certificates and an auth server for the Node tests. They outlive every test,
// because nsqjs throws out of reach when a server hangs up on a deflate stream.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";

const here = import.meta.dirname;
const binary = process.env.WEIR_BINARY ?? join(here, "../target/debug/weir");

const scratch = mkdtempSync(join(tmpdir(), "weir-interop-"));
const stops = [];
after(async () => {
  await Promise.all(stops.map((stop) => stop()));
  rmSync(scratch, { recursive: true });
});
execFileSync(join(here, "make-certs.sh"), [scratch], { stdio: "pipe" });

/** The path of a file that make-certs.sh made. */
export const cert = (name) => join(scratch, name);

const LISTENERS = {
  tcp: "NSQ TCP",
  http: "NSQ HTTP",
  kubemq: "KubeMQ",
  amqp: "AMQP",
  admin: "Admin",
};

export async function serve(...flags) {
  const own = ["--data-path", mkdtempSync(join(scratch, "data-"))];
  own.push("--discovery-tcp-address=", "--discovery-http-address=", "--amqps-address=");
  own.push("--https-address=127.0.0.1:0");
  let child, exited;
  const broker = {
    tcp: "127.0.0.1:0",
    kubemq: "127.0.0.1:0",
    amqp: "127.0.0.1:0",
    http: "127.0.0.1:0",
    admin: "127.0.0.1:0",
    /** Starts it on the addresses that it had before, if any. */
    async start() {
      const args = ["serve", ...own, "--tcp-address", broker.tcp, "--http-address", broker.http];
      args.push("--kubemq-address", broker.kubemq, "--amqp-address", broker.amqp);
      args.push("--admin-address", broker.admin, ...flags);
      child = spawn(binary, args, { stdio: ["ignore", "pipe", "inherit"] });
      exited = once(child, "exit");
      for await (const line of createInterface(child.stdout)) {
        if (line.startsWith("Try it")) return;
        for (const [key, name] of Object.entries(LISTENERS)) {
          if (line.startsWith(`  ${name} `)) broker[key] = line.split(" ").at(-1);
        }
      }
      throw new Error("the broker did not start");
    },
    async kill() {
      child.kill("SIGKILL");
      await exited;
    },
  };
  stops.push(broker.kill);
  await broker.start();
  return broker;
}

/** Runs `weir admin`, and returns its address. */
export async function admin(...flags) {
  const args = ["admin", "--http-address=127.0.0.1:0", ...flags];
  const child = spawn(binary, args, { stdio: ["ignore", "inherit", "pipe"] });
  stops.push(() => child.kill("SIGKILL"));
  for await (const line of createInterface(child.stderr)) {
    if (line.includes("listening on")) return line.split(" ").at(-1);
  }
  throw new Error("weir admin did not start");
}

/** Grants everything to the secret `sesame`. Returns the broker's flag for it. */
export async function authServer() {
  const grant = { topic: ".*", channels: [".*"], permissions: ["publish", "subscribe"] };
  const server = createServer((request, response) => {
    const secret = new URL(request.url, "http://localhost").searchParams.get("secret");
    response.writeHead(secret === "sesame" ? 200 : 403);
    response.end(JSON.stringify({ ttl: 60, authorizations: [grant] }));
  });
  stops.push(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `--auth-http-address=127.0.0.1:${server.address().port}`;
}
