"""A real broker, certificates and an auth server for the Python tests.

With RABBITMQ_ADDRESS=HOST:PORT, the AMQP tests run against that RabbitMQ instead, as guest. Those
marked `differs` then have to fail. They leave queues behind, so give them a broker of their own.
"""

import json
import os
import signal
import ssl
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from common import PATIENCE, RABBITMQ, Channel, connect

HERE = Path(__file__).parent
BINARY = os.environ.get("WEIR_BINARY", HERE.parent / "target/debug/weir")


class Broker:
    def __init__(self, data, flags):
        self.command = [BINARY, "serve", "--data-path", data, *flags]
        self.command += [f"--{name}-address=127.0.0.1:0" for name in ("http", "https")]
        self.command += [
            "--discovery-tcp-address=",
            "--discovery-http-address=",
            "--amqps-address=",
            "--admin-address=",
        ]
        self.tcp = self.kubemq = self.amqp = "127.0.0.1:0"
        self.start()

    def start(self):
        """Starts it on the addresses that it had before, if any."""
        command = [*self.command, "--tcp-address", self.tcp, "--kubemq-address", self.kubemq]
        command += ["--amqp-address", self.amqp]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        for name, label in [("tcp", "  NSQ TCP"), ("kubemq", "  KubeMQ"), ("amqp", "  AMQP")]:
            lines = (line for line in self.process.stdout if line.startswith(label))
            announced = next(lines, None)
            assert announced, "the broker did not start"
            setattr(self, name, announced.split()[-1])

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def serve(tmp_path):
    """Starts a broker with the flags given."""
    started = []

    def start(*flags):
        started.append(Broker(tmp_path / str(len(started)), flags))
        return started[-1]

    yield start
    for broker in started:
        broker.kill()


@pytest.fixture
def address(serve):
    """Of a new broker's KubeMQ listener."""
    return serve().kubemq


def pytest_configure(config):
    config.addinivalue_line("markers", "differs(why): Weir does this unlike RabbitMQ, on purpose")
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")


def pytest_collection_modifyitems(items):
    for item in items:
        if RABBITMQ and (mark := item.get_closest_marker("differs")):
            item.add_marker(pytest.mark.xfail(reason=f"RabbitMQ {mark.args[0]}", strict=True))


@pytest.fixture(autouse=True)
def time_limit():
    """Blocking clients wait for ever for a reply that does not come."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it hangs"))
    signal.setitimer(signal.ITIMER_REAL, 3 * PATIENCE, 1)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.fixture(scope="session")
def amqp(tmp_path_factory):
    """The address of the broker that the AMQP tests share."""
    if RABBITMQ:
        yield RABBITMQ
        return
    broker = Broker(tmp_path_factory.mktemp("amqp"), [])
    yield broker.amqp
    broker.kill()


@pytest.fixture
def dial(amqp):
    """Opens a channel on a new connection."""
    opened = []

    def channel(**options):
        opened.append(connect(amqp, **options))
        return Channel(opened[-1])

    yield channel
    for connection in opened:
        if connection.is_open:
            connection.close()


@pytest.fixture
def ch(dial):
    return dial()


@pytest.fixture
def name():
    """One that nothing has yet."""
    return uuid.uuid4().hex


@pytest.fixture(scope="session")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    subprocess.run([HERE / "make-certs.sh", folder], check=True)
    return folder


class AuthHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query)
        self.server.asked.append(query)
        grant = {"topic": ".*", "channels": [".*"], "permissions": ["publish", "subscribe"]}
        if not isinstance(self.connection, ssl.SSLSocket):
            status, answer = 403, {"message": "TLS_REQUIRED", "https_port": self.server.https_port}
        elif query["secret"] == ["sesame"]:
            status, answer = 200, {"ttl": 60, "authorizations": [grant]}
        else:
            status, answer = 403, {}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def auth_server(certs, monkeypatch):
    """Sends its callers on to HTTPS, where it grants everything to the secret `sesame`.

    Gives the broker's flag for it, and the list of queries that arrive over HTTPS.
    """
    monkeypatch.setenv("SSL_CERT_FILE", str(certs / "ca.pem"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certs / "server.pem", certs / "server.key")
    plain, secure = servers = [ThreadingHTTPServer(("127.0.0.1", 0), AuthHandler) for _ in range(2)]
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for server in servers:
        server.asked, server.https_port = [], secure.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"--auth-http-address=127.0.0.1:{plain.server_port}", secure.asked
    for server in servers:
        server.shutdown()
        server.server_close()
