#!/usr/bin/env python3
"""Measure Weir and nsqd side by side, and print the ratios as Markdown.

Each measurement gets a fresh broker on loopback with its own data directory.
The brokers take turns over several rounds, and medians are reported. Linux only.
"""

import argparse
import http.client
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

Report = dict[str, Any]
MIB = 1 << 20
MEMORY_LIMIT = 128 * MIB


class Kind(Enum):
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
NAMES = [*SHAPES, "lone", "backlog", "restart"]


@dataclass(frozen=True)
class Settings:
    weir: Path
    nsqd: Path
    host: str
    rounds: int
    duration: str
    backlog: int
    restart_backlog: int
    scratch: Path


class MeasurementError(Exception):
    pass


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def free_ports(host: str, count: int) -> list[int]:
    sockets = [socket.create_server((host, 0)) for _ in range(count)]
    ports = [int(s.getsockname()[1]) for s in sockets]
    for s in sockets:
        s.close()
    return ports


class Broker:
    """One broker process, which can be killed and started again on the same data."""

    def __init__(self, settings: Settings, kind: Kind, home: Path, flags: Sequence[str]) -> None:
        self.settings = settings
        self.kind = kind
        self.log = home / "log"
        data = home / "data"
        data.mkdir()
        host = settings.host
        self.tcp, self.http, https = (f"{host}:{port}" for port in free_ports(host, 3))
        serve = [str(settings.weir), "serve", f"--bind={host}"]
        serve += [f"--kubemq-address={host}:0"]
        serve += [f"--discovery-tcp-address={host}:0", f"--discovery-http-address={host}:0"]
        program = {
            Kind.NSQD: [str(settings.nsqd)],
            Kind.SYNCED: serve,
            Kind.WRITE: [*serve, "--durability=write"],
        }[kind]
        self.command = [
            *program,
            f"--data-path={data}",
            f"--tcp-address={self.tcp}",
            f"--http-address={self.http}",
            f"--https-address={https}",
            *flags,
        ]
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> float:
        """Returns the seconds until the broker could report on its topics."""
        began = time.perf_counter()
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        while self.process.poll() is None and time.perf_counter() - began < 120:
            try:
                self.depth()
                return time.perf_counter() - began
            except OSError:
                time.sleep(0.001)
        raise MeasurementError(f"{self.kind.value} did not start:\n{self.log.read_text()}")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def depth(self) -> int:
        connection = http.client.HTTPConnection(self.http, timeout=120)
        try:
            connection.request("GET", "/stats?format=json")
            topics = json.load(connection.getresponse())["topics"] or []
        finally:
            connection.close()
        return sum(q["depth"] for topic in topics for q in [topic, *topic["channels"]])

    def memory(self, field: str) -> int:
        """Bytes resident now (VmRSS) or at the peak (VmHWM)."""
        assert self.process
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))

    def bench(self, *arguments: str) -> Report:
        command = [str(self.settings.weir), "bench", *arguments, "--json"]
        command += [f"--nsqd-tcp-address={self.tcp}", f"--nsqd-http-address={self.http}"]
        result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if result.returncode != 0:
            tail = "\n".join(self.log.read_text().splitlines()[-10:])
            raise MeasurementError(f"{' '.join(command)} failed against {self.kind.value}:\n{tail}")
        report: Report = json.loads(result.stdout)
        return report


@contextmanager
def running(settings: Settings, kind: Kind, flags: Sequence[str] = ()) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(dir=settings.scratch) as home:
        broker = Broker(settings, kind, Path(home), flags)
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()
    # Leave none of this broker's writing for the next one to wait behind.
    os.sync()


def certificate(settings: Settings) -> tuple[Path, Path]:
    cert, key = settings.scratch / "cert.pem", settings.scratch / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", "/CN=bench"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", f"subjectAltName=IP:{settings.host}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


def take_turns(settings: Settings, name: str, arguments: list[str]) -> dict[Kind, list[Report]]:
    flags = []
    if "--tls" in arguments:
        cert, key = certificate(settings)
        flags = [f"--tls-cert={cert}", f"--tls-key={key}"]
        arguments = [*arguments, f"--tls-root-ca-file={cert}"]
    # Twice what the bench ever runs ahead, so nothing spills to disk. Go allocates the whole
    # queue for each topic and channel, and its collector scans it, so more would slow nsqd.
    in_memory = [] if name == "backlog" else ["--mem-queue-size=20000"]
    kinds = list(Kind)
    reports: dict[Kind, list[Report]] = {kind: [] for kind in kinds}
    for turn in range(settings.rounds):
        first = turn % len(kinds)
        for kind in kinds[first:] + kinds[:first]:
            with running(
                settings, kind, flags + (in_memory if kind is Kind.NSQD else [])
            ) as broker:
                report = broker.bench(*arguments)
            reports[kind].append(report)
            rates = [
                f"{report[phase]['messages_per_second']:,.0f}/s"
                for phase in ("end_to_end", "fill", "drain")
                if phase in report
            ]
            log(f"{name}, round {turn + 1} of {settings.rounds}, {kind.value}: {', '.join(rates)}")
    return reports


def medians(reports: dict[Kind, list[Report]], section: str, key: str) -> dict[Kind, float]:
    return {
        kind: statistics.median(r[section][key] for r in runs) for kind, runs in reports.items()
    }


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


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def rate_row(name: str, rates: dict[Kind, float], shape: Shape) -> str:
    cells = [name, f"{rates[Kind.NSQD]:,.0f}/s"]
    for kind, target in ((Kind.SYNCED, shape.synced), (Kind.WRITE, shape.write)):
        ratio = rates[kind] / rates[Kind.NSQD]
        cells.append(f"{rates[kind]:,.0f}/s ({ratio:.2f}x)")
        cells.append("" if target is None else verdict(f"{target:g}x", ratio >= target))
    return row(*cells)


def throughput(settings: Settings, name: str) -> list[str]:
    shape = SHAPES[name]
    reports = take_turns(settings, name, [*shape.bench.split(), f"--duration={settings.duration}"])
    return [rate_row(name, medians(reports, "end_to_end", "messages_per_second"), shape)]


def lone(settings: Settings, name: str) -> list[str]:
    reports = take_turns(settings, name, [name, f"--duration={settings.duration}"])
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
    reports = take_turns(settings, name, [name, f"--count={settings.backlog}"])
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
    with running(settings, Kind.SYNCED) as broker:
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


MEASURES: dict[str, Callable[[Settings, str], list[str]]] = {
    "lone": lone,
    "backlog": backlog,
    "restart": restart,
}


def program(text: str) -> Path:
    if found := shutil.which(text):
        return Path(found).absolute()
    raise argparse.ArgumentTypeError(f"{text} is not a program")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("weir", type=program, help="a release build of weir")
    add("nsqd", type=program, help="the nsqd to compare with")
    add("--shapes", nargs="+", choices=NAMES, default=NAMES, metavar="SHAPE", help=", ".join(NAMES))
    add("--rounds", type=positive, default=3, help="runs of each broker (default: %(default)s)")
    add("--duration", default="3s", help="length of one run (default: %(default)s)")
    add("--backlog", type=positive, default=4_000_000, help="messages (default: %(default)s)")
    add("--restart-backlog", type=positive, default=20_000_000, help="(default: %(default)s)")
    add("--host", default="127.0.0.1", help="loopback address to use (default: %(default)s)")
    add(
        "--dir", type=Path, default=".", help="where data goes, so the disk to measure (default: .)"
    )
    options = vars(parser.parse_args())
    names, directory = options.pop("shapes"), options.pop("dir")

    # Unwind as for Ctrl-C, so that no broker or data is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(row("Shape", "nsqd", "Weir", "Target", "Weir, `--durability write`", "Target"))
    print("|---" * 6 + "|", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="weir-compare-", dir=directory) as scratch:
            settings = Settings(scratch=Path(scratch).absolute(), **options)
            for name in names:
                print(*MEASURES.get(name, throughput)(settings, name), sep="\n", flush=True)
    except (MeasurementError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()
