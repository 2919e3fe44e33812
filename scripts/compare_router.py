#!/usr/bin/env python3
"""Measure `weir route` beside nsqd's batch rate and a row-at-a-time loop, and print Markdown.

The router is timed from its start until a backlog has been acknowledged. The loop and the router
write the same rows to the same kind of SQLite file: Kamailio's table, in WAL mode, synced.
"""

import argparse
import contextlib
import json
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compare_common import (
    MeasurementError,
    Settings,
    log,
    positive,
    program,
    ratio_row,
    row,
    running,
)
from compare_nsqd import Broker, Kind
from compare_tools import PATIENCE, ask, owed, started

SAMPLE = Path(__file__).parent.parent / "examples/router/payloads/1-ringing.json"
ONE_LINE = 'local from = event:json("From")'
LOG_LINE = 'xlog("L_INFO", "update for " .. event:json("From"))'
PRESENCE = "nsq_pua_publish(event.body)"
SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE presentity (
        id INTEGER PRIMARY KEY NOT NULL, username TEXT NOT NULL, domain TEXT NOT NULL,
        event TEXT NOT NULL, etag TEXT NOT NULL, expires INTEGER NOT NULL,
        received_time INTEGER NOT NULL, body BLOB NOT NULL, sender TEXT NOT NULL,
        priority INTEGER DEFAULT 0 NOT NULL, ruid TEXT UNIQUE,
        UNIQUE (username, domain, event, etag));
    CREATE INDEX by_expiry ON presentity (expires);
    CREATE INDEX by_account ON presentity (username, domain, event);
"""
COLUMNS = "username, domain, event, etag, expires, received_time, body, sender"
UPSERT = f"""INSERT INTO presentity ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (username, domain, event, etag) DO UPDATE SET expires = excluded.expires,
    received_time = excluded.received_time, body = excluded.body, sender = excluded.sender"""
USERS = 10_000
CHUNK = 5_000


def database(path: Path) -> contextlib.closing[sqlite3.Connection]:
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(SCHEMA)
    return contextlib.closing(connection)


def fill(http: str, count: int) -> None:
    """Each is a new call, so that no two can be merged into one row."""
    marks = {"Call-ID": "%(call)d@pbx.example.test", "From-User": "%(user)d"}
    template = json.dumps(json.loads(SAMPLE.read_text()) | marks) + "\n"
    ask(http, "/topic/create?topic=in", b"")
    ask(http, "/channel/create?topic=in&channel=router", b"")
    for first in range(0, count, CHUNK):
        calls = range(first, min(count, first + CHUNK))
        lines = (template % {"call": call, "user": call * 7919 % USERS} for call in calls)
        ask(http, "/mpub?topic=in", "".join(lines).encode())


def route(settings: Settings, kind: Kind, line: str, count: int, max_in_flight: int) -> float:
    """Messages a second. A route that writes rows leaves them in `rows.db`."""
    flags = [f"--mem-queue-size={count}"] if kind is Kind.NSQD else []
    with running(settings, lambda home: Broker(settings, kind, home, flags)) as broker:
        fill(broker.http, count)
        config = broker.home / "router.toml"
        config.write_text(f"""script = "routes.lua"
            [nsq]
            consumer_use_nsqd = 1
            nsqd_address = "{broker.tcp}"
            topic_channel = "in:router"
            max_in_flight = {max_in_flight}
            [presence]
            db_url = "sqlite://k.db"
        """)
        script = f'event_route("nsq:consumer-event-presence-update", function(event) {line} end)'
        (broker.home / "routes.lua").write_text(script)
        with database(broker.home / "k.db") as table:
            began = time.perf_counter()
            with started([settings.weir, "route", "--config", config]) as router:
                while owed(broker.http):
                    if router.poll() is not None or time.perf_counter() - began > PATIENCE:
                        raise MeasurementError("the router did not take every message")
                    time.sleep(0.02)
                rate = count / (time.perf_counter() - began)
            if b"in.router.dead" in ask(broker.http, "/stats"):
                raise MeasurementError("the router set messages aside")
            if line == PRESENCE:
                if table.execute("SELECT count(*) FROM presentity").fetchone() != (count,):
                    raise MeasurementError("the router did not write every row")
                (settings.scratch / "rows.db").unlink(missing_ok=True)
                table.execute("VACUUM INTO ?", [str(settings.scratch / "rows.db")])
        return rate


def loop(settings: Settings) -> float:
    """Rows a second, for as many of the router's rows as can be committed singly in 3 s."""
    with contextlib.closing(sqlite3.connect(settings.scratch / "rows.db")) as source:
        rows = source.execute(f"SELECT {COLUMNS} FROM presentity ORDER BY id").fetchall()
    with (
        tempfile.TemporaryDirectory(dir=settings.scratch) as home,
        database(Path(home, "k.db")) as table,
    ):
        began, written = time.perf_counter(), 0
        while written < len(rows) and time.perf_counter() - began < 3:
            table.execute(UPSERT, rows[written])
            written += 1
        return written / (time.perf_counter() - began)


def batch(settings: Settings) -> float:
    flags = ["--mem-queue-size=20000"]
    with running(settings, lambda home: Broker(settings, Kind.NSQD, home, flags)) as nsqd:
        report = nsqd.bench("batch", f"--duration={settings.duration}")
    return float(report["end_to_end"]["messages_per_second"])


def take_turns(rounds: int, runs: dict[str, Callable[[], float]]) -> dict[str, float]:
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            rates[name].append(run())
            log(f"{name}: {rates[name][-1]:,.0f}/s")
    return {name: statistics.median(each) for name, each in rates.items()}


def compare_routes(settings: Settings, count: int, max_in_flight: int) -> None:
    run = partial(route, settings, count=count, max_in_flight=max_in_flight)
    runs: dict[str, Callable[[], float]] = {
        "nsqd's batch rate": partial(batch, settings),
        "A route that reads a field, from Weir": partial(run, Kind.SYNCED, ONE_LINE),
        "A route that logs a field, from Weir": partial(run, Kind.SYNCED, LOG_LINE),
        "A route that reads a field, from nsqd": partial(run, Kind.NSQD, ONE_LINE),
    }
    rates = take_turns(settings.rounds, runs)
    peer = rates.pop("nsqd's batch rate")
    for name, rate in rates.items():
        print(ratio_row(name, peer, rate, 0.5), flush=True)


def compare_rows(settings: Settings, count: int, max_in_flight: int) -> None:
    router = partial(route, settings, Kind.SYNCED, PRESENCE, count, max_in_flight)
    rates = take_turns(settings.rounds, {"router": router, "loop": partial(loop, settings)})
    print(ratio_row("Presence rows to SQLite", rates["loop"], rates["router"], 5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("weir", type=program, help="a release build of weir")
    add("nsqd", type=program, help="the nsqd to compare with")
    add("--only", choices=["routes", "rows"], help="measure one of the two")
    add("--messages", type=positive, default=500_000, help="to route (default: %(default)s)")
    add("--rows", type=positive, default=100_000, help="to write (default: %(default)s)")
    add("--max-in-flight", type=positive, default=500, help="per worker (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="runs of each (default: %(default)s)")
    add("--host", default="127.0.0.1", help="loopback address to use (default: %(default)s)")
    add("--dir", type=Path, default=".", help="the disk to measure (default: .)")
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(row("Load", "Beside", "The router", "Target"), "|---" * 4 + "|", sep="\n", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="weir-compare-", dir=options.dir) as scratch:
            given = (options.weir, options.nsqd, options.host, options.rounds, "3s")
            settings = Settings(*given, scratch=Path(scratch).absolute())
            if options.only != "rows":
                compare_routes(settings, options.messages, options.max_in_flight)
            if options.only != "routes":
                compare_rows(settings, options.rows, options.max_in_flight)
    except (MeasurementError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"compare_router.py: {error}")


if __name__ == "__main__":
    main()
