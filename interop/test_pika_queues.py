"""Queue arguments and queue types, through pika."""

from datetime import UTC, datetime, timedelta

import pika
import pytest
from common import arguments, until

differs = pytest.mark.differs


def to(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def deaths(message):
    return [(one["queue"], one["reason"], one["count"]) for one in message.headers["x-death"]]


@pytest.mark.parametrize(
    "values",
    [
        {"message_ttl": -1},
        {"message_ttl": "1"},
        {"message_ttl": 315360000001},
        {"expires": 0},
        {"max_length": -1},
        {"max_length_bytes": "1"},
        {"overflow": "explode"},
        {"max_priority": 256},
        {"dead_letter_exchange": 1},
        {"dead_letter_routing_key": "k"},
        {"single_active_consumer": "yes"},
        {"queue_type": "magic"},
        {"delivery_limit": 1},
        {"queue_type": "quorum", "max_priority": 1},
        {"queue_type": "stream", "message_ttl": 1},
        pytest.param({"queue_type": "stream", "max_age": "soon"}, marks=differs("answers 541")),
    ],
    ids=str,
)
def test_bad_arguments_are_refused(ch, values):
    with ch.refused(406):
        ch.queue(**values)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_quorum_queues_and_streams_are_named_durable_and_shared(ch, name, kind):
    for change in [{"queue": ""}, {"durable": False}, {"exclusive": True}, {"auto_delete": True}]:
        with ch.refused(406):
            options = {"queue": name, "durable": True, "arguments": arguments(queue_type=kind)}
            ch.queue_declare(**options | change)


def test_the_smaller_ttl_wins_with_no_consumer(ch):
    dead = ch.queue()
    by_queue = ch.queue(message_ttl=20, **to(dead))
    by_message = ch.queue(message_ttl=315360000000, **to(dead))
    for queue, expiration in [(by_queue, "600000"), (by_message, "20")]:
        ch.send(queue, "x", expiration=expiration)
        got = ch.get(dead)
        assert (deaths(got), got.expiration) == ([(queue, "expired", 1)], None)
        assert got.headers["x-death"][0]["original-expiration"] == expiration


def test_a_ttl_of_0_is_for_a_ready_consumer(ch):
    dead = ch.queue()
    queue = ch.queue("missed", message_ttl=0, **to(dead))
    assert ch.get(dead).body == "missed"
    inbox = ch.listen(queue)
    ch.send(queue, "caught")
    assert inbox.wait(1) == ["caught"]
    ch.basic_nack(inbox[0].delivery_tag)
    assert ch.get(dead).body == "caught"


def test_only_the_head_expires_but_nothing_expired_is_delivered(ch):
    dead = ch.queue()
    queue = ch.queue("live", **to(dead))
    ch.send(queue, "brief", expiration="1")
    ch.send(queue, "last")
    ch.send(ch.queue(**to(dead)), "clock", expiration="50")
    assert (ch.get(dead).body, ch.count(queue)) == ("clock", 3)
    assert ch.drain(queue) == ["live", "last"]
    assert ch.get(dead).body == "brief"


def test_an_unused_queue_expires(ch):
    dead = ch.queue()
    used = ch.queue(expires=300)
    inbox = ch.listen(used)
    unused = ch.queue("x", expires=400, **to(dead))
    # Asking would renew it, and publishing does not.
    ch.confirm_delivery()

    def is_gone(queue):
        try:
            ch.send(queue, "x", mandatory=True)
        except (pika.exceptions.UnroutableError, pika.exceptions.NackError):
            return True

    until(lambda: is_gone(unused))
    assert ch.has(used) and ch.count(dead) == 0
    ch.basic_cancel(inbox.tag)
    until(lambda: is_gone(used))


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 5}], ids=str)
@pytest.mark.parametrize(
    "overflow, kept, died",
    [
        ("drop-head", "cc dd", "bb"),
        ("reject-publish", "bb cc", ""),
        ("reject-publish-dlx", "bb cc", "dd"),
    ],
)
def test_length_limits_count_ready_bodies(ch, limit, overflow, kept, died):
    dead = ch.queue()
    queue = ch.queue("aa", overflow=overflow, **limit, **to(dead))
    ch.get(queue)
    ch.confirm_delivery()
    ch.send(queue, "bb", "cc", type="this is not counted")
    if overflow == "drop-head":
        ch.send(queue, "dd")
    else:
        other = ch.queue()
        with pytest.raises(pika.exceptions.NackError):
            ch.send(queue, "dd", headers={"CC": [other]})
        assert ch.get(other).body == "dd"
    assert ch.drain(queue) == kept.split()
    if died:
        got = ch.get(dead)
        assert (got.body, deaths(got)) == (died, [(queue, "maxlen", 1)])
    assert ch.count(dead) == 0


def test_priorities(ch):
    ranked, plain = ch.queue(max_priority=5), ch.queue()
    for body, priority in zip("abcdef", [None, 3, 5, 0, 200, 3], strict=True):
        ch.send(ranked, body, priority=priority, headers={"CC": [plain]})
    ch.wait_count(ranked, 6)
    ch.basic_nack(ch.get(ranked).delivery_tag)
    assert (ch.drain(ranked), ch.drain(plain)) == (list("cebfad"), list("abcdef"))


def test_a_dead_letter_tells_its_story(ch):
    source, graveyard = ch.exchange("direct"), ch.exchange("direct")
    queue, dead = ch.queue(dead_letter_exchange=graveyard), ch.bound(graveyard, "k")
    copied = ch.bound(graveyard, "cc")
    ch.queue_bind(queue, source, "k")
    ch.send("k", "x", via=source, type="t", headers={"own": 1, "CC": ["cc"], "BCC": ["bcc"]})
    ch.basic_nack(ch.get(queue).delivery_tag)
    ch.basic_reject(ch.get(queue).delivery_tag, requeue=False)
    got = ch.get(dead)
    assert (got.exchange, got.routing_key, got.type, got.redelivered) == (
        graveyard,
        "k",
        "t",
        False,
    )
    [death] = got.headers.pop("x-death")
    assert abs(death.pop("time") - datetime.now(UTC)) < timedelta(minutes=1)
    facts = {"reason": "rejected", "queue": queue, "exchange": source}
    assert death == facts | {"count": 1, "routing-keys": ["k", "cc"]}
    ends = {f"x-{end}-death-{key}": facts[key] for end in ["first", "last"] for key in facts}
    assert got.headers == ends | {"own": 1, "CC": ["cc"]}
    assert ch.get(copied).body == "x"


def test_a_dead_letter_follows_its_bcc_unseen(ch, name):
    graveyard = ch.exchange("direct")
    queue = ch.queue(dead_letter_exchange=graveyard)
    dead, blind = ch.bound(graveyard, queue), ch.bound(graveyard, name)
    ch.send(queue, "x", headers={"BCC": [name]})
    ch.basic_reject(ch.get(queue).delivery_tag, requeue=False)
    for got in [ch.get(dead), ch.get(blind)]:
        assert (got.body, "BCC" in got.headers) == ("x", False)


def test_a_missing_dead_letter_exchange_drops_messages(ch):
    queue = ch.queue(*"ab", dead_letter_exchange="missing")
    ch.basic_reject(ch.get(queue).delivery_tag, requeue=False)
    assert ch.drain(queue) == ["b"]


def test_a_retry_loop_counts_until_a_client_republishes(ch, name):
    wait = ch.queue(message_ttl=5, **to(name))
    ch.queue("x", name=name, **to(wait))
    got = ch.get(name)
    for count in [1, 2, 3, 1]:
        ch.basic_reject(got.delivery_tag, requeue=False)
        got = ch.get(name)
        assert deaths(got) == [(wait, "expired", count), (name, "rejected", count)]
        assert [got.headers[f"x-{end}-death-queue"] for end in ["first", "last"]] == [name, wait]
        if count == 3:
            ch.send(name, "x", headers=got.headers)
            got = ch.get(name)


def test_a_cycle_with_no_rejection_ends_for_that_queue_only(ch):
    exchange = ch.exchange("fanout")
    queue, witness = ch.queue(max_length=1, dead_letter_exchange=exchange), ch.bound(exchange)
    ch.queue_bind(queue, exchange)
    ch.send(queue, *"ab")
    assert (ch.get(witness).body, ch.drain(queue), ch.drain(witness)) == ("a", ["b"], [])


def test_a_delivery_limit_counts_redeliveries(ch):
    dead = ch.queue()
    queue = ch.queue("x", queue_type="quorum", delivery_limit=2, **to(dead))
    inbox = ch.listen(queue)
    for count in [1, 2, 3]:
        inbox.wait(count)
        ch.basic_nack(count)
    assert [(got.headers or {}).get("x-delivery-count") for got in inbox] == [None, 1, 2]
    assert deaths(ch.get(dead)) == [(queue, "delivery_limit", 1)]


@differs("drops a message after 20 redeliveries")
def test_there_is_no_delivery_limit_unless_one_is_set(ch):
    queue = ch.queue(*"ab", queue_type="quorum")
    for _ in range(25):
        got = ch.get(queue)
        assert got.body == "a"
        ch.basic_nack(got.delivery_tag)


@differs("serves a quorum queue's two priorities 2:1")
def test_quorum_priorities_are_strict(ch):
    queue = ch.queue(queue_type="quorum")
    ch.send(queue, *"ab", priority=4)
    ch.send(queue, *"cdef", priority=5)
    ch.wait_count(queue, 6)
    assert ch.drain(queue) == list("cdefab")


@differs("refuses global qos on a quorum queue")
def test_a_quorum_queue_does_all_that_a_classic_one_does(ch):
    tuning = {"quorum_initial_group_size": 3, "dead_letter_strategy": "at-least-once"}
    queue = ch.queue(*"ab", queue_type="quorum", queue_leader_locator="balanced", **tuning)
    ch.basic_qos(prefetch_count=1, global_qos=True)
    assert ch.listen(queue).wait(1) == ["a"]
    ch.queue_purge(queue)
    ch.queue_delete(queue, if_empty=True)


@differs("looks at timeouts once a minute")
def test_a_consumer_timeout_closes_the_channel_on_time(ch):
    queue = ch.queue("x", consumer_timeout=50)
    with ch.refused(406):
        ch.listen(queue)
    assert ch.get(queue).redelivered


@pytest.fixture
def stream(ch):
    ch.confirm_delivery()
    return ch.queue(*"abc", queue_type="stream", max_age="7D", max_length_bytes=1 << 30)


@pytest.mark.parametrize(
    "start, first",
    [
        ("first", 0),
        (1, 1),
        ("last", 2),
        ("next", 3),
        (None, 3),
        ("1h", 0),
        (datetime(2020, 1, 1, tzinfo=UTC), 0),
    ],
    ids=str,
)
def test_a_stream_is_read_from_an_offset(ch, stream, start, first):
    inbox = ch.listen(stream, 10, arguments=start and arguments(stream_offset=start))
    ch.send(stream, "d")
    assert inbox.wait(4 - first) == list("abcd")[first:]
    assert [got.headers["x-stream-offset"] for got in inbox] == list(range(first, 4))


def test_an_offset_past_the_end_is_waited_for(ch, stream):
    inbox = ch.listen(stream, 10, arguments=arguments(stream_offset=5))
    ch.send(stream, *"defg")
    assert inbox.wait(2) == ["f", "g"]


def test_settling_in_a_stream_only_gives_credit(ch, stream):
    for _ in range(2):
        reader = ch.sibling()
        inbox = reader.listen(stream, 1, arguments=arguments(stream_offset="first"))
        for count, settle in [(1, reader.basic_ack), (2, reader.basic_nack)]:
            inbox.wait(count)
            settle(count)
        assert inbox.wait(3) == list("abc")


@pytest.mark.parametrize(
    "code, act",
    [
        (406, lambda ch, stream: ch.listen(stream)),
        (540, lambda ch, stream: ch.listen(stream, 1, auto_ack=True)),
        (540, lambda ch, stream: ch.basic_get(stream)),
        (540, lambda ch, stream: ch.queue_purge(stream)),
    ],
)
def test_what_a_stream_cannot_do(ch, stream, code, act):
    with ch.refused(code):
        act(ch, stream)
