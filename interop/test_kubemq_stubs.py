"""The calls of KubeMQ's older SDKs, through stubs that protoc makes from Weir's own .proto."""

import queue
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

PROTO = Path(__file__).parent.parent / "crates/wire/proto"
PATIENCE = 20


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """In a pool of its own, since the SDK has the same names in the default one."""
    out = tmp_path_factory.mktemp("stubs") / "descriptors"
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, f"-I{PROTO}", f"-o{out}", "kubemq.proto"], check=True)
    pool = DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file[0])
    return pool.FindServiceByName("kubemq.kubemq")


@pytest.fixture
def channel(address):
    with grpc.insecure_channel(address) as channel:
        yield channel


def make_stub(channel, service):
    """Requests are given as dicts."""

    def bind(method):
        asked, reply = map(message_factory.GetMessageClass, [method.input_type, method.output_type])
        sides = (method.client_streaming, method.server_streaming)
        call = getattr(channel, "_".join("stream" if side else "unary" for side in sides))(
            f"/{service.full_name}/{method.name}",
            lambda fields: asked(**fields).SerializeToString(),
            reply.FromString,
        )
        return lambda request: call(request, timeout=PATIENCE)

    return SimpleNamespace(**{method.name: bind(method) for method in service.methods})


@pytest.fixture
def stub(channel, service):
    return make_stub(channel, service)


def message(body, channel="jobs", **fields):
    return {"ClientID": "ann", "Channel": channel, "Body": body, **fields}


def receive(stub, count, channel="jobs", **fields):
    asked = {"ClientID": "bob", "Channel": channel, "MaxNumberOfMessages": count}
    reply = stub.ReceiveQueueMessages({**asked, "WaitTimeSeconds": 5, **fields})
    return [(m.Body, m.Attributes.Sequence, m.Attributes.ReceiveCount) for m in reply.Messages]


class Transaction:
    def __init__(self, stub):
        self.requests = queue.Queue()
        self.replies = stub.StreamQueueMessage(iter(self.requests.get, None))

    def step(self, kind, **fields):
        self.requests.put({"ClientID": "bob", "StreamRequestTypeData": kind, **fields})
        return next(self.replies)

    def receive(self, **fields):
        return self.step("ReceiveMessage", Channel="jobs", WaitTimeSeconds=1, **fields)

    def assert_ended(self):
        assert list(self.replies) == []
        self.requests.put(None)


def test_unary_queue_calls(stub):
    assert not stub.SendQueueMessage(message(b"a")).IsError
    batch = [message(b"b"), message(b"x", "bad name"), message(b"c")]
    results = stub.SendQueueMessagesBatch({"Messages": batch}).Results
    assert [result.Error[:9] for result in results] == ["", "Error 120", ""]
    assert receive(stub, 1, IsPeak=True) == receive(stub, 1) == [(b"a", 1, 1)]
    [info] = stub.QueuesInfo({"QueueName": "jobs"}).Info.Queues
    assert (info.Name, info.Sent, info.LastSequence) == ("jobs", 3, 3)
    asked = {"ClientID": "bob", "Channel": "jobs", "WaitTimeSeconds": 1}
    assert stub.AckAllQueueMessages(asked).AffectedMessages == 2


def test_unary_events(stub):
    assert stub.SendEvent(message(b"a", Store=True)).Sent
    asked = {"SubscribeTypeData": "EventsStore", "EventsStoreTypeData": "StartFromFirst"}
    event = next(stub.SubscribeToEvents({"ClientID": "bob", "Channel": "jobs", **asked}))
    assert (event.Body, event.Sequence) == (b"a", 1)
    with pytest.raises(grpc.RpcError) as refused:
        stub.SendEvent(message(b"a", "jobs.*"))
    assert refused.value.code() == grpc.StatusCode.INTERNAL
    assert "Error 107: invalid channel value, no wildcards are allowed" in refused.value.details()


@pytest.mark.parametrize(
    ("kind", "fields", "target", "then"),
    [
        ("AckMessage", {"RefSequence": 1}, "jobs", [(b"b", 2, 1)]),
        ("RejectMessage", {"RefSequence": 1}, "jobs", [(b"b", 2, 1), (b"a", 3, 2)]),
        ("ResendMessage", {"Channel": "other"}, "other", [(b"a", 1, 1)]),
        ("SendModifiedMessage", {"ModifiedMessage": message(b"A", "new")}, "new", [(b"A", 1, 1)]),
    ],
)
def test_a_transaction_is_settled(stub, kind, fields, target, then):
    for body in (b"a", b"b"):
        stub.SendQueueMessage(message(body))
    transaction = Transaction(stub)
    assert transaction.receive().Message.Body == b"a"
    assert transaction.step("AckMessage", RefSequence=9).Error.startswith("Error 125")
    assert transaction.step(kind, **fields).Error == ""
    transaction.assert_ended()
    assert receive(stub, len(then), target) == then


def test_a_transaction_runs_out_of_time(stub):
    transaction = Transaction(stub)
    assert transaction.receive().Error == "Error 138: no new message in queue, wait time expired"
    transaction.assert_ended()

    stub.SendQueueMessage(message(b"a"))
    transaction = Transaction(stub)
    transaction.receive(VisibilitySeconds=600)
    assert not transaction.step("ModifyVisibility", VisibilitySeconds=1).IsError
    assert next(transaction.replies).Error == "Error 129: current visibility timer expired"
    transaction.assert_ended()
    assert receive(stub, 1) == [(b"a", 2, 2)]


def test_a_cancelled_transaction_is_redelivered(stub):
    stub.SendQueueMessage(message(b"a"))
    transaction = Transaction(stub)
    transaction.receive()
    transaction.replies.cancel()
    transaction.requests.put(None)
    assert receive(stub, 1) == [(b"a", 2, 2)]


def test_reflection_is_enough_to_make_a_call(channel, service):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "kubemq.kubemq" in database.get_services()
    reflected = DescriptorPool(database).FindServiceByName("kubemq.kubemq")
    assert set(reflected.methods_by_name) == set(service.methods_by_name)
    assert make_stub(channel, reflected).Ping({}).ServerStartTime > 0


@pytest.mark.parametrize("name", ["", "kubemq.kubemq"])
def test_health(channel, name):
    health, asked = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest(service=name)
    for reply in (health.Check(asked, PATIENCE), next(health.Watch(asked, PATIENCE))):
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
