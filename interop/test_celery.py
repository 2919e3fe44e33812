"""A real Celery worker, with its gossip, mingling, heartbeats and events."""

import importlib
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from common import PATIENCE, until

# One process, times Celery's default multiplier.
PREFETCH = 4


@pytest.fixture(scope="module")
def tasks(amqp):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TASK_BROKER", f"amqp://guest:guest@{amqp}//")
        patch.setenv("TASK_QUEUE", uuid.uuid4().hex)
        module = importlib.import_module("celery_tasks")
        command = [sys.executable, "-m", "celery", "-A", "celery_tasks", "worker", "-c1", "-E"]
        worker = subprocess.Popen(command, cwd=Path(__file__).parent)
    try:
        assert module.echo.delay("ready").get(3 * PATIENCE) == "ready"
        yield module
        module.app.close()
    finally:
        worker.terminate()
        worker.wait(PATIENCE)


def test_results_and_failures_come_back(tasks):
    values = [{"n": [n, None]} for n in range(50)]
    results = [tasks.echo.delay(value) for value in values]
    assert [result.get(PATIENCE) for result in results] == values
    with pytest.raises(ValueError, match="as asked"):
        tasks.broken.delay().get(PATIENCE)


def test_a_countdown_is_kept(tasks):
    sent = time.time()
    assert tasks.clock.apply_async(countdown=0.5).get(PATIENCE) >= sent + 0.5


def test_retries(tasks):
    assert tasks.flaky.delay().get(PATIENCE) == 2


def test_remote_control(tasks):
    [reply] = until(lambda: tasks.app.control.ping(limit=1))
    assert list(reply.values()) == [{"ok": "pong"}]


# It comes last, because under RabbitMQ it leaves the worker starved.
@pytest.mark.differs("keeps a running consumer's prefetch as it was")
def test_more_countdowns_than_the_prefetch_starve_nothing(tasks):
    for _ in range(2 * PREFETCH):
        tasks.clock.apply_async(countdown=3600)
    assert tasks.echo.delay("now").get(PATIENCE) == "now"
