"""What the comparisons share: broker processes, turns, and Markdown rows."""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

Report = dict[str, Any]
MIB = 1 << 20
K = TypeVar("K")
P = TypeVar("P", bound="Process")


@dataclass(frozen=True)
class Settings:
    weir: Path
    # A program, or the URL of a broker that is running.
    peer: Path | str
    host: str
    rounds: int
    duration: str
    scratch: Path
    # Counts of messages, for the shapes that have them.
    backlog: int = 0
    restart_backlog: int = 0
    stored: int = 0
    delayed: int = 0

    def serve(self, home: Path, **addresses: str) -> list[str]:
        """The command for Weir, with any port that is not named left to the system."""
        ports = [
            "tcp",
            "http",
            "https",
            "discovery_tcp",
            "discovery_http",
            "kubemq",
            "amqp",
            "amqps",
            "admin",
        ]
        command = [str(self.weir), "serve", f"--bind={self.host}", f"--data-path={home / 'data'}"]
        for port in ports:
            address = addresses.get(port, f"{self.host}:0")
            command.append(f"--{port.replace('_', '-')}-address={address}")
        return command

    def client(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs one of Weir's tools, with none of the settings meant for other brokers."""
        ignored = ("KubeMQ", "WEIR_")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ignored)}
        command = [str(self.weir), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)

    def bench(self, broker: str, arguments: Sequence[str], flags: Sequence[str]) -> Report:
        """Runs `weir bench`. The flags say where the broker is, and are kept out of errors."""
        result = self.client("bench", *arguments, "--json", *flags)
        if result.returncode != 0:
            what = f"weir bench {' '.join(arguments)} failed against {broker}"
            raise MeasurementError(f"{what}:\n{result.stderr}")
        report: Report = json.loads(result.stdout)
        return report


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


class Process(ABC):
    """One broker process, which can be killed and started again on the same data."""

    def __init__(self, settings: Settings, name: str, home: Path) -> None:
        self.settings = settings
        self.name = name
        self.home = home
        self.log = home / "log"
        self.command: list[str] = []
        self.environment: dict[str, str] = {}
        self.bench_flags: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        (home / "data").mkdir()

    @abstractmethod
    def probe(self) -> None:
        """Raises OSError until the broker serves."""

    def start(self) -> float:
        """Returns the seconds until the broker served."""
        environment = os.environ | self.environment
        began = time.perf_counter()
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=output, cwd=self.home, env=environment
            )
        while self.process.poll() is None and time.perf_counter() - began < 120:
            try:
                self.probe()
                return time.perf_counter() - began
            except OSError:
                time.sleep(0.001)
        raise MeasurementError(f"{self.name} did not start:\n{self.log.read_text()}")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def memory(self, field: str) -> int:
        """Bytes resident now (VmRSS) or at the peak (VmHWM)."""
        assert self.process
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))

    def cpu_seconds(self) -> float:
        """User and system time so far, over all threads."""
        assert self.process
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def bench(self, *arguments: str) -> Report:
        """The report, with the broker's CPU time for each message added."""
        before = self.cpu_seconds()
        try:
            report = self.settings.bench(self.name, arguments, self.bench_flags)
        except MeasurementError as error:
            tail = "\n".join(self.log.read_text().splitlines()[-10:])
            raise MeasurementError(f"{error}{tail}") from None
        if messages := report.get("confirmed"):
            report["broker"] = {"cpu_us": (self.cpu_seconds() - before) * 1e6 / messages}
        return report


@contextmanager
def running(settings: Settings, make: Callable[[Path], P]) -> Iterator[P]:
    """Starts the broker that `make` sets up in a new directory."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as home:
        broker = make(Path(home))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()
    # Leave none of this broker's writing for the next one to wait behind.
    os.sync()


def take_turns(
    settings: Settings, name: str, kinds: Sequence[K], measure: Callable[[K], Report]
) -> dict[K, list[Report]]:
    """Measures each kind of broker once a round. A different one goes first each time."""
    reports: dict[K, list[Report]] = {kind: [] for kind in kinds}
    for turn in range(settings.rounds):
        first = turn % len(kinds)
        for kind in [*kinds[first:], *kinds[:first]]:
            report = measure(kind)
            reports[kind].append(report)
            rates = [
                f"{report[phase]['messages_per_second']:,.0f}/s"
                for phase in ("end_to_end", "fill", "drain")
                if phase in report
            ]
            figures = ", ".join(rates) or "done"
            log(f"{name}, round {turn + 1} of {settings.rounds}, {kind}: {figures}")
    return reports


def medians(reports: dict[K, list[Report]], section: str, key: str) -> dict[K, float]:
    return {
        kind: statistics.median(r[section][key] for r in runs) for kind, runs in reports.items()
    }


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def ratio_row(name: str, peer: float, weir: float, target: float) -> str:
    """Two rates, and whether Weir's is `target` times the peer's."""
    met = verdict(f"{target:g}x", weir / peer >= target)
    return row(name, f"{peer:,.0f}/s", f"{weir:,.0f}/s ({weir / peer:.2f}x)", met)


def program(text: str) -> Path:
    if found := shutil.which(text):
        return Path(found).absolute()
    raise argparse.ArgumentTypeError(f"{text} is not a program")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
