"""Waiting, and a short way to say the commonest things with pika."""

import contextlib
import os
import time
import uuid

import pika
import pytest

RABBITMQ = os.environ.get("RABBITMQ_ADDRESS")
# Only a failing test waits this long.
PATIENCE = 20


def until(attempt):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := attempt()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return outcome


def connect(address, **options):
    host, port = address.split(":")
    return pika.BlockingConnection(pika.ConnectionParameters(host, int(port), **options))


def arguments(**values):
    """`max_length=1` is `x-max-length`."""
    return {"x-" + key.replace("_", "-"): value for key, value in values.items()}


class Message:
    """The fields of a delivery and its properties, with the body as text."""

    def __init__(self, method, properties, body):
        vars(self).update(vars(method) | vars(properties))
        self.body, self.properties = body.decode(), properties


class Inbox(list):
    def __init__(self, channel):
        self.channel = channel

    def wait(self, count):
        """Waits until it has had `count` messages in all, checks for more, and gives the bodies."""
        until(lambda: self.channel.pump() or len(self) >= count)
        self.channel.settle()
        assert len(self) == count
        return [message.body for message in self]


class Channel:
    """Whatever it does not define is pika's."""

    def __init__(self, connection):
        self.connection, self.raw = connection, connection.channel()

    def __getattr__(self, name):
        return getattr(self.raw, name)

    def sibling(self):
        return Channel(self.connection)

    def pump(self):
        self.connection.process_data_events()

    def settle(self):
        """Lets the broker act on all that has been sent, and takes in what that led to."""
        for _ in range(2):
            self.exchange_declare("amq.direct", passive=True)
        self.pump()

    def queue(self, *bodies, name=None, **values):
        name = name or uuid.uuid4().hex
        self.queue_declare(name, durable=True, arguments=arguments(**values))
        self.send(name, *bodies)
        return name

    def exchange(self, kind, **options):
        name = uuid.uuid4().hex
        self.exchange_declare(name, kind, **options)
        return name

    def bound(self, exchange, key="", arguments=None):
        queue = self.queue()
        self.queue_bind(queue, exchange, key, arguments)
        return queue

    def send(self, key, *bodies, via="", mandatory=False, **properties):
        for body in bodies:
            self.basic_publish(via, key, body, pika.BasicProperties(**properties), mandatory)

    def count(self, queue):
        return self.queue_declare(queue, passive=True).method.message_count

    def wait_count(self, queue, count):
        until(lambda: self.count(queue) == count)

    def get(self, queue, auto_ack=False):
        """Waits for a message."""
        return Message(*until(lambda: (got := self.basic_get(queue, auto_ack))[0] and got))

    def drain(self, queue):
        got = iter(lambda: self.basic_get(queue, True)[2], None)
        return [body.decode() for body in got]

    def listen(self, queue, prefetch=None, **options):
        if prefetch is not None:
            self.basic_qos(prefetch_count=prefetch)
        inbox = Inbox(self)
        inbox.tag = self.basic_consume(queue, lambda _, *m: inbox.append(Message(*m)), **options)
        return inbox

    def has(self, queue=None, exchange=None):
        other = self.sibling()
        try:
            if queue:
                other.queue_declare(queue, passive=True)
            else:
                other.exchange_declare(exchange, passive=True)
        except pika.exceptions.ChannelClosedByBroker as error:
            return error.reply_code != 404
        other.close()
        return True

    @contextlib.contextmanager
    def refused(self, code):
        """The block has to close the channel with this code, or from 500 on the connection.

        A channel is replaced, which shows that its connection still works.
        """
        errors = pika.exceptions
        kind = errors.ChannelClosedByBroker if code < 500 else errors.ConnectionClosedByBroker
        with pytest.raises(kind) as caught:
            yield caught
            until(self.settle)
        assert caught.value.reply_code == code, caught.value
        if code < 500:
            # pika may have kept the error, to raise it once more.
            with contextlib.suppress(kind):
                self.pump()
            self.raw = self.connection.channel()
