"""Connecting, declaring, deleting and routing, through pika."""

import pika
import pytest
from common import arguments, until


def test_the_server_says_what_it_can_do(ch):
    inner = ch.connection._impl
    wanted = """publisher_confirms exchange_exchange_bindings basic.nack consumer_cancel_notify
        connection.blocked consumer_priorities authentication_failure_close per_consumer_qos
        direct_reply_to"""
    assert inner.server_capabilities == dict.fromkeys(wanted.split(), True)
    facts = {"product", "version", "platform", "cluster_name", "copyright", "information"}
    assert facts <= set(inner.server_properties)
    agreed = inner.params
    assert (agreed.channel_max, agreed.frame_max, agreed.heartbeat) == (2047, 131072, 60)


def test_a_wrong_password_or_vhost_is_refused(dial):
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="403"):
        dial(credentials=pika.PlainCredentials("guest", "wrong"))
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match="530"):
        dial(virtual_host="nowhere")


def test_bodies_are_split_for_each_frame_max(ch, dial):
    small, body = dial(frame_max=8192), "".join(map(str, range(70_000)))
    queue = ch.queue(body, "")
    assert small.listen(queue).wait(2) == [body, ""]
    assert ch.get(small.queue(body)).body == body


def test_a_client_that_leaves_the_overhead_out_of_frame_max_is_tolerated(ch):
    ch.connection._impl._body_max_length += 8
    assert len(ch.get(ch.queue("x" * 300_000)).body) == 300_000


def test_a_channel_number_may_be_over_channel_max(ch):
    assert ch.connection.channel(3000).is_open


def test_an_error_names_its_code_and_cause(ch, name):
    with ch.refused(404) as caught:
        ch.count(name)
    assert caught.value.reply_text == f"NOT_FOUND - no queue '{name}' in vhost '/'"


MISUSES = {
    "reserved queue": (403, lambda ch: ch.queue(name="amq.mine")),
    "reserved exchange": (403, lambda ch: ch.exchange_declare("amq.mine")),
    "delete built-in": (403, lambda ch: ch.exchange_delete("amq.direct")),
    "declare default": (403, lambda ch: ch.exchange_declare("")),
    "find default": (403, lambda ch: ch.exchange_declare("", passive=True)),
    "delete default": (403, lambda ch: ch.exchange_delete("")),
    "bind default": (403, lambda ch: ch.bound("", "k")),
    "bind to default": (403, lambda ch: ch.exchange_bind("", "amq.direct", "k")),
    "internal": (403, lambda ch: ch.send("k", "x", via=ch.exchange("direct", internal=True))),
    "find exchange": (404, lambda ch: ch.exchange_declare("missing", passive=True)),
    "bind no queue": (404, lambda ch: ch.queue_bind("missing", "amq.direct")),
    "bind no exchange": (404, lambda ch: ch.bound("missing")),
    "bind exchanges": (404, lambda ch: ch.exchange_bind("missing", "amq.direct")),
    "consume": (404, lambda ch: ch.listen("missing")),
    "get": (404, lambda ch: ch.basic_get("missing")),
    "purge": (404, lambda ch: ch.queue_purge("missing")),
    "publish": (404, lambda ch: ch.send("k", "x", via="missing")),
    "no last queue": (404, lambda ch: ch.queue_purge("")),
    "exchange type": (406, lambda ch: ch.exchange("magic")),
    "x-match": (406, lambda ch: ch.bound("amq.headers", "", {"x-match": "most"})),
    "alternate": (406, lambda ch: ch.exchange("direct", arguments={"alternate-exchange": 1})),
    "user_id": (406, lambda ch: ch.send("k", "x", user_id="ann")),
    "expiration": (406, lambda ch: ch.send("k", "x", expiration="soon")),
    "negative expiration": (406, lambda ch: ch.send("k", "x", expiration="-1")),
    "too large": (406, lambda ch: ch.send("k", b"x" * ((16 << 20) + 1))),
    "CC": (406, lambda ch: ch.send("k", "x", headers={"CC": "q"})),
    "BCC": (406, lambda ch: ch.send("k", "x", headers={"BCC": "q"})),
    "ack": (406, lambda ch: ch.basic_ack(7)),
    "ack multiple": (406, lambda ch: ch.basic_ack(7, multiple=True)),
    "ack twice": (406, lambda ch: (ch.get(ch.queue("x")), ch.basic_ack(1), ch.basic_ack(1))),
    "ack of no-ack": (406, lambda ch: (ch.get(ch.queue("x"), True), ch.basic_ack(1))),
    "commit": (406, lambda ch: ch.tx_commit()),
    "rollback": (406, lambda ch: ch.tx_rollback()),
    "tx then confirm": (406, lambda ch: (ch.tx_select(), ch.confirm_delivery())),
    "confirm then tx": (406, lambda ch: (ch.confirm_delivery(), ch.tx_select())),
    "reply with acks": (406, lambda ch: ch.listen("amq.rabbitmq.reply-to")),
    "reply unawaited": (406, lambda ch: ch.send("k", "x", reply_to="amq.rabbitmq.reply-to")),
    "prefetch_size": (540, lambda ch: ch.basic_qos(prefetch_size=1)),
    "recover": (540, lambda ch: ch.basic_recover(requeue=False)),
    "flow": (540, lambda ch: ch.flow(False)),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_misuse_gets_its_code(ch, misuse):
    code, act = MISUSES[misuse]
    with ch.refused(code):
        act(ch)


def test_a_queue_is_declared_again_only_as_it_was(ch):
    queue = ch.queue(max_length=5, unknown=1)
    ch.queue(name=queue, max_length=5, unknown=2, queue_type="classic")
    same = arguments(max_length=5)
    for options in [
        {"durable": False, "arguments": same},
        {"durable": True, "auto_delete": True, "arguments": same},
        {"durable": True},
        {"durable": True, "arguments": arguments(max_length=6)},
        {"durable": True, "arguments": same | arguments(message_ttl=1)},
        {"durable": True, "arguments": same | arguments(queue_mode="lazy")},
        {"durable": True, "arguments": same | arguments(queue_type="quorum")},
    ]:
        with ch.refused(406):
            ch.queue_declare(queue, **options)
    with ch.refused(405):
        ch.queue_declare(queue, durable=True, exclusive=True, arguments=same)
    ch.queue_declare(queue, passive=True, auto_delete=True, arguments=arguments(max_length=9))


def test_an_exchange_is_declared_again_only_as_it_was(ch):
    exchange = ch.exchange("direct", arguments={"other": 1})
    ch.exchange_declare(exchange, "direct", arguments={"other": 2})
    ch.exchange_declare(exchange, "fanout", passive=True, durable=True)
    changes = {"exchange_type": "topic", "durable": True, "auto_delete": True, "internal": True}
    for key, value in (changes | {"arguments": {"alternate-exchange": "x"}}).items():
        with ch.refused(406):
            ch.exchange_declare(exchange, **{key: value})


def test_built_in_exchanges(ch):
    for kind in ["direct", "fanout", "topic", "headers"]:
        ch.exchange_declare(f"amq.{kind}", kind, durable=True)
    ch.exchange_declare("amq.match", "headers", durable=True)
    assert ch.has(exchange="amq.rabbitmq.trace")


def test_declare_counts_ready_messages_and_consumers(ch):
    queue = ch.queue(*"abc")
    ch.listen(queue, 1).wait(1)
    found = ch.queue_declare(queue, passive=True).method
    assert (found.message_count, found.consumer_count) == (2, 1)


def test_names(ch, name):
    generated = ch.queue_declare("").method.queue
    assert generated.startswith("amq.gen-")
    ch.queue_bind("", "amq.direct", "")
    ch.send(generated, "x", via="amq.direct")
    assert ch.get("").body == "x"
    # With no wait, since pika would wait for a reply with the name that it sent.
    ch.raw._impl.queue_declare(f"{name}\r\n é@/")
    assert ch.count(f"{name} é@/") == 0
    ch.exchange_declare(f"{name}\n")
    assert ch.has(exchange=name)


def test_deleting_and_binding_can_be_repeated(ch, name):
    assert ch.queue_delete(name).method.message_count == 0
    ch.exchange_delete(name)
    ch.queue_unbind(name, name, "k")
    ch.exchange_unbind(name, name, "k")
    queue = ch.bound("amq.direct", name)
    ch.queue_bind(queue, "amq.direct", name)
    ch.send(name, "once", via="amq.direct")
    ch.queue_unbind(queue, "amq.direct", name)
    ch.send(name, "never", via="amq.direct")
    assert ch.drain(queue) == ["once"]


def test_purge_leaves_what_is_unacked(ch):
    queue = ch.queue(*"abc")
    ch.get(queue)
    assert ch.queue_purge(queue).method.message_count == 2
    ch.basic_nack(1)
    assert ch.drain(queue) == ["a"]


def test_delete_has_conditions_and_takes_bindings_along(ch):
    exchange = ch.exchange("fanout")
    queue = ch.bound(exchange)
    ch.send(queue, *"abc")
    ch.sibling().listen(queue, 1).wait(1)
    for condition in ["if_empty", "if_unused"]:
        with ch.refused(406):
            ch.queue_delete(queue, **{condition: True})
    with ch.refused(406):
        ch.exchange_delete(exchange, if_unused=True)
    assert ch.queue_delete(queue).method.message_count == 2
    ch.queue(name=queue)
    ch.send("", "lost", via=exchange)
    assert ch.drain(queue) == []
    ch.exchange_delete(exchange, if_unused=True)
    assert not ch.has(exchange=exchange)


def test_an_exclusive_queue_belongs_to_its_connection(ch, dial, name):
    owner = dial()
    first = owner.sibling()
    first.queue_declare(name, exclusive=True)
    first.close()
    owner.queue_declare(name, exclusive=True, durable=True)
    for act in [
        lambda: ch.count(name),
        lambda: ch.queue_declare(name, exclusive=True),
        lambda: ch.listen(name),
        lambda: ch.basic_get(name),
        lambda: ch.queue_purge(name),
        lambda: ch.queue_bind(name, "amq.direct"),
        lambda: ch.queue_delete(name),
    ]:
        with ch.refused(405):
            act()
    ch.send(name, "x")
    assert owner.get(name).body == "x"
    owner.connection.close()
    until(lambda: not ch.has(name))


def test_auto_deletion_cascades(ch, name):
    outer, inner = (ch.exchange("fanout", auto_delete=True) for _ in range(2))
    ch.queue_declare(name, auto_delete=True)
    ch.exchange_bind(inner, outer)
    ch.queue_bind(name, inner)
    ch.send(name, "x")
    ch.basic_ack(ch.get(name).delivery_tag)
    first, second = ch.listen(name), ch.listen(name)
    ch.basic_cancel(first.tag)
    assert ch.has(name) and ch.has(exchange=outer)
    ch.basic_cancel(second.tag)
    until(lambda: not (ch.has(name) or ch.has(exchange=inner) or ch.has(exchange=outer)))


def test_direct_and_fanout(ch):
    direct, fanout = ch.exchange("direct"), ch.exchange("fanout")
    queues = [ch.bound(exchange, key) for exchange in (direct, fanout) for key in "ab"]
    ch.send("a", "d", via=direct)
    ch.send("c", "f", via=fanout)
    assert [ch.drain(queue) for queue in queues] == [["d"], [], ["f"], ["f"]]


KEYS = ["", "a", "ab", "a*", "a.b", "a..c", "a.b.c", "b.a.b.c"]


@pytest.mark.parametrize(
    "pattern, matched",
    [
        ("#", KEYS),
        ("#.#", KEYS),
        ("", [""]),
        ("*", ["a", "ab", "a*"]),
        ("a*", ["a*"]),
        ("a.#", ["a", "a.b", "a..c", "a.b.c"]),
        ("a.*.c", ["a..c", "a.b.c"]),
        ("#.b.#", ["a.b", "a.b.c", "b.a.b.c"]),
    ],
)
def test_topic_patterns(ch, pattern, matched):
    exchange = ch.exchange("topic")
    queue = ch.bound(exchange, pattern)
    for key in KEYS:
        ch.send(key, key, via=exchange)
    assert ch.drain(queue) == matched


HEADERS = {"none": None, "a": {"a": 1}, "text": {"a": "1"}, "ab": {"a": 1, "b": 2}, "x": {"x-c": 3}}


@pytest.mark.parametrize(
    "binding, matched",
    [
        ({"a": 1, "b": 2}, "ab"),
        ({"x-match": "any", "a": 1, "b": 2}, "a ab"),
        ({"x-match": "all", "x-c": 3}, "none a text ab x"),
        ({"x-match": "any", "x-c": 3}, ""),
        ({"x-match": "all-with-x", "x-c": 3}, "x"),
        ({"x-match": "any-with-x", "x-c": 3, "b": 2}, "ab x"),
        ({"a": None}, "a text ab"),
    ],
)
def test_header_matches(ch, binding, matched):
    exchange = ch.exchange("headers")
    queue = ch.bound(exchange, "", binding)
    for body, headers in HEADERS.items():
        ch.send("", body, via=exchange, headers=headers)
    assert ch.drain(queue) == matched.split()


def test_a_cycle_of_exchanges_delivers_once_with_the_first_address(ch):
    first, second = ch.exchange("fanout"), ch.exchange("topic", internal=True)
    ch.exchange_bind(second, first)
    ch.exchange_bind(first, second, "#")
    queue = ch.bound(second, "#")
    ch.queue_bind(queue, second, "*")
    ch.send("k", "x", via=first)
    got = ch.get(queue)
    assert (got.exchange, got.routing_key, got.message_count) == (first, "k", 0)
    ch.exchange_unbind(second, first)
    ch.send("k", "x", via=first)
    assert ch.drain(queue) == []


def test_alternate_exchanges_take_what_has_no_route(ch):
    def before(alternate):
        return ch.exchange("direct", arguments={"alternate-exchange": alternate})

    last = ch.exchange("fanout")
    first = before(before(last))
    wanted, rest = ch.bound(first, "k"), ch.bound(last)
    ch.confirm_delivery()
    for key in ["k", "other"]:
        ch.send(key, key, via=first, mandatory=True)
    assert (ch.drain(wanted), ch.drain(rest)) == (["k"], ["other"])
    with pytest.raises(pika.exceptions.UnroutableError):
        ch.send("k", "x", via=before("missing"), mandatory=True)


def test_cc_and_bcc(ch):
    to, cc, bcc = queues = [ch.queue() for _ in range(3)]
    ch.send(to, "x", headers={"CC": [cc, to], "BCC": [bcc]})
    for queue in queues:
        got = ch.get(queue)
        assert (got.routing_key, got.headers, got.message_count) == (to, {"CC": [cc, to]}, 0)
