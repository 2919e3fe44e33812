"""Debian's amqp-tools, and through them librabbitmq."""

import subprocess

import pytest
from common import PATIENCE, until


@pytest.fixture
def start(amqp):
    started = []

    def tool(name, *flags):
        command = [f"amqp-{name}", f"--url=amqp://guest:guest@{amqp}/%2F", *flags]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield tool
    for process in started:
        process.kill()
        process.wait()


def finish(process, text="", status=0):
    out, errors = process.communicate(text, PATIENCE)
    assert process.returncode == status, errors
    return out + errors


def test_declare_publish_get_and_delete(start, name):
    large = "x" * 300_000
    assert finish(start("declare-queue", "-d", "-q", name)) == f"{name}\n"
    finish(start("publish", "-p", "-r", name), large)
    assert finish(start("get", "-q", name)) == large
    assert finish(start("get", "-q", name), status=2) == ""
    finish(start("publish", "-r", name, "-b", "left"))
    assert finish(start("delete-queue", "-q", name)) == "1\n"
    assert "404" in finish(start("get", "-q", name), status=1)


def test_a_burst_is_consumed_and_acknowledged(start, ch):
    queue, lines = ch.queue(), "".join(f"{n}\n" for n in range(100))
    finish(start("publish", "-l", "-r", queue), lines)
    assert finish(start("consume", "-q", queue, "-c", "100", "cat")) == lines
    assert ch.count(queue) == 0


def test_headers_and_properties_reach_another_client(start, ch):
    queue = ch.queue()
    finish(start("publish", "-r", queue, "-C", "text/plain", "-H", "k: v", "-b", "x"))
    got = ch.get(queue)
    assert (got.body, got.content_type, got.headers) == ("x", "text/plain", {"k": "v"})


@pytest.mark.differs("leaves it waiting for ever")
def test_a_consumer_whose_queue_is_deleted_is_disconnected(start, ch):
    queue = ch.queue()
    consumer = start("consume", "-q", queue, "cat")
    until(lambda: ch.queue_declare(queue, passive=True).method.consumer_count)
    ch.queue_delete(queue)
    finish(consumer, status=1)
