"""The measurements of Weir beside KubeMQ."""

import socket
import time
from enum import StrEnum
from pathlib import Path

from compare_common import (
    MIB,
    Process,
    Report,
    Settings,
    free_ports,
    medians,
    ratio_row,
    row,
    running,
    take_turns,
    verdict,
)

COLUMNS = ["Shape", "KubeMQ", "Weir", "Target"]
NAMES = ["queue", "store", "events", "requests", "delayed"]
NOTICE = (
    "KubeMQ sends telemetry to its makers and listens on all interfaces, whatever --host is, "
    "unless your build of it says otherwise."
)
DELAYED_MEMORY_LIMIT = 64 * MIB
RATE = "messages_per_second"


class Kind(StrEnum):
    KUBEMQ = "KubeMQ"
    WEIR = "Weir"


class Broker(Process):
    def __init__(self, settings: Settings, kind: Kind, home: Path) -> None:
        super().__init__(settings, kind, home)
        self.port, rest, api = free_ports(settings.host, 3)
        address = f"{settings.host}:{self.port}"
        self.bench_flags = [f"--kubemq-address={address}"]
        if kind is Kind.WEIR:
            self.command = settings.serve(home, kubemq=address)
        else:
            self.command = [str(settings.peer), "server"]
            ports = {"GRPC_PORT": self.port, "REST_PORT": rest, "API_PORT": api}
            self.environment = {name: str(port) for name, port in ports.items()}
            self.environment["STORE_STORE_PATH"] = "./data"

    def probe(self) -> None:
        socket.create_connection((self.settings.host, self.port)).close()
        # KubeMQ opens its port before it serves.
        if self.settings.client("emit", "probe", "ready", *self.bench_flags).returncode != 0:
            raise ConnectionError

    def settled_memory(self) -> int:
        """Resident bytes, once they have not fallen for five seconds."""
        least, since = self.memory("VmRSS"), time.monotonic()
        while time.monotonic() - since < 5:
            time.sleep(0.25)
            if (now := self.memory("VmRSS")) < least - MIB:
                least, since = now, time.monotonic()
        return now


def rounds(settings: Settings, name: str, length: str) -> dict[Kind, list[Report]]:
    def measure(kind: Kind) -> Report:
        with running(settings, lambda home: Broker(settings, kind, home)) as broker:
            return broker.bench(f"kubemq-{name}", length)

    return take_turns(settings, name, list(Kind), measure)


def rate_row(name: str, rates: dict[Kind, float], target: float) -> str:
    return ratio_row(name, rates[Kind.KUBEMQ], rates[Kind.WEIR], target)


def live(settings: Settings, name: str) -> list[str]:
    reports = rounds(settings, name, f"--duration={settings.duration}")
    return [rate_row(name, medians(reports, "end_to_end", RATE), 2)]


def queue(settings: Settings, name: str) -> list[str]:
    reports = rounds(settings, name, f"--duration={settings.duration}")
    micros = medians(reports, "broker", "cpu_us")
    kubemq, weir = micros[Kind.KUBEMQ], micros[Kind.WEIR]
    eighth = verdict(f"{kubemq / 8:.2f} µs (an eighth)", weir <= kubemq / 8)
    return [
        rate_row(name, medians(reports, "end_to_end", RATE), 5),
        row("queue, broker's CPU for a message", f"{kubemq:.2f} µs", f"{weir:.2f} µs", eighth),
    ]


def store(settings: Settings, name: str) -> list[str]:
    reports = rounds(settings, name, f"--count={settings.stored}")
    return [
        rate_row(f"store of {settings.stored:,}, {what}", medians(reports, phase, RATE), 5)
        for what, phase in (("writes", "fill"), ("replay", "drain"))
    ]


def delayed(settings: Settings, name: str) -> list[str]:
    """Weir alone: what messages that are due in 6 to 12 hours cost, in memory and to a queue."""
    alone, beside = "Weir", f"Weir with {settings.delayed:,} delayed"

    def measure(kind: str) -> Report:
        with running(settings, lambda home: Broker(settings, Kind.WEIR, home)) as broker:
            cost = 0
            if kind == beside:
                idle = broker.memory("VmRSS")
                fill = ["--fill-only", "--delay=12h", f"--count={settings.delayed}"]
                broker.bench("kubemq-queue", *fill)
                cost = broker.settled_memory() - idle
            report = broker.bench("kubemq-queue", f"--duration={settings.duration}")
        report["broker"]["delayed_bytes"] = cost
        return report

    reports = take_turns(settings, name, [alone, beside], measure)
    cost = medians(reports, "broker", "delayed_bytes")[beside]
    limit = DELAYED_MEMORY_LIMIT * settings.delayed / 1_000_000
    rates = medians(reports, "end_to_end", RATE)
    share = rates[beside] / rates[alone]
    return [
        row(
            f"memory for {settings.delayed:,} delayed messages",
            "",
            f"{cost / MIB:.0f} MiB",
            verdict(f"under {limit / MIB:.0f} MiB", cost < limit),
        ),
        row(
            "queue beside them",
            "",
            f"{rates[beside]:,.0f}/s ({share:.0%})",
            verdict(f"90% of the {rates[alone]:,.0f}/s without them", share >= 0.9),
        ),
    ]


def measure(settings: Settings, name: str) -> list[str]:
    return {"queue": queue, "store": store, "delayed": delayed}.get(name, live)(settings, name)
