"""The measurements of Weir beside a RabbitMQ that is already running."""

import os
import socket
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

import compare_group
from compare_common import (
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

COLUMNS = ["Shape", "RabbitMQ", "Weir", "Target"]
TARGETS = {"pipeline": 20, "single": 5, "large": 1.5, "topic": 10, "fanout": 10}
NAMES = [*TARGETS, "tiny", "topology", "group"]
TINY_TARGET = 1_600_000


class Kind(StrEnum):
    CLASSIC = "RabbitMQ"
    QUORUM = "RabbitMQ's quorum queue"
    WEIR = "Weir"


class Weir(Process):
    def __init__(self, settings: Settings, home: Path) -> None:
        super().__init__(settings, Kind.WEIR, home)
        (self.port,) = free_ports(settings.host, 1)
        address = f"{settings.host}:{self.port}"
        self.command = settings.serve(home, amqp=address)
        self.bench_flags = [f"--amqp-url=amqp://{address}"]

    def probe(self) -> None:
        socket.create_connection((self.settings.host, self.port)).close()


def rounds(settings: Settings, name: str, *flags: str) -> dict[Kind, list[Report]]:
    arguments = [f"amqp-{name}", *flags]

    def measure(kind: Kind) -> Report:
        if kind is Kind.WEIR:
            with running(settings, lambda home: Weir(settings, home)) as weir:
                return weir.bench(*arguments)
        queue_type = f"--queue-type={'quorum' if kind is Kind.QUORUM else 'classic'}"
        report = settings.bench(kind, [*arguments, queue_type], [f"--amqp-url={settings.peer}"])
        # Leave none of its writing for Weir to wait behind.
        os.sync()
        return report

    kinds = list(Kind) if name == "pipeline" else [Kind.CLASSIC, Kind.WEIR]
    return take_turns(settings, name, kinds, measure)


def messages(settings: Settings, name: str) -> list[str]:
    reports = rounds(settings, name, f"--duration={settings.duration}")
    rates = medians(reports, "end_to_end", "messages_per_second")
    weir = rates.pop(Kind.WEIR)
    if name == "tiny":
        peer = rates[Kind.CLASSIC]
        met = verdict(f"{TINY_TARGET:,}/s", weir >= TINY_TARGET)
        return [row(name, f"{peer:,.0f}/s", f"{weir:,.0f}/s ({weir / peer:.2f}x)", met)]
    if Kind.QUORUM not in rates:
        return [ratio_row(name, rates[Kind.CLASSIC], weir, TARGETS[name])]
    types = [(rates[Kind.CLASSIC], "classic"), (rates[Kind.QUORUM], "quorum")]
    (slow, slower), (fast, faster) = sorted(types)
    return [
        ratio_row(f"{name}, {faster}", fast, weir, TARGETS[name]),
        row(f"{name}, {slower}", f"{slow:,.0f}/s", f"({weir / slow:.2f}x)", ""),
    ]


def topology(settings: Settings, name: str) -> list[str]:
    # One round is long enough.
    reports = rounds(replace(settings, rounds=1), name)
    queues = reports[Kind.WEIR][0]["queues"]
    rows = []
    for phase in ("declare", "bind", "delete"):
        rates = medians(reports, phase, "queues_per_second")
        rows.append(
            ratio_row(f"{phase} {queues:,} queues", rates[Kind.CLASSIC], rates[Kind.WEIR], 1)
        )
    return rows


def group(settings: Settings, name: str) -> list[str]:
    """Three nodes of Weir beside a quorum queue, for which RabbitMQ has to be a cluster of three."""
    arguments = ["amqp-pipeline", f"--duration={settings.duration}"]

    def measure(way: str) -> Report:
        if way != Kind.QUORUM:
            return compare_group.bench(settings, way, arguments)
        flags = [f"--amqp-url={settings.peer}"]
        report = settings.bench(way, [*arguments, "--queue-type=quorum"], flags)
        os.sync()
        return report

    reports = take_turns(settings, name, [Kind.QUORUM, *compare_group.WAYS], measure)
    return compare_group.rows("pipeline", reports, 10)


def measure(settings: Settings, name: str) -> list[str]:
    return {"topology": topology, "group": group}.get(name, messages)(settings, name)
