#!/usr/bin/env python3
"""Measure Weir beside nsqd, KubeMQ or RabbitMQ, and print the ratios as Markdown.

Each measurement gets a fresh broker with its own data directory, but for RabbitMQ, which you start.
The brokers take turns over several rounds, and medians are reported. Linux only.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import compare_kubemq
import compare_nsqd
import compare_rabbitmq
from compare_common import MeasurementError, Settings, log, positive, program, row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("weir", type=program, help="a release build of weir")
    peers = parser.add_mutually_exclusive_group(required=True)
    peers.add_argument("nsqd", type=program, nargs="?", help="the nsqd to compare with")
    peers.add_argument(
        "--kubemq", type=program, help=f"the KubeMQ to compare with. {compare_kubemq.NOTICE}"
    )
    peers.add_argument("--rabbitmq", metavar="URL", help="the amqp:// URL of a running RabbitMQ")
    shapes = (
        f"{', '.join(compare_nsqd.NAMES)}; for KubeMQ: {', '.join(compare_kubemq.NAMES)}; "
        f"for RabbitMQ: {', '.join(compare_rabbitmq.NAMES)}"
    )
    add("--shapes", nargs="+", metavar="SHAPE", help=shapes)
    add("--rounds", type=positive, default=3, help="runs of each broker (default: %(default)s)")
    add("--duration", default="3s", help="length of one run (default: %(default)s)")
    add("--backlog", type=positive, default=4_000_000, help="messages (default: %(default)s)")
    add("--restart-backlog", type=positive, default=20_000_000, help="(default: %(default)s)")
    add("--stored", type=positive, default=1_000_000, help="events (default: %(default)s)")
    add("--delayed", type=positive, default=1_000_000, help="messages (default: %(default)s)")
    add("--host", default="127.0.0.1", help="loopback address to use (default: %(default)s)")
    add(
        "--dir", type=Path, default=".", help="where data goes, so the disk to measure (default: .)"
    )
    options = vars(parser.parse_args())
    nsqd, kubemq, rabbitmq, directory = map(options.pop, ("nsqd", "kubemq", "rabbitmq", "dir"))
    comparison = compare_nsqd if nsqd else compare_kubemq if kubemq else compare_rabbitmq
    names = options.pop("shapes") or comparison.NAMES
    if unknown := [name for name in names if name not in comparison.NAMES]:
        parser.error(f"no shape {unknown[0]}; choose from {', '.join(comparison.NAMES)}")
    if kubemq:
        log(compare_kubemq.NOTICE)
        if sys.stdin.isatty():
            log("Press Enter to start it, or Ctrl-C to leave.")
            sys.stdin.readline()

    # Unwind as for Ctrl-C, so that no broker or data is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(row(*comparison.COLUMNS))
    print("|---" * len(comparison.COLUMNS) + "|", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="weir-compare-", dir=directory) as scratch:
            peer = nsqd or kubemq or rabbitmq
            settings = Settings(peer=peer, scratch=Path(scratch).absolute(), **options)
            for name in names:
                print(*comparison.measure(settings, name), sep="\n", flush=True)
    except (MeasurementError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
