"""One queue, reached by the real clients of each protocol. These always run against Weir."""

import asyncio
import itertools
import json

import kubemq as k
import nsq
import pytest
from common import PATIENCE, Channel, connect
from test_pynsq import writer

TAGS = {"colour": "grün"}


def send_nsq(broker, body):
    async def send():
        await (await writer(broker))("pub", body)

    asyncio.run(send())


def receive_nsq(broker):
    async def receive():
        got = asyncio.Queue()
        options = {"nsqd_tcp_addresses": [broker.tcp]}
        reader = nsq.Reader("jobs", "default", lambda m: got.put_nowait(m.body) or True, **options)
        body = await asyncio.wait_for(got.get(), PATIENCE)
        reader.close()
        return body, {}

    return asyncio.run(receive())


def send_kubemq(broker, body, **fields):
    with k.QueuesClient(broker.kubemq, "ann") as client:
        message = k.QueueMessage("jobs", body=body, tags=TAGS, **fields)
        assert not client.send_queue_message(message).is_error


def whole_kubemq(broker):
    with k.QueuesClient(broker.kubemq, "bob") as client:
        [got] = client.receive_queue_messages("jobs", 1, PATIENCE, auto_ack=True).messages
        return got


def receive_kubemq(broker):
    got = whole_kubemq(broker)
    return got.body, got.tags


def send_amqp(broker, body, headers=TAGS, **properties):
    with connect(broker.amqp) as connection:
        ch = Channel(connection)
        ch.confirm_delivery()
        ch.send(ch.queue(name="jobs"), body, headers=headers, **properties)


def whole_amqp(broker):
    with connect(broker.amqp) as connection:
        ch = Channel(connection)
        return ch.get(ch.queue(name="jobs"), auto_ack=True)


def receive_amqp(broker):
    got = whole_amqp(broker)
    assert (got.exchange, got.routing_key, got.delivery_mode) == ("", "jobs", 2)
    return got.body.encode(), got.headers or {}


SEND = {"nsq": send_nsq, "kubemq": send_kubemq, "amqp": send_amqp}
RECEIVE = {"nsq": receive_nsq, "kubemq": receive_kubemq, "amqp": receive_amqp}


@pytest.mark.parametrize("way", list(itertools.permutations(SEND, 2)), ids=" to ".join)
def test_every_direction(serve, way):
    broker, (sender, receiver) = serve(), way
    SEND[sender](broker, b"hello")
    body, tags = RECEIVE[receiver](broker)
    # KubeMQ's SDK adds tags of its own.
    own = {key: value for key, value in tags.items() if not key.startswith("x-kubemq-")}
    assert (body, own) == (b"hello", {} if "nsq" in way else TAGS)


def test_kubemq_fields_become_properties(serve):
    broker = serve()
    send_kubemq(broker, b"x", id="7", metadata="about")
    got = whole_amqp(broker)
    assert (got.message_id, got.app_id, got.headers["x-kubemq-metadata"]) == ("7", "ann", "about")


def test_properties_become_kubemq_fields(serve):
    broker, values = serve(), {"n": 1, "yes": True, "deep": {"a": [None]}}
    send_amqp(broker, b"x", values | {"x-kubemq-metadata": "about"}, message_id="7", app_id="ann")
    got = whole_kubemq(broker)
    assert (got.id, got.from_client_id, got.metadata) == ("7", "ann", "about")
    assert {key: json.loads(got.tags[key]) for key in values} == values
