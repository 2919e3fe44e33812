"""Unchanged pynsq against the real broker."""

import asyncio
import functools
import json
import random
import socket
import ssl
import subprocess
import time

import nsq
import pytest


def run(test):
    """Runs an async test on a loop of its own, with a time limit."""

    @functools.wraps(test)
    def wrapper(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), timeout=30))

    return wrapper


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def writer(broker, **options):
    """Returns a function that calls one of a Writer's methods and awaits the reply."""
    client = nsq.Writer([broker.tcp], **options)
    await until(lambda: client.conns)

    async def call(method, *args):
        reply = asyncio.get_running_loop().create_future()
        getattr(client, method)("jobs", *args, callback=lambda _, data: reply.set_result(data))
        assert await reply == b"OK"

    return call


def reader(broker, **options):
    """Returns a queue of the messages received, none of them finished."""
    inbox = asyncio.Queue()

    def handle(message):
        message.enable_async()
        inbox.put_nowait(message)

    nsq.Reader("jobs", "work", handle, nsqd_tcp_addresses=[broker.tcp], **options)
    return inbox


async def consume(inbox, count):
    bodies = []
    for _ in range(count):
        message = await inbox.get()
        message.finish()
        bodies.append(message.body)
    return bodies


def tls_flags(certs, name="server"):
    files = {"cert": f"{name}.pem", "key": f"{name}.key", "root-ca-file": "ca.pem"}
    return [f"--tls-{flag}={certs / file}" for flag, file in files.items()]


@pytest.mark.parametrize("codec", [None, "snappy", "deflate"])
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@run
async def test_publish_and_consume(serve, certs, tls, codec):
    broker = serve(*tls_flags(certs), f"--tls-required={str(tls).lower()}")
    options = {"tls_v1": tls, "tls_options": {"ca_certs": str(certs / "ca.pem")}}
    options |= {codec: True} if codec else {}
    publish, inbox = await writer(broker, **options), reader(broker, max_in_flight=20, **options)

    binary, batch = random.Random(1).randbytes(2000), [b"%d" % n for n in range(500)]
    await publish("pub", binary)
    await publish("mpub", batch)
    assert await consume(inbox, 501) == [binary, *batch]


@run
async def test_a_deferred_message_waits(serve):
    broker = serve()
    publish, inbox = await writer(broker), reader(broker)
    started = time.monotonic()
    await publish("dpub", 500, b"later")
    assert await consume(inbox, 1) == [b"later"]
    assert time.monotonic() - started >= 0.5


@run
async def test_a_requeued_message_comes_back(serve):
    broker = serve()
    publish, inbox = await writer(broker), reader(broker)
    await publish("pub", b"again")
    first = await inbox.get()
    first.requeue(time_ms=50, backoff=False)
    second = await inbox.get()
    assert (second.id, second.timestamp, second.attempts) == (first.id, first.timestamp, 2)


@run
async def test_touches_and_heartbeats_keep_a_slow_handler_going(serve):
    broker = serve()
    publish = await writer(broker, heartbeat_interval=1)
    inbox = reader(broker, heartbeat_interval=1, msg_timeout=1, max_in_flight=2)
    await publish("pub", b"slow")
    message = await inbox.get()
    for _ in range(12):
        await asyncio.sleep(0.2)
        message.touch()
    assert inbox.empty()
    assert (await inbox.get()).attempts == 2
    await publish("pub", b"still connected")


@run
async def test_auth_with_a_version_1_client_certificate(serve, certs, auth_server):
    auth_flag, asked = auth_server
    broker = serve(auth_flag, *tls_flags(certs), "--tls-client-auth-policy=require-verify")
    files = {"ca_certs": "ca.pem", "certfile": "v1.pem", "keyfile": "v1.key"}
    files = {option: str(certs / file) for option, file in files.items()}
    options = {"auth_secret": "sesame", "tls_v1": True, "tls_options": files}
    publish, inbox = await writer(broker, **options), reader(broker, **options)
    await publish("pub", b"secret")
    assert await consume(inbox, 1) == [b"secret"]
    assert [query["common_name"] for query in asked] == [["v1"], ["v1"]]


@run
async def test_a_kill_loses_nothing_confirmed(serve):
    broker = serve()
    publish, inbox = await writer(broker), reader(broker)
    bodies = [b"%04d" % n for n in range(1000)]
    await publish("mpub", bodies)
    await inbox.get()
    broker.kill()
    broker.start()
    assert sorted(await consume(reader(broker, max_in_flight=100), 1000)) == bodies


def is_admitted(broker, certs, client, version):
    """Shakes hands with OpenSSL alone, since pynsq can neither use TLS 1.3 nor report a refusal."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = context.maximum_version = version
    context.check_hostname = False
    context.load_verify_locations(certs / "ca.pem")
    context.load_cert_chain(certs / f"{client}.pem", certs / f"{client}.key")
    with socket.create_connection(broker.tcp.split(":"), timeout=30) as plain:
        plain.sendall(b"  V2" + nsq.identify({"feature_negotiation": True, "tls_v1": True}))
        frame = plain.recv(int.from_bytes(plain.recv(4, socket.MSG_WAITALL)), socket.MSG_WAITALL)
        assert json.loads(frame[4:])["tls_v1"]
        try:
            with context.wrap_socket(plain) as secure:
                return secure.recv(10).endswith(b"OK")
        except (ssl.SSLError, ConnectionResetError):
            return False


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(
    ("policy", "admitted"),
    [("require", ["v1", "v1-forged", "v1-expired"]), ("require-verify", ["v1"])],
)
def test_version_1_certificates_on_both_sides(serve, certs, policy, admitted, version):
    show = ["openssl", "x509", "-noout", "-text", "-in", certs / "v1.pem"]
    assert b"Version: 1 " in subprocess.check_output(show), "this needs OpenSSL before 3.2"
    broker = serve(*tls_flags(certs, "v1"), f"--tls-client-auth-policy={policy}")
    clients = ["v1", "v1-forged", "v1-expired"]
    assert [name for name in clients if is_admitted(broker, certs, name, version)] == admitted
