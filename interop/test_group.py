"""Unchanged clients, retrying as applications do, while a group's leader is killed again and again."""

import asyncio
import contextlib
import itertools
import json
import random
import subprocess
import threading
import time

import kubemq as k
import nsq
import pika
import pytest
from common import until
from conftest import BINARY
from kubemq.pubsub.events_store_subscription import EventStoreStartPosition as Start

KILLS = 4


class Group:
    def __init__(self, home):
        self.home, self.processes = home, {}
        self.hosts = [f"127.{random.randrange(1, 255)}.6.{n}" for n in (1, 2, 3)]
        for host in self.hosts:
            self.start(host)

    def start(self, host):
        command = [BINARY, "serve", "--bind", host, "--peers", ",".join(self.hosts)]
        command += ["--data-path", self.home / host]
        self.processes[host] = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def kill(self, host):
        self.processes[host].kill()
        self.processes[host].wait()

    def leader(self):
        """Only once every member is heard."""
        command = [BINARY, "cluster", "status", "--json", "--peer", self.hosts[0]]
        result = subprocess.run(command, capture_output=True, check=False)
        status = json.loads(result.stdout) if result.returncode == 0 else None
        if status and all(member["reachable"] for member in status["members"]):
            return status["leader"].split(":")[0]
        return None


@pytest.fixture
def group(tmp_path):
    group = Group(tmp_path)
    until(group.leader)
    yield group
    for host in group.hosts:
        group.kill(host)


class Traffic:
    """One protocol's publisher and consumer, on threads of their own."""

    def __init__(self, hosts):
        self.hosts, self.numbers = hosts, itertools.count()
        self.confirmed, self.received = set(), set()
        self.publishing = self.consuming = True

    def threads(self):
        works = [(self.publish, "publishing"), (self.consume, "consuming")]
        return [threading.Thread(target=self.retry, args=work, daemon=True) for work in works]

    def retry(self, work, wanted):
        """Goes to any node, as behind a load balancer."""
        while getattr(self, wanted):
            with contextlib.suppress(*self.FAILURES):
                work(random.choice(self.hosts))
            time.sleep(0.05)


class Amqp(Traffic):
    FAILURES = (
        pika.exceptions.AMQPError,
        pika.adapters.utils.connection_workflow.AMQPConnectorException,
    )

    @contextlib.contextmanager
    def channel(self, host):
        with pika.BlockingConnection(pika.ConnectionParameters(host)) as connection:
            channel = connection.channel()
            channel.queue_declare("by-amqp", durable=True)
            yield channel

    def publish(self, host):
        with self.channel(host) as channel:
            channel.confirm_delivery()
            while self.publishing:
                number = next(self.numbers)
                channel.basic_publish("", "by-amqp", str(number))
                self.confirmed.add(number)
                time.sleep(0.005)

    def consume(self, host):
        with self.channel(host) as channel:
            for method, _, body in channel.consume("by-amqp", inactivity_timeout=0.1):
                if not self.consuming:
                    return
                if method:
                    self.received.add(int(body))
                    channel.basic_ack(method.delivery_tag)


class KubeMq(Traffic):
    FAILURES = (k.KubeMQError,)

    def publish(self, host):
        with k.QueuesClient(f"{host}:50000", "ann") as client:
            while self.publishing:
                number = next(self.numbers)
                message = k.QueueMessage("by-kubemq", body=str(number).encode())
                if client.send_queue_message(message).is_error:
                    return
                self.confirmed.add(number)
                time.sleep(0.005)

    def consume(self, host):
        with k.QueuesClient(f"{host}:50000", "bob") as client:
            while self.consuming:
                reply = client.receive_queue_messages("by-kubemq", 50, 1)
                if reply.is_error:
                    return
                self.received.update(int(message.body) for message in reply.messages)
                if reply.messages:
                    reply.ack_all()


class Nsq(Traffic):
    """pynsq reconnects by itself: its writer to every node, and its reader through discovery."""

    def threads(self):
        return [threading.Thread(target=lambda: asyncio.run(self.run()), daemon=True)]

    async def run(self):
        writer = nsq.Writer([f"{host}:4150" for host in self.hosts], reconnect_interval=0.1)
        nsq.Reader(
            "by-nsq",
            "work",
            lambda message: self.received.add(int(message.body)) or True,
            lookupd_http_addresses=[f"http://{host}:4161" for host in self.hosts],
            lookupd_poll_interval=1,
            max_in_flight=100,
        )
        while self.consuming:
            if self.publishing and writer.conns:
                number = next(self.numbers)

                def note(_, reply, number=number):
                    if reply == b"OK":
                        self.confirmed.add(number)

                writer.pub("by-nsq", str(number).encode(), note)
            await asyncio.sleep(0.005)


def test_nothing_confirmed_is_missing_after_leader_kills(group):
    kinds = [kind(group.hosts) for kind in (Nsq, Amqp, KubeMq)]
    threads = [thread for kind in kinds for thread in kind.threads()]
    for thread in threads:
        thread.start()

    def all_move_on():
        marks = [(kind, len(kind.confirmed) + 20, len(kind.received) + 20) for kind in kinds]
        until(lambda: all(len(it.confirmed) > c and len(it.received) > r for it, c, r in marks))

    try:
        for _ in range(KILLS):
            all_move_on()
            leader = until(group.leader)
            group.kill(leader)
            all_move_on()
            group.start(leader)
        for kind in kinds:
            kind.publishing = False
        until(lambda: all(kind.confirmed.copy() <= kind.received for kind in kinds))
        assert all(max(kind.received) < next(kind.numbers) for kind in kinds)
    finally:
        for kind in kinds:
            kind.publishing = kind.consuming = False
        for thread in threads:
            thread.join()


def test_events_span_the_nodes_and_a_store_keeps_its_sequence(group):
    cancel, stored, live = k.CancellationToken(), [], []
    first, second = (f"{host}:50000" for host in group.hosts[:2])
    with k.PubSubClient(first, "ann") as ann, k.PubSubClient(second, "bob") as bob:
        bob.subscribe_to_events(k.EventsSubscription("news", live.append), cancel)
        until(lambda: ann.publish_event(k.EventMessage("news", body=b"hello")) or live)
        for text in b"a", b"b":
            assert ann.send_event_store(k.EventStoreMessage("log", body=text)).sent
        cancel.cancel()

    leader = until(group.leader)
    group.kill(leader)
    survivor, cancel = next(host for host in group.hosts if host != leader), k.CancellationToken()
    with k.PubSubClient(f"{survivor}:50000", "cat") as cat:
        assert cat.send_event_store(k.EventStoreMessage("log", body=b"c")).sent
        start = {"events_store_type": Start.StartFromFirst}
        cat.subscribe_to_events_store(
            k.EventsStoreSubscription("log", stored.append, **start), cancel
        )
        until(lambda: len(stored) == 3)
        cancel.cancel()
    assert [(event.sequence, event.body) for event in stored] == [(1, b"a"), (2, b"b"), (3, b"c")]
