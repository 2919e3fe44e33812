"""The application that test_celery.py runs a worker for."""

import os
import time

from celery import Celery

QUEUE = os.environ.get("TASK_QUEUE")
app = Celery(broker=os.environ.get("TASK_BROKER"), backend="rpc://")
app.conf.task_default_queue = QUEUE
app.conf.broker_transport_options = {"confirm_publish": True}


@app.task(name="echo")
def echo(value):
    return value


@app.task(name="clock")
def clock():
    return time.time()


@app.task(name="flaky", bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task(name="broken")
def broken():
    raise ValueError("as asked")
