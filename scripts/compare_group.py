"""A replica group of three on this machine, for the comparisons to measure."""

import json
import random
import socket
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from compare_common import (
    MeasurementError,
    Process,
    Report,
    Settings,
    medians,
    ratio_row,
    row,
    verdict,
)

FAILOVER_LIMIT = 2.0


class Member(Process):
    def __init__(
        self, settings: Settings, home: Path, host: str, peers: Sequence[str], flags: Sequence[str]
    ) -> None:
        home.mkdir()
        super().__init__(settings, f"Weir at {host}", home)
        self.host = host
        self.command = [str(settings.weir), "serve", f"--bind={host}", *flags]
        self.command += [f"--peers={','.join(peers)}", f"--data-path={home / 'data'}"]

    def probe(self) -> None:
        socket.create_connection((self.host, 4180)).close()

    def publish(self) -> bool:
        """Says whether one message was confirmed."""
        try:
            with socket.create_connection((self.host, 4150), timeout=10) as connection:
                connection.sendall(b"  V2PUB failover\n\0\0\0\1x")
                return connection.recv(100).endswith(b"OK")
        except OSError:
            return False


class Group:
    def __init__(self, settings: Settings, home: Path, encrypted: bool) -> None:
        self.settings = settings
        self.flags = []
        if encrypted:
            (home / "secret").write_text(random.randbytes(32).hex())
            self.flags = [f"--peer-secret-file={home / 'secret'}"]
        hosts = [f"127.{random.randrange(1, 255)}.0.{n}" for n in (1, 2, 3)]
        self.members = [Member(settings, home / host, host, hosts, self.flags) for host in hosts]

    def roles(self) -> tuple[Member, Member]:
        """Waits until all three are in step, and gives the leader and a follower."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            asked = ["cluster", "status", "--json", f"--peer={self.members[0].host}", *self.flags]
            result = self.settings.client(*asked)
            members = json.loads(result.stdout)["members"] if result.returncode == 0 else []
            if members and all(member["reachable"] and member["lag"] == 0 for member in members):
                roles = {member["role"]: member["address"].split(":")[0] for member in members}
                by_host = {member.host: member for member in self.members}
                return by_host[roles["leader"]], by_host[roles["follower"]]
            time.sleep(0.05)
        raise MeasurementError(f"the group did not form:\n{self.members[0].log.read_text()}")


@contextmanager
def running(settings: Settings, encrypted: bool = False) -> Iterator[Group]:
    with TemporaryDirectory(dir=settings.scratch) as home:
        group = Group(settings, Path(home), encrypted)
        try:
            for member in group.members:
                member.start()
            yield group
        finally:
            for member in group.members:
                member.kill()


# How clients and peers connect: (by a follower, with a peer secret).
WAYS = {
    "at the leader": (False, False),
    "through a follower": (True, False),
    "at the leader, peers encrypted": (False, True),
}


def bench(settings: Settings, way: str, arguments: Sequence[str]) -> Report:
    by_follower, encrypted = WAYS[way]
    with running(settings, encrypted) as group:
        host = group.roles()[by_follower].host
        flags = [f"--nsqd-tcp-address={host}:4150", f"--nsqd-http-address={host}:4151"]
        if arguments[0].startswith("amqp-"):
            flags = [f"--amqp-url=amqp://{host}"]
        return settings.bench(f"a group, {way}", arguments, flags)


def rows(shape: str, reports: dict[str, list[Report]], target: float) -> list[str]:
    """The first of `reports` are the peer's. Only the first way has a target."""
    (_, peer), (way, first), *others = medians(reports, "end_to_end", "messages_per_second").items()
    return [ratio_row(f"{shape}, three nodes, {way}", peer, first, target)] + [
        row(f"{shape}, three nodes, {way}", "", f"{rate:,.0f}/s ({rate / peer:.2f}x)", "")
        for way, rate in others
    ]


def failover(settings: Settings) -> list[str]:
    """From the leader's end to the next confirm, for a publisher that retries at a follower."""
    pauses: dict[str, list[float]] = {"killed": [], "stopped": []}
    with running(settings) as group:
        for how in [*pauses] * 4 * settings.rounds:
            leader, follower = group.roles()
            assert leader.process
            # A node that has just started does not vote yet.
            time.sleep(1)
            began = time.perf_counter()
            if how == "killed":
                leader.kill()
            else:
                leader.process.terminate()
            longest = 0.0
            while leader.process.poll() is None or longest == 0:
                if follower.publish():
                    longest, began = max(longest, time.perf_counter() - began), time.perf_counter()
            pauses[how].append(longest)
            leader.start()
    rows = []
    for how, times in pauses.items():
        figures = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
        met = verdict(f"{FAILOVER_LIMIT:g} s", max(times) < FAILOVER_LIMIT)
        rows.append(row(f"pause when the leader is {how}, {len(times)} times", "", figures, met))
    return rows
