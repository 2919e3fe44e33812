"""Publishing and consuming, through pika."""

from datetime import UTC, datetime
from decimal import Decimal

import pika
import pytest
from common import arguments, until

differs = pytest.mark.differs
REPLY_TO = "amq.rabbitmq.reply-to"


def test_properties_pass_through(ch):
    headers = {"text": "é", "raw": b"\xff", "yes": True, "void": None, "big": 1 << 40, "less": -1}
    headers |= {
        "price": Decimal("1.25"),
        "at": datetime(2020, 1, 2, tzinfo=UTC),
        "deep": [{"a": [1]}],
    }
    texts = "content_type content_encoding correlation_id reply_to message_id type app_id"
    full = {key: key for key in texts.split()} | {"headers": headers, "user_id": "guest"}
    full |= {"delivery_mode": 2, "priority": 7, "expiration": "600000", "timestamp": 1234}
    queue = ch.queue()
    for properties in [full, {}, {"headers": {}, "delivery_mode": 1}]:
        ch.send(queue, "x", **properties)
        assert ch.get(queue).properties == pika.BasicProperties(**properties)


def test_what_has_no_route_is_confirmed_and_returned_if_mandatory(ch, name):
    ch.confirm_delivery()
    ch.send(name, "dropped")
    with pytest.raises(pika.exceptions.UnroutableError) as caught:
        ch.send(name, "back", mandatory=True, type="t")
    [back] = caught.value.messages
    assert (back.method.reply_code, back.method.reply_text) == (312, "NO_ROUTE")
    assert (back.method.routing_key, back.properties.type, back.body) == (name, "t", b"back")


def test_publishes_just_before_a_close_are_kept(ch, dial):
    publisher = dial()
    queue = publisher.queue(*map(str, range(500)))
    publisher.connection.close()
    ch.wait_count(queue, 500)


def test_a_transaction_holds_back_publishes_and_settlements(ch, name):
    queue, other, returned = ch.queue(*"ab"), ch.sibling(), []
    ch.add_on_return_callback(lambda *back: returned.append(back[-1]))
    ch.tx_select()
    a, b = ch.get(queue), ch.get(queue)
    ch.send(queue, "never")
    ch.basic_ack(b.delivery_tag, multiple=True)
    ch.tx_rollback()
    ch.send(queue, "c")
    ch.send(name, "lost", mandatory=True)
    ch.basic_ack(a.delivery_tag)
    ch.basic_reject(b.delivery_tag)
    ch.settle()
    assert (other.count(queue), returned) == (0, [])
    ch.tx_commit()
    ch.pump()
    assert returned == [b"lost"]
    ch.send(queue, "uncommitted")
    ch.close()
    assert other.drain(queue) == ["b", "c"]


@differs("commits the part that fits")
def test_a_transaction_is_atomic(ch):
    roomy, full = ch.queue(), ch.queue("x", max_length=1, overflow="reject-publish")
    ch.tx_select()
    ch.send(roomy, "a")
    ch.send(full, "b")
    with ch.refused(406):
        ch.tx_commit()
    assert (ch.drain(roomy), ch.drain(full)) == ([], ["x"])


def test_direct_reply_to(ch, dial):
    server = dial()
    queue, replies = server.queue(), ch.listen(REPLY_TO, auto_ack=True)
    ch.send(queue, "ping", reply_to=REPLY_TO)
    address = server.get(queue).reply_to
    assert address.startswith(REPLY_TO + ".")
    for name in [REPLY_TO, address]:
        found = server.queue_declare(name, passive=True).method
        assert (found.message_count, found.consumer_count) == (0, 1)
    server.confirm_delivery()
    server.send(address, "pong", correlation_id="7")
    assert (replies.wait(1), replies[0].correlation_id) == (["pong"], "7")
    ch.basic_cancel(replies.tag)
    server.send(address, "late")
    assert not server.has(address)


def test_tags_count_per_channel(ch):
    assert ch.get(ch.queue("a"), auto_ack=True).delivery_tag == 1
    for tag, auto_ack in [(2, True), (3, False)]:
        inbox = ch.listen(ch.queue("b"), auto_ack=auto_ack)
        inbox.wait(1)
        assert (inbox[0].delivery_tag, inbox[0].consumer_tag) == (tag, inbox.tag)
    assert ch.sibling().get(ch.queue("c")).delivery_tag == 1


def test_prefetch_is_per_consumer_and_fixed_when_it_starts(ch):
    first, second = (ch.listen(ch.queue(*"abcde"), 2) for _ in range(2))
    assert first.wait(2) == second.wait(2) == ["a", "b"]
    ch.basic_qos(prefetch_count=4)
    ch.basic_ack(first[0].delivery_tag)
    assert (first.wait(3), second.wait(2)) == (["a", "b", "c"], ["a", "b"])
    assert len(ch.listen(ch.queue(*"abcde"), auto_ack=True).wait(5)) == 5
    assert len(ch.drain(ch.queue(*"abcde"))) == 5


def test_global_prefetch_is_shared_and_can_change(ch):
    ch.basic_qos(prefetch_count=3, global_qos=True)
    first, second = (ch.listen(ch.queue(*"abcdef")) for _ in range(2))

    def reaches(total):
        until(lambda: ch.settle() or len(first + second) >= total)
        return len(first + second) == total

    assert reaches(3)
    ch.basic_qos(prefetch_count=5, global_qos=True)
    assert reaches(5)
    ch.basic_ack(2, multiple=True)
    assert reaches(7)
    ch.basic_qos(prefetch_count=0)
    assert reaches(12)


def test_multiple_covers_what_is_outstanding(ch):
    queue = ch.queue(*"abcde")
    ch.basic_ack(0, multiple=True)
    assert [ch.get(queue).message_count for _ in range(5)] == [4, 3, 2, 1, 0]
    ch.basic_ack(2)
    ch.basic_nack(3, multiple=True)
    ch.basic_ack(0, multiple=True)
    ch.basic_recover(requeue=True)
    assert ch.drain(queue) == ["a", "c"]


@pytest.mark.parametrize(
    "give_back",
    [
        lambda ch: (ch.basic_reject(2), ch.basic_reject(1)),
        lambda ch: ch.basic_nack(2, multiple=True),
        lambda ch: ch.basic_recover(requeue=True),
        lambda ch: ch.close(),
        lambda ch: ch.connection.close(),
    ],
)
def test_a_requeued_message_returns_to_its_place(ch, dial, give_back):
    holder = dial()
    queue = holder.queue(*"abc")
    assert not any(holder.get(queue).redelivered for _ in range(2))
    give_back(holder)
    ch.wait_count(queue, 3)
    got = [ch.get(queue) for _ in range(3)]
    assert [(m.body, m.redelivered) for m in got] == [("a", True), ("b", True), ("c", False)]


def test_consumers_take_turns(ch):
    queue = ch.queue()
    first, second = ch.listen(queue), ch.listen(queue)
    for sent, body in enumerate("abcd", 1):
        ch.send(queue, body)
        until(lambda sent=sent: ch.pump() or len(first + second) == sent)
    assert (first.wait(2), second.wait(2)) == (["a", "c"], ["b", "d"])


def test_a_higher_priority_consumer_is_filled_first(ch):
    queue = ch.queue()
    low, high = ch.listen(queue), ch.listen(queue, 2, arguments=arguments(priority=5))
    ch.send(queue, *"abcde")
    assert (high.wait(2), low.wait(3)) == (["a", "b"], ["c", "d", "e"])


def test_a_cancelled_consumer_keeps_what_it_holds(ch):
    queue = ch.queue(*"abc")
    inbox = ch.listen(queue, 2)
    inbox.wait(2)
    ch.basic_cancel(inbox.tag)
    assert ch.count(queue) == 1
    ch.basic_ack(1)
    ch.basic_nack(2)
    assert ch.drain(queue) == ["b", "c"]


def test_deleting_a_queue_cancels_its_consumers(ch, dial):
    queue, cancelled = ch.queue("a"), []
    ch.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    inbox = ch.listen(queue)
    inbox.wait(1)
    dial().queue_delete(queue)
    assert until(lambda: ch.pump() or cancelled) == [inbox.tag]
    ch.basic_ack(1)
    ch.settle()


def test_an_exclusive_consumer_is_alone(ch):
    queue, other = ch.queue(), ch.sibling()
    shared = ch.listen(queue)
    with other.refused(403):
        other.listen(queue, exclusive=True)
    ch.basic_cancel(shared.tag)
    alone = ch.listen(queue, 1, exclusive=True)
    with other.refused(403):
        other.listen(queue)
    other.send(queue, *"ab")
    assert (alone.wait(1), other.get(queue).body) == (["a"], "b")
    ch.close()
    assert other.listen(queue).wait(1) == ["a"]


def test_a_single_active_consumer_hands_over_in_order(ch):
    queue, other = ch.queue(single_active_consumer=True), ch.sibling()
    with other.refused(403):
        other.listen(queue, exclusive=True)
    active, standby = ch.listen(queue, 2), other.listen(queue)
    ch.send(queue, *"abc")
    assert (active.wait(2), standby.wait(0)) == (["a", "b"], [])
    ch.basic_ack(1)
    active.wait(3)
    ch.send(queue, "d")
    # pika's own close would cancel first, which hands over before anything is requeued.
    with ch.refused(406):
        ch.basic_ack(99)
    assert standby.wait(3) == ["b", "c", "d"]


@pytest.mark.parametrize("durable", [False, True])
def test_a_get_sees_the_publish_before_it(ch, name, durable):
    ch.queue_declare(name, durable=durable)
    for body in map(str, range(20)):
        ch.send(name, body)
        assert ch.drain(name) == [body]
