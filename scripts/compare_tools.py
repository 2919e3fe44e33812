#!/usr/bin/env python3
"""Time NSQ's tools and Weir's against the same nsqd, and print the ratios as Markdown.

A consumer is timed from its start until nsqd has nothing left for it, and to_nsq until it exits.
nsq_to_http posts to a Weir, which is the fastest web server at hand.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from compare_common import MeasurementError, free_ports, log, positive, program, ratio_row, row

LINE = b"x" * 200 + b"\n"
PATIENCE = 120


@contextmanager
def started(
    command: Sequence[object], stdin: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [str(word) for word in command], stdin=stdin, stdout=quiet, stderr=quiet
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(http: str, path: str, body: bytes | None = None) -> bytes:
    """Waits for a server that is starting."""
    began = time.monotonic()
    while True:
        try:
            with urllib.request.urlopen(f"http://{http}{path}", body) as response:
                return bytes(response.read())
        except OSError:
            if time.monotonic() - began > 10:
                raise
            time.sleep(0.01)


def owed(http: str) -> int:
    topic = json.loads(ask(http, "/stats?format=json&topic=in&include_mem=false"))["topics"][0]
    keys = ("depth", "in_flight_count", "deferred_count")
    return int(topic["depth"]) + sum(topic["channels"][0][key] for key in keys)


def measure(nsqd: Path, web: str, count: int, tool: Path) -> float:
    """Messages a second, for the tool of this file's name or for the `throughput` example."""
    host = web.rpartition(":")[0]
    tcp, http = (f"{host}:{port}" for port in free_ports(host, 2))
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as lines:
        broker = [nsqd, f"-data-path={home}", f"-tcp-address={tcp}", f"-http-address={http}"]
        source = [tool, "-topic=in", f"-nsqd-tcp-address={tcp}"]
        consumer = [*source, "-channel=throughput"]
        commands: dict[str, Sequence[object]] = {
            "to_nsq": source,
            "nsq_tail": consumer,
            "nsq_to_file": [*consumer, f"-output-dir={home}", "-sync-interval=100ms"],
            "nsq_to_nsq": [
                *consumer,
                f"-destination-nsqd-tcp-address={tcp}",
                "-destination-topic=out",
            ],
            "nsq_to_http": [*consumer, f"-post=http://{web}/pub?topic=sink%23ephemeral"],
        }
        with started([*broker, f"-mem-queue-size={count}"]):
            ask(http, "/topic/create?topic=in", b"")
            ask(http, "/channel/create?topic=in&channel=throughput", b"")
            if tool.name == "to_nsq":
                lines.write(LINE * count)
                lines.seek(0)
            else:
                for done in range(0, count, 10_000):
                    ask(http, "/mpub?topic=in", LINE * min(10_000, count - done))
            began = time.perf_counter()
            with started(
                commands.get(tool.name, [tool, "work", tcp, "in", count]), lines
            ) as process:
                if tool.name == "to_nsq":
                    process.wait(PATIENCE)
                while owed(http) != (count if tool.name == "to_nsq" else 0):
                    if time.perf_counter() - began > PATIENCE:
                        raise MeasurementError(f"{tool} did not move every message")
                    time.sleep(0.01)
                return count / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("weir", type=program, help="a release build of weir")
    add("nsqd", type=program, help="nsqd, with NSQ's tools in the same directory")
    add("--worker", type=program, help="a release build of the client's `throughput` example")
    add("--count", type=positive, default=200_000, help="messages (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="runs of each tool (default: %(default)s)")
    add("--host", default="127.0.0.1", help="loopback address to use (default: %(default)s)")
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(row("Tool", "NSQ's", "Weir's", "Target"), "|---" * 4 + "|", sep="\n", flush=True)
    web = f"{options.host}:{free_ports(options.host, 1)[0]}"
    try:
        with tempfile.TemporaryDirectory() as links:
            subprocess.run([options.weir, "links", links], check=True, capture_output=True)
            names = ["nsq_tail", "to_nsq", "nsq_to_file", "nsq_to_nsq", "nsq_to_http"]
            pairs = {name: (options.nsqd.parent / name, Path(links, name)) for name in names}
            if options.worker:
                pairs["A worker, against nsq_tail"] = (pairs["nsq_tail"][0], options.worker)
            with started(
                [
                    Path(links, "nsqd"),
                    f"-data-path={links}",
                    "-tcp-address=",
                    f"-http-address={web}",
                ]
            ):
                ask(web, "/ping")
                for name, pair in pairs.items():
                    runs = []
                    for _ in range(options.rounds):
                        runs.append(
                            [measure(options.nsqd, web, options.count, tool) for tool in pair]
                        )
                        log(f"{name}: {runs[-1][0]:,.0f}/s, {runs[-1][1]:,.0f}/s")
                    theirs, ours = map(statistics.median, zip(*runs, strict=True))
                    print(ratio_row(name, theirs, ours, 2), flush=True)
    except (MeasurementError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"compare_tools.py: {error}")


if __name__ == "__main__":
    main()
