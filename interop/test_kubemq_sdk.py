"""Every pattern through KubeMQ's Python SDK, with its blocking and its asyncio clients."""

import asyncio
import contextlib
import hashlib
import queue
import subprocess
from datetime import datetime, timedelta

import grpc
import jwt
import kubemq as k
import pytest
from common import PATIENCE, until
from kubemq.pubsub.events_store_subscription import EventStoreStartPosition as Start


def bodies(messages):
    return [message.body.decode() for message in messages]


def take(inbox, count):
    return [inbox.get(timeout=PATIENCE) for _ in range(count)]


@pytest.fixture
def cancel():
    token = k.CancellationToken()
    yield token
    token.cancel()


def replay(client, cancel, **start):
    inbox = queue.Queue()
    client.subscribe_to_events_store(k.EventsStoreSubscription("log", inbox.put, **start), cancel)
    return inbox


def record(client, *texts):
    for text in texts:
        assert client.send_event_store(k.EventStoreMessage("log", body=text.encode())).sent


def fill(client, *texts, **policy):
    for text in texts:
        result = client.send_queue_message(k.QueueMessage("jobs", body=text.encode(), **policy))
        assert not result.is_error, result.error


def test_events(address, cancel):
    with k.PubSubClient(address, "ann") as client:
        inbox = queue.Queue()
        client.subscribe_to_events(k.EventsSubscription("news.*", inbox.put, "group"), cancel)
        event = k.EventMessage("news.today", metadata="about", body=b"hello", tags={"k": "v"})
        # Nothing tells the SDK's caller when a subscription is in force.
        until(lambda: client.publish_event(event) or inbox.qsize())
        got = inbox.get()
        assert (got.channel, got.metadata, got.body) == ("news.today", "about", b"hello")
        assert got.tags["k"] == "v"
        assert got.from_client_id == "ann"


@pytest.mark.parametrize(
    ("start", "value", "first"),
    [
        (Start.StartFromFirst, {}, 1),
        (Start.StartFromLast, {}, 3),
        (Start.StartAtSequence, {"events_store_sequence_value": 2}, 2),
        (Start.StartAtTime, {"events_store_start_time": datetime.now() - timedelta(hours=1)}, 1),
        (Start.StartAtTimeDelta, {"events_store_time_delta_seconds": 600}, 1),
    ],
)
def test_store_replays_and_goes_on_live(address, cancel, start, value, first):
    with k.PubSubClient(address, "ann") as client:
        record(client, "1", "2", "3")
        inbox = replay(client, cancel, events_store_type=start, **value)
        got = take(inbox, 4 - first)
        record(client, "4")
        got += take(inbox, 1)
        assert [(e.sequence, int(e.body)) for e in got] == [(n, n) for n in range(first, 5)]


@pytest.mark.parametrize(
    "start",
    [
        {"events_store_type": Start.StartFromNew},
        {
            "events_store_type": Start.StartAtTime,
            "events_store_start_time": datetime.now() + timedelta(hours=1),
        },
    ],
)
def test_store_from_now_on(address, cancel, start):
    with k.PubSubClient(address, "ann") as client:
        record(client, "old")
        inbox = replay(client, cancel, **start)
        until(lambda: record(client, "new") or inbox.qsize())
        assert inbox.get().body == b"new"


def test_store_subscription_outlives_a_kill(serve, cancel):
    broker = serve()
    with k.PubSubClient(broker.kubemq, "ann") as client:
        record(client, "1", "2")
        inbox = replay(client, cancel, events_store_type=Start.StartFromFirst)
        assert bodies(take(inbox, 2)) == ["1", "2"]
        broker.kill()
        broker.start()
        with k.PubSubClient(broker.kubemq.replace("127.0.0.1", "localhost"), "bob") as writer:
            record(writer, "3")
        assert bodies(take(inbox, 1)) == ["3"]


def answered(send, request):
    """Sends it until there is a responder."""

    def attempt():
        with contextlib.suppress(grpc.RpcError):
            return send(request)

    return until(attempt)


def test_commands(address, cancel):
    with k.CQClient(address, "ann") as client:
        with pytest.raises(grpc.RpcError, match="Error 301"):
            client.send_command(k.CommandMessage("door", 1, body=b"open"))

        def respond(command):
            done = command.body == b"open"
            error = "" if done else "stuck"
            client.send_response_message(k.CommandResponse(command, is_executed=done, error=error))

        client.subscribe_to_commands(k.CommandsSubscription("door", respond), cancel)
        assert answered(client.send_command, k.CommandMessage("door", 1, body=b"open")).is_executed
        failed = client.send_command(k.CommandMessage("door", PATIENCE, body=b"shut"))
        assert (failed.is_executed, failed.error) == (False, "stuck")


def test_queries_and_their_cache(address, cancel):
    with k.CQClient(address, "ann") as client:

        def respond(query):
            body = query.body.upper()
            client.send_response_message(k.QueryResponse(query, is_executed=True, body=body))

        def ask(body):
            query = k.QueryMessage("shout", 1, body=body, cache_key="k", cache_ttl_in_seconds=600)
            response = answered(client.send_query, query)
            return response.body, response.cache_hit

        client.subscribe_to_queries(k.QueriesSubscription("shout", respond, "group"), cancel)
        assert ask(b"first") == (b"FIRST", False)
        assert ask(b"second") == (b"FIRST", True)


def test_queue_messages_are_settled_one_by_one(address):
    with k.QueuesClient(address, "ann") as client:
        fill(client, "a", "b", "c", metadata="about", tags={"k": "v"})
        assert bodies(client.peek_queue_messages("jobs", 3, PATIENCE).messages) == ["a", "b", "c"]
        a, b, c = client.receive_queue_messages("jobs", 3, PATIENCE).messages
        assert (a.metadata, a.tags["k"], a.from_client_id, a.sequence) == ("about", "v", "ann", 1)
        a.ack()
        b.nack()
        c.re_queue("other")
        [again] = client.receive_queue_messages("jobs", 1, PATIENCE, auto_ack=True).messages
        assert (again.id, again.sequence, again.receive_count) == (b.id, 4, 2)
        assert bodies(client.pull("other", 1, PATIENCE).messages) == ["c"]
        assert a.md5_of_body == hashlib.md5(b"a").hexdigest()


def test_queue_messages_are_settled_together(address):
    with k.QueuesClient(address, "ann") as client:
        client.send_queue_messages_batch([k.QueueMessage("jobs", body=b) for b in (b"a", b"b")])
        client.receive_queue_messages("jobs", 2, PATIENCE).reject_all()
        client.receive_queue_messages("jobs", 2, PATIENCE).re_queue_all("other")
        moved = client.receive_queue_messages("other", 2, PATIENCE)
        assert sorted(bodies(moved.messages)) == ["a", "b"]
        moved.ack_all()
        assert client.receive_queue_messages("other", 1, 1).is_empty()
    with k.QueuesClient(address, "bob") as client:
        assert client.peek_queue_messages("other", 1, 1).messages == []
        fill(client, "c", "d")
        assert client.ack_all_queue_messages("jobs", 1) == 2


def test_queue_policies(address):
    with k.QueuesClient(address, "ann") as client:
        fill(client, "poison", max_receive_count=1, max_receive_queue="dead")
        client.receive_queue_messages("jobs", 1, PATIENCE).reject_all()
        [dead] = client.receive_queue_messages("dead", 1, PATIENCE, auto_ack=True).messages
        assert (dead.body, dead.is_re_routed, dead.re_route_from_queue) == (b"poison", True, "jobs")

        fill(client, "brief", expiration_in_seconds=1)
        fill(client, "late", delay_in_seconds=1)
        until(lambda: "late" in bodies(client.peek_queue_messages("jobs", 1, 1).messages))
        assert bodies(client.pull("jobs", 1, PATIENCE).messages) == ["late"]


@pytest.mark.parametrize(
    ("client_type", "kind"),
    [
        (k.PubSubClient, "events"),
        (k.PubSubClient, "events_store"),
        (k.CQClient, "commands"),
        (k.CQClient, "queries"),
        (k.QueuesClient, "queues"),
    ],
)
def test_channel_management(address, client_type, kind):
    with client_type(address, "ann") as client:
        listed = getattr(client, f"list_{kind}_channels")
        assert listed() == []
        for name in ("one", "two"):
            assert getattr(client, f"create_{kind}_channel")(name)
        assert [(found.name, found.type) for found in listed("w")] == [("two", kind)]
        assert getattr(client, f"delete_{kind}_channel")("two")
        assert [(found.name, found.incoming.messages) for found in listed()] == [("one", 0)]


def run(work):
    asyncio.run(asyncio.wait_for(work, PATIENCE))


def test_async_events_and_store(address):
    async def work():
        async with k.AsyncPubSubClient(address, "ann") as client:
            events = client.subscribe_to_events(k.EventsSubscription("news", lambda _: None))
            first = asyncio.ensure_future(anext(events))
            while not first.done():
                await client.publish_event(k.EventMessage("news", body=b"hello"))
                await asyncio.wait([first], timeout=0.02)
            assert first.result().body == b"hello"

            for body in (b"1", b"2"):
                assert (await client.send_event_store(k.EventStoreMessage("log", body=body))).sent
            start = Start.StartFromFirst
            asked = k.EventsStoreSubscription("log", lambda _: None, events_store_type=start)
            stored = client.subscribe_to_events_store(asked)
            assert bodies([await anext(stored), await anext(stored)]) == ["1", "2"]
            await events.aclose()
            await stored.aclose()

    run(work())


@pytest.mark.parametrize(
    ("one", "many", "message", "subscription", "response"),
    [
        ("command", "commands", k.CommandMessage, k.CommandsSubscription, k.CommandResponse),
        ("query", "queries", k.QueryMessage, k.QueriesSubscription, k.QueryResponse),
    ],
)
def test_async_requests(address, one, many, message, subscription, response):
    async def work():
        async with k.AsyncCQClient(address, "ann") as client:
            requests = getattr(client, f"subscribe_to_{many}")(subscription("a", lambda _: None))
            first, calls = asyncio.ensure_future(anext(requests)), {}
            while not first.done():
                asked = message("a", PATIENCE, body=b"x")
                calls[asked.id] = asyncio.ensure_future(getattr(client, f"send_{one}")(asked))
                await asyncio.wait([first], timeout=0.2)
            await client.send_response(response(first.result(), is_executed=True))
            assert (await calls[first.result().id]).is_executed
            for call in calls.values():
                call.cancel()
            await requests.aclose()

    run(work())


def test_async_queues_are_settled_on_a_new_stream(address):
    async def work():
        async with k.AsyncQueuesClient(address, "ann") as client:
            sent = [k.QueueMessage("jobs", body=body) for body in (b"a", b"b", b"c")]
            assert not (await client.send_queue_message(sent[0])).is_error
            await client.send_queue_messages_batch(sent[1:])
            await (await client.receive_queue_messages("jobs", 3, PATIENCE)).reject_all()
            again = await client.receive_queue_messages("jobs", 3, PATIENCE)
            assert [message.receive_count for message in again.messages] == [2, 2, 2]
            await again.messages[0].async_ack()
            await again.re_queue_all("other")
            moved = await client.receive_queue_messages("other", 2, PATIENCE)
            assert bodies(moved.messages) == ["b", "c"]
            await moved.ack_all()

    run(work())
    with k.QueuesClient(address, "bob") as client:
        assert [found.incoming.waiting for found in client.list_queues_channels()] == [0, 0]


def round_trip(address, **config):
    with k.QueuesClient(config=k.ClientConfig(address, "ann", **config)) as client:
        fill(client, "a")
        assert bodies(client.pull("jobs", 1, PATIENCE).messages) == ["a"]


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, certs, mutual):
    flags = ["--tls-cert", certs / "server.pem", "--tls-key", certs / "server.key"]
    own = {}
    if mutual:
        flags += ["--tls-client-auth-policy=require-verify", "--tls-root-ca-file", certs / "ca.pem"]
        own = {"cert_file": certs / "server.pem", "key_file": certs / "server.key"}
    address = serve(*flags).kubemq
    round_trip(address, tls=k.TLSConfig(enabled=True, ca_file=certs / "ca.pem", **own))
    weaker = k.TLSConfig(enabled=mutual, ca_file=certs / "ca.pem" if mutual else None)
    with pytest.raises(AssertionError, match="Disconnected"):
        round_trip(address, tls=weaker, wait_for_ready=False, connection_timeout=2)


def test_jwt(serve, tmp_path):
    secret = "a secret that is long enough for HS256"
    (tmp_path / "key").write_text(secret + "\n")
    address = serve("--kubemq-jwt-key", tmp_path / "key").kubemq
    round_trip(address, auth_token=jwt.encode({"sub": "ann"}, jwt.Key.load(secret, "HS256")))
    for token in (None, jwt.encode({}, jwt.Key.load(secret.upper(), "HS256"))):
        refused = pytest.raises(grpc.RpcError, match="UNAUTHENTICATED")
        with k.CQClient(address, "ann", token) as client, refused:
            client.send_query(k.QueryMessage("a", 1, body=b"x"))


@pytest.mark.parametrize("form", ["public key", "certificate"])
def test_jwt_signed_with_rsa(serve, certs, tmp_path, form):
    key = certs / "server.pem"
    if form == "public key":
        key = tmp_path / "key"
        command = ["openssl", "pkey", "-in", certs / "server.key", "-pubout", "-out", key]
        subprocess.run(command, check=True)
    signed = b".".join(map(jwt.utils.base64url_encode, [b'{"alg":"RS256"}', b"{}"]))
    command = ["openssl", "dgst", "-sha256", "-sign", certs / "server.key"]
    signature = jwt.utils.base64url_encode(subprocess.check_output(command, input=signed))
    address = serve("--kubemq-jwt-key", key, "--kubemq-jwt-algorithm=RS256").kubemq
    round_trip(address, auth_token=(signed + b"." + signature).decode())
