#!/usr/bin/env python3
"""Measure /lookup on Weir and nsqlookupd side by side, and print the ratios as Markdown.

Each lookupd has 100 nodes and 1,000 topics of two channels registered, and wrk asks for
one topic after another. They take turns over several rounds, and medians are reported.
"""

import argparse
import http.client
import json
import re
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compare_common import MeasurementError, free_ports, log, positive, program, row, verdict

HOST = "127.0.0.1"
NODES, TOPICS, CHANNELS = 100, 1000, ("billing", "archive")
NODES_PER_TOPIC = (3, NODES)
# Without the header, Weir's answer is twice as long: it has the old clients' copy too.
ACCEPTS = {"go-nsq's": "application/vnd.nsq; version=1.0", "none": None}
TARGET = 2

ASK_IN_TURN = f"""
local requests, turn = {{}}, 0
function init()
  for n = 1, {TOPICS} do requests[n] = wrk.format(nil, "/lookup?topic=topic" .. (n - 1)) end
end
function request()
  turn = turn % {TOPICS} + 1
  return requests[turn]
end
"""


def connect(port: int, process: subprocess.Popen[bytes]) -> socket.socket:
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection((HOST, port), timeout=30)
        except ConnectionRefusedError:
            time.sleep(0.01)
    raise MeasurementError(f"{process.args!r} did not start")


def register(connection: socket.socket, node: int, nodes_per_topic: int) -> None:
    name = f"node{node}.test"
    identity = {"hostname": name, "broadcast_address": name, "version": "1.3.0"}
    body = json.dumps(identity | {"tcp_port": 4150, "http_port": 4151}).encode()
    topics = (topic for topic in range(TOPICS) if (node - topic) % NODES < nodes_per_topic)
    lines = [f"REGISTER topic{topic} {channel}\n" for topic in topics for channel in CHANNELS]
    hello = b"  V1IDENTIFY\n" + struct.pack(">I", len(body)) + body
    connection.sendall(hello + "".join(lines).encode())
    with connection.makefile("rb") as stream:
        for _ in range(1 + len(lines)):
            reply = stream.read(int.from_bytes(stream.read(4)))
            if not reply.startswith((b"OK", b"{")):
                raise MeasurementError(f"a registration was answered with {reply!r}")


def check(address: str, nodes_per_topic: int) -> None:
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        connection.request("GET", "/lookup?topic=topic0")
        answer = json.load(connection.getresponse())
    finally:
        connection.close()
    if (len(answer["producers"]), len(answer["channels"])) != (nodes_per_topic, len(CHANNELS)):
        raise MeasurementError(f"a lookup was answered with {answer}")


@contextmanager
def running(command: Sequence[str], nodes_per_topic: int) -> Iterator[str]:
    """A lookupd with every node registered. Yields its HTTP address."""
    tcp, web = free_ports(HOST, 2)
    # At its default level, nsqlookupd logs every request.
    flags = [f"--tcp-address={HOST}:{tcp}", f"--http-address={HOST}:{web}", "--log-level=fatal"]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen([*command, *flags]))
        stack.callback(process.kill)
        for node in range(NODES):
            register(stack.enter_context(connect(tcp, process)), node, nodes_per_topic)
        check(f"{HOST}:{web}", nodes_per_topic)
        yield f"{HOST}:{web}"


def rate(wrk: Sequence[str], address: str, accept: str | None) -> float:
    header = [f"--header=Accept: {accept}"] if accept else []
    report = subprocess.check_output([*wrk, *header, f"http://{address}"], text=True)
    found = re.search(r"Requests/sec:\s+([\d.]+)", report)
    if not found or "Non-2xx" in report or "Socket errors" in report:
        raise MeasurementError(f"not every lookup succeeded:\n{report}")
    return float(found[1])


def measure(
    commands: Sequence[Sequence[str]], wrk: Sequence[str], nodes_per_topic: int, rounds: int
) -> Iterator[str]:
    with ExitStack() as stack:
        addresses = [stack.enter_context(running(c, nodes_per_topic)) for c in commands]
        for name, accept in ACCEPTS.items():
            turns = [[rate(wrk, address, accept) for address in addresses] for _ in range(rounds)]
            log(f"{nodes_per_topic} nodes per topic, Accept: {name}: {turns}")
            theirs, ours = map(statistics.median, zip(*turns, strict=True))
            yield row(
                str(nodes_per_topic),
                name,
                f"{theirs:,.0f}/s",
                f"{ours:,.0f}/s ({ours / theirs:.2f}x)",
                verdict(f"{TARGET}x", ours >= TARGET * theirs),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("weir", type=program, help="a release build of weir")
    add("nsqlookupd", type=program, help="the nsqlookupd to compare with")
    add("--wrk", type=program, default="wrk", help="the load generator (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="runs of each lookupd (default: %(default)s)")
    add("--duration", default="2s", help="length of one run (default: %(default)s)")
    options = parser.parse_args()
    commands = [[str(options.nsqlookupd)], [str(options.weir), "lookup"]]

    # Unwind as for Ctrl-C, so that no lookupd is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(row("Nodes per topic", "`Accept`", "nsqlookupd", "Weir", "Target"))
    print("|---" * 5 + "|", flush=True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            script = Path(scratch, "ask.lua")
            script.write_text(ASK_IN_TURN)
            wrk = [str(options.wrk), "--threads=1", "--connections=16", f"--script={script}"]
            wrk.append(f"--duration={options.duration}")
            for nodes_per_topic in NODES_PER_TOPIC:
                print(*measure(commands, wrk, nodes_per_topic, options.rounds), sep="\n")
    except (MeasurementError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare_lookup.py: {error}")


if __name__ == "__main__":
    main()
