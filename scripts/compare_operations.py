#!/usr/bin/env python3
"""Measure what operating Weir costs, and print it as Markdown.

stats:  /stats with 10,000 topics and as many clients, beside nsqd's
scrape: the batch shape with a scrape of /metrics each second, and without
crowd:  the same, on a node that also has 10,000 idle topics
auth:   the batch shape as a stored user whose rights are patterns, and with no authentication
"""

import argparse
import http.client
import json
import resource
import signal
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compare_common import (
    MeasurementError,
    Report,
    Settings,
    free_ports,
    medians,
    positive,
    program,
    row,
    running,
    take_turns,
    verdict,
)
from compare_nsqd import Broker, Kind

CROWD = 10_000
MOST_COST = 0.03
NAMES = ["stats", "scrape", "crowd", "auth"]


def call(address: str, method: str, path: str, body: str = "", secret: str = "") -> bytes:
    connection = http.client.HTTPConnection(address, timeout=120)
    try:
        login = {"Authorization": f"Bearer {secret}"} if secret else {}
        connection.request(method, path, body or None, login)
        response = connection.getresponse()
        reply = response.read()
    finally:
        connection.close()
    if response.status != 200:
        raise MeasurementError(f"{method} {path}: {response.status} {reply!r}")
    return reply


@contextmanager
def crowd(broker: Broker) -> Iterator[None]:
    """A consumer on each of many topics."""
    host, port = broker.tcp.rsplit(":", 1)
    hello = b'{"client_id":"worker","hostname":"box","heartbeat_interval":60000}'
    with ExitStack() as stack:
        for start in range(0, CROWD, 100):
            group = []
            for number in range(start, start + 100):
                group.append(stack.enter_context(socket.create_connection((host, int(port)), 120)))
                identify = b"  V2IDENTIFY\n" + len(hello).to_bytes(4) + hello
                group[-1].sendall(identify + b"SUB topic-%d work\n" % number)
            for consumer in group:
                if consumer.makefile("rb").read(20) != b"\0\0\0\6\0\0\0\0OK" * 2:
                    raise MeasurementError(f"{broker.name} refused a consumer")
        yield


def prefill(broker: Broker) -> None:
    """nsqd rewrites its list of topics for each new one, so it is given them all at the start."""
    topics = [{"name": f"topic-{n}", "channels": [{"name": "work"}]} for n in range(CROWD)]
    (broker.home / "data" / "nsqd.dat").write_text(json.dumps({"topics": topics}))


def stats(settings: Settings) -> list[str]:
    paths = {"JSON": "/stats?format=json", "text": "/stats"}

    def make(kind: Kind, home: Path) -> Broker:
        # nsqd allocates its whole memory queue for every topic and channel.
        broker = Broker(settings, kind, home, ["--mem-queue-size=10"])
        if kind is Kind.NSQD:
            prefill(broker)
        return broker

    def seconds(broker: Broker, path: str) -> float:
        began = time.perf_counter()
        call(broker.http, "GET", path)
        return time.perf_counter() - began

    def measure(kind: Kind) -> Report:
        with running(settings, lambda home: make(kind, home)) as broker, crowd(broker):
            topics = json.loads(call(broker.http, "GET", paths["JSON"]))["topics"]
            if sum(len(topic["channels"][0]["clients"]) for topic in topics) != CROWD:
                raise MeasurementError(f"{broker.name} does not list every client")
            times = {form: [seconds(broker, p) for _ in range(11)] for form, p in paths.items()}
            return {"seconds": {form: statistics.median(all) for form, all in times.items()}}

    reports = take_turns(settings, "stats", [Kind.NSQD, Kind.SYNCED], measure)
    rows = []
    for form in paths:
        peer, weir = medians(reports, "seconds", form).values()
        own = f"{weir * 1e3:.1f} ms ({peer / weir:.2f}x)"
        met = verdict("2x", peer / weir >= 2)
        rows.append(row(f"`/stats` as {form}", f"nsqd: {peer * 1e3:.1f} ms", own, met))
    return rows


@contextmanager
def scraping(broker: Broker) -> Iterator[None]:
    done = threading.Event()
    scrapes: list[int] = []

    def scrape() -> None:
        while not done.wait(1 if scrapes else 0.5):
            scrapes.append(len(call(broker.http, "GET", "/metrics")))

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if not scrapes:
        raise MeasurementError("the run was over before the first scrape")


def add_user(broker: Broker, admin: str) -> None:
    """The first user turns authentication on. The bench's has no right on every name."""

    def add(name: str, pattern: str, secret: str) -> str:
        user = {"grants": [{"right": "admin", "pattern": pattern}], "token": True}
        reply = call(admin, "PUT", f"/api/v1/user?name={name}", json.dumps(user), secret)
        return str(json.loads(reply)["token"])

    broker.bench_flags.append(f"--auth-secret={add('bench', 'weir-bench-*', add('root', '*', ''))}")


def cost(settings: Settings, name: str) -> list[str]:
    def measure(kind: str) -> Report:
        admin = f"{settings.host}:{free_ports(settings.host, 1)[0]}"
        flags = [f"--admin-address={admin}"]
        with ExitStack() as stack:
            broker = stack.enter_context(
                running(settings, lambda home: Broker(settings, Kind.SYNCED, home, flags))
            )
            if name == "crowd":
                topics = [{"name": f"t{n}", "channels": [{"name": "work"}]} for n in range(CROWD)]
                file = json.dumps({"weir_definitions": 1, "topics": topics})
                call(admin, "POST", "/api/v1/definitions", file)
            if kind == "with" and name == "auth":
                add_user(broker, admin)
            elif kind == "with":
                stack.enter_context(scraping(broker))
            return broker.bench("batch", f"--duration={settings.duration}")

    reports = take_turns(settings, name, ["without", "with"], measure)
    without, with_it = medians(reports, "end_to_end", "messages_per_second").values()
    what = {
        "scrape": "A scrape each second",
        "crowd": f"The same, with {CROWD:,} topics",
        "auth": "Authentication",
    }
    cpu_without, cpu_with = medians(reports, "broker", "cpu_us").values()
    own = f"{with_it:,.0f}/s ({with_it / without - 1:+.1%})"
    own += f", CPU a message {cpu_with / cpu_without - 1:+.1%}"
    met = verdict(f"under {MOST_COST:.0%}", 1 - with_it / without < MOST_COST)
    return [row(what[name], f"without: {without:,.0f}/s", own, met)]


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("weir", type=program, help="a release build of weir")
    add("nsqd", type=program, help="the nsqd to compare with")
    add("--shapes", nargs="+", choices=NAMES, default=NAMES)
    add("--rounds", type=positive, default=7, help="runs of each kind (default: %(default)s)")
    add("--duration", default="3s", help="length of one run (default: %(default)s)")
    add("--host", default="127.0.0.1", help="loopback address to use (default: %(default)s)")
    add("--dir", type=Path, default=".", help="where data goes (default: .)")
    options = vars(parser.parse_args())
    nsqd, names, directory = map(options.pop, ("nsqd", "shapes", "dir"))

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Unwind as for Ctrl-C, so that no broker or data is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(row("What", "Baseline", "Weir", "Target"), "|---" * 4 + "|", sep="\n", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="weir-compare-", dir=directory) as scratch:
            settings = Settings(peer=nsqd, scratch=Path(scratch).absolute(), **options)
            for name in names:
                rows = stats(settings) if name == "stats" else cost(settings, name)
                print(*rows, sep="\n", flush=True)
    except (MeasurementError, OSError) as error:
        sys.exit(f"compare_operations.py: {error}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
