"""The measurements of Weir beside nsqd."""

import http.client
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import compare_group
from compare_common import (
    MIB,
    MeasurementError,
    Process,
    Report,
    Settings,
    free_ports,
    log,
    medians,
    row,
    running,
    take_turns,
    verdict,
)

COLUMNS = ["Shape", "nsqd", "Weir", "Target", "Weir, `--durability write`", "Target"]
MEMORY_LIMIT = 128 * MIB
# Twice what the bench ever runs ahead, so nothing spills to disk. Go allocates the whole queue for
# each topic and channel, and its collector scans it, so more would slow nsqd.
IN_MEMORY = ["--mem-queue-size=20000"]


class Kind(StrEnum):
    NSQD = "nsqd"
    SYNCED = "Weir"
    WRITE = "Weir, --durability write"


@dataclass(frozen=True)
class Shape:
    """Arguments to `weir bench`, and the least ratios to nsqd that Weir aims for."""

    bench: str
    synced: float | None = None
    write: float | None = None


SHAPES = {
    "batch": Shape("batch", synced=4),
    "fanout": Shape("fanout", synced=10),
    "topics": Shape("topics", synced=2),
    "single": Shape("single", synced=1.3, write=2),
    "large": Shape("large", synced=1),
    "http-pub": Shape("http-pub", write=1),
    "http-mpub": Shape("http-mpub", write=1),
    "tls": Shape("batch --tls", write=1),
    "snappy": Shape("batch --snappy", write=1),
    "deflate": Shape("batch --deflate", write=1),
}
NAMES = [*SHAPES, "lone", "backlog", "restart", "group", "failover"]


class Broker(Process):
    def __init__(self, settings: Settings, kind: Kind, home: Path, flags: Sequence[str]) -> None:
        super().__init__(settings, kind, home)
        tcp, self.http, https = (f"{settings.host}:{port}" for port in free_ports(settings.host, 3))
        self.tcp = tcp
        serve = settings.serve(home, tcp=tcp, http=self.http, https=https)
        nsqd = [str(settings.peer), f"--data-path={home / 'data'}", f"--tcp-address={tcp}"]
        nsqd += [f"--http-address={self.http}", f"--https-address={https}"]
        commands = {Kind.NSQD: nsqd, Kind.SYNCED: serve, Kind.WRITE: [*serve, "--durability=write"]}
        self.command = [*commands[kind], *flags]
        self.bench_flags = [f"--nsqd-tcp-address={tcp}", f"--nsqd-http-address={self.http}"]

    def probe(self) -> None:
        self.depth()

    def depth(self) -> int:
        connection = http.client.HTTPConnection(self.http, timeout=120)
        try:
            connection.request("GET", "/stats?format=json")
            topics = json.load(connection.getresponse())["topics"] or []
        finally:
            connection.close()
        return sum(q["depth"] for topic in topics for q in [topic, *topic["channels"]])


def certificate(settings: Settings) -> tuple[Path, Path]:
    cert, key = settings.scratch / "cert.pem", settings.scratch / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", "/CN=bench"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", f"subjectAltName=IP:{settings.host}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


def rounds(settings: Settings, name: str, arguments: list[str]) -> dict[Kind, list[Report]]:
    flags = []
    if "--tls" in arguments:
        cert, key = certificate(settings)
        flags = [f"--tls-cert={cert}", f"--tls-key={key}"]
        arguments = [*arguments, f"--tls-root-ca-file={cert}"]
    in_memory = [] if name == "backlog" else IN_MEMORY

    def measure(kind: Kind) -> Report:
        own = flags + (in_memory if kind is Kind.NSQD else [])
        with running(settings, lambda home: Broker(settings, kind, home, own)) as broker:
            return broker.bench(*arguments)

    return take_turns(settings, name, list(Kind), measure)


def sync_micros(directory: Path) -> float:
    """The median time to overwrite one allocated 4 KiB block and sync it."""
    block, blocks, times = os.urandom(4096), 1000, []
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(blocks):
            file.write(block)
        os.fsync(file.fileno())
        for index in range(blocks):
            began = time.perf_counter()
            os.pwrite(file.fileno(), block, index * len(block))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def rate_row(name: str, rates: dict[Kind, float], shape: Shape) -> str:
    cells = [name, f"{rates[Kind.NSQD]:,.0f}/s"]
    for kind, target in ((Kind.SYNCED, shape.synced), (Kind.WRITE, shape.write)):
        ratio = rates[kind] / rates[Kind.NSQD]
        cells.append(f"{rates[kind]:,.0f}/s ({ratio:.2f}x)")
        cells.append("" if target is None else verdict(f"{target:g}x", ratio >= target))
    return row(*cells)


def throughput(settings: Settings, name: str) -> list[str]:
    shape = SHAPES[name]
    reports = rounds(settings, name, [*shape.bench.split(), f"--duration={settings.duration}"])
    return [rate_row(name, medians(reports, "end_to_end", "messages_per_second"), shape)]


def lone(settings: Settings, name: str) -> list[str]:
    reports = rounds(settings, name, [name, f"--duration={settings.duration}"])
    micros = medians(reports, "delivery_latency_us", "p50")
    sync = sync_micros(settings.scratch)
    nsqd, synced, write = micros[Kind.NSQD], micros[Kind.SYNCED], micros[Kind.WRITE]
    limit = nsqd + 1.5 * sync
    return [
        row(
            "lone, median latency",
            f"{nsqd:.0f} µs",
            f"{synced:.0f} µs",
            verdict(f"{limit:.0f} µs (nsqd plus 1.5 syncs of {sync:.0f} µs)", synced <= limit),
            f"{write:.0f} µs",
            verdict(f"{nsqd:.0f} µs", write <= nsqd),
        )
    ]


def backlog(settings: Settings, name: str) -> list[str]:
    reports = rounds(settings, name, [name, f"--count={settings.backlog}"])
    return [
        rate_row(
            f"backlog of {settings.backlog:,}, {phase} (default nsqd)",
            medians(reports, phase, "messages_per_second"),
            Shape(name, synced=target),
        )
        for phase, target in (("fill", 2), ("drain", 4))
    ]


def fill_and_restart(settings: Settings, count: int) -> tuple[int, float]:
    """Weir's peak resident bytes with this backlog, and its median seconds to restart."""
    with running(settings, lambda home: Broker(settings, Kind.SYNCED, home, [])) as broker:
        broker.bench("backlog", "--fill-only", f"--count={count}")
        peak, times = broker.memory("VmHWM"), []
        for _ in range(settings.rounds):
            broker.kill()
            times.append(broker.start())
            if (depth := broker.depth()) != count:
                raise MeasurementError(f"{depth:,} of {count:,} messages are left after a kill")
            peak = max(peak, broker.memory("VmHWM"))
    log(f"restart with {count:,}: {', '.join(f'{t * 1e3:.0f} ms' for t in times)}")
    return peak, statistics.median(times)


def restart(settings: Settings, _name: str) -> list[str]:
    large = settings.restart_backlog
    _, short = fill_and_restart(settings, large // 10)
    peak, long = fill_and_restart(settings, large)
    memory = verdict(f"under {MEMORY_LIMIT // MIB} MiB", peak < MEMORY_LIMIT)
    twice = verdict(f"twice the {short * 1e3:.0f} ms with {large // 10:,}", long <= 2 * short)
    return [
        row(f"peak memory, backlog of {large:,}", "", f"{peak / MIB:.0f} MiB", memory, "", ""),
        row(
            f"restart after a kill, backlog of {large:,}", "", f"{long * 1e3:.0f} ms", twice, "", ""
        ),
    ]


def group(settings: Settings, name: str) -> list[str]:
    """Three nodes of Weir beside one nsqd."""
    arguments = ["batch", f"--duration={settings.duration}"]

    def measure(way: str) -> Report:
        if way != Kind.NSQD:
            return compare_group.bench(settings, way, arguments)
        with running(settings, lambda home: Broker(settings, Kind.NSQD, home, IN_MEMORY)) as nsqd:
            return nsqd.bench(*arguments)

    reports = take_turns(settings, name, [Kind.NSQD, *compare_group.WAYS], measure)
    return [f"{line} | |" for line in compare_group.rows("batch", reports, 1.5)]


def failover(settings: Settings, _name: str) -> list[str]:
    return [f"{line} | |" for line in compare_group.failover(settings)]


MEASURES: dict[str, Callable[[Settings, str], list[str]]] = {
    "lone": lone,
    "backlog": backlog,
    "restart": restart,
    "group": group,
    "failover": failover,
}


def measure(settings: Settings, name: str) -> list[str]:
    return MEASURES.get(name, throughput)(settings, name)
