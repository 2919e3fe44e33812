"""`weir route` with real Kamailio, PostgreSQL, MariaDB and RabbitMQ."""

import contextlib
import json
import re
import runpy
import socket
import struct
import subprocess
import urllib.request
import xml.etree.ElementTree as ET

import pytest
import servers
from common import PATIENCE, Channel, connect, until
from conftest import BINARY
from servers import EXAMPLE, PASSWORD, Kamailio

Watcher = runpy.run_path(EXAMPLE / "watch.py")["Watcher"]
ROUTES = (EXAMPLE / "routes.lua").read_text()
QUIET = """for _, name in ipairs({"nsq:consumer-event", "E_Q"}) do
  event_route(name, function(event) nsq_pua_publish(event.body) end)
end"""


def shared_server(kind):
    @pytest.fixture(scope="module")
    def fixture():
        servers.fetch()
        with kind() as server:
            yield server

    return fixture


sqlite = shared_server(servers.Sqlite)
postgres = shared_server(servers.Postgres)
mariadb = shared_server(servers.MariaDb)
rabbitmq = shared_server(servers.RabbitMq)


@pytest.fixture
def database(request, sqlite, postgres, mariadb):
    chosen = request.getfixturevalue(request.param)
    chosen.sql("DELETE FROM presentity")
    return chosen


def on(*names):
    return pytest.mark.parametrize("database", names, indirect=True)


class Router:
    def __init__(self, home, config, script):
        home.mkdir()
        self.home, self.log = home, home / "log"
        head = 'script = "routes.lua"\nmetrics_address = "127.0.0.1:0"\nretry_delay = "20ms"\n'
        (home / "router.toml").write_text(head + config)
        (home / "routes.lua").write_text(script)
        self.start()

    def start(self):
        with self.log.open("w") as log:
            command = [BINARY, "route", "--config", self.home / "router.toml"]
            self.process = subprocess.Popen(command, stderr=log)
        self.url = self.logs(r"metrics are at (\S+)\n")[1]

    def logs(self, pattern):
        return until(lambda: re.search(pattern, self.log.read_text()))

    def count(self, name):
        with urllib.request.urlopen(self.url) as page:
            found = re.findall(rf"(?m)^weir_route_{name}.* (\d+)$", page.read().decode())
        return sum(map(int, found))

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def route(tmp_path):
    """Starts a router with this config."""
    started = []

    def start(config, script=QUIET):
        started.append(Router(tmp_path / f"router{len(started)}", config, script))
        return started[-1]

    yield start
    for router in started:
        router.kill()
        print(log := router.log.read_text())
        assert PASSWORD[:6] not in log


@pytest.fixture
def weir(serve):
    return serve()


def nsq(weir, max_in_flight=50):
    return f"""[nsq]
        consumer_use_nsqd = 1
        nsqd_address = "{weir.tcp}"
        topic_channel = "presence:router"
        max_in_flight = {max_in_flight}
        max_attempts = 1
    """


def presence(**keys):
    return "[presence]\n" + "".join(f"{key} = '{value}'\n" for key, value in keys.items())


def send(weir, *messages):
    bodies = [json.dumps(message).encode() for message in messages]
    batch = struct.pack(">I", len(bodies))
    batch += b"".join(struct.pack(">I", len(body)) + body for body in bodies)
    with socket.create_connection(weir.tcp.split(":")) as connection:
        connection.sendall(b"  V2MPUB presence\n" + struct.pack(">I", len(batch)) + batch)
        assert connection.recv(100).endswith(b"OK")


def payload(name, **changes):
    sample = json.loads((EXAMPLE / f"payloads/{name}.json").read_text())
    return sample | {key.replace("_", "-"): value for key, value in changes.items()}


def call(user, call_id, state):
    return payload("1-ringing", From_User=str(user), Call_ID=call_id, State=state)


def dialogs(database, table="presentity"):
    rows = database.sql(f"SELECT username, etag, {database.hex('body')} FROM {table}")
    states = [ET.fromstring(bytes.fromhex(body)).findtext(".//{*}state") for *_, body in rows]
    return {(user, etag): state for (user, etag, _), state in zip(rows, states, strict=True)}


@contextlib.contextmanager
def phone(kamailio, package):
    watcher = Watcher("sip:1001@example.test", package, kamailio.port)
    with watcher.socket:
        watcher.socket.settimeout(PATIENCE)
        watcher.next()
        yield watcher


def check_lamps(weir, kamailio):
    with phone(kamailio, "dialog") as lamp:
        odd = 'R&D <"Zoë">'
        for name, state in [
            ("1-ringing", "early"),
            ("2-answered", "confirmed"),
            ("3-hung-up", "terminated"),
        ]:
            send(weir, payload(name, To_User=odd))
            (dialog,) = ET.fromstring(lamp.next())
            assert dialog.findtext("{*}state") == state
            assert (dialog.get("id"), dialog.get("direction")) == (
                "4f1c2a@pbx.example.test",
                "recipient",
            )
            assert dialog.find("{*}remote/{*}identity").get("display") == odd
        send(weir, payload("1-ringing"), payload("2-answered", Call_ID="next"))
        while "next" not in (
            seen := {d.get("id"): d.findtext("{*}state") for d in ET.fromstring(lamp.next())}
        ):
            assert "early" not in seen.values()
        assert seen["next"] == "confirmed" and "early" not in seen.values()

    with phone(kamailio, "presence") as status:
        for state, basic, note in [
            ("confirmed", "open", "On the Phone"),
            ("offline", "closed", "Offline"),
        ]:
            send(weir, payload("on-the-phone", State=state, Call_ID=state))
            document = ET.fromstring(status.next())
            assert document.get("entity") == "sip:1001@example.test"
            assert [each.text for each in document.findall(".//{*}basic")] == [basic]
            assert [each.text for each in document.findall("{*}note")] == [note]

    with phone(kamailio, "message-summary") as mailbox:
        for waiting, word, new in [(True, "yes", 2), (False, "no", 0)]:
            send(
                weir, payload("voicemail", Messages_Waiting=waiting, Messages_New=new, Call_ID=word)
            )
            assert mailbox.next().splitlines() == [
                f"Messages-Waiting: {word}",
                "Message-Account: sip:1001@example.test",
                f"Voice-Message: {new}/5 (1/0)",
            ]


@on("sqlite", "postgres", "mariadb")
def test_rows_make_kamailio_notify(database, weir, route):
    with Kamailio(database) as kamailio:
        route(nsq(weir) + presence(db_url=database.url, rpc_url=kamailio.rpc_url), ROUTES)
        check_lamps(weir, kamailio)
    columns = "username, domain, event, etag, sender, expires - received_time, priority"
    assert database.sql(f"SELECT {columns} FROM presentity ORDER BY event, etag") == [
        ["1001", "example.test", *row, "0"]
        for row in [
            ["dialog", "4f1c2a@pbx.example.test", "sip:4f1c2a@pbx.example.test", "60"],
            ["dialog", "next", "sip:next", "3600"],
            ["message-summary", "no", "sip:1001@example.test", "3600"],
            ["presence", "offline", "sip:1001@example.test", "600"],
        ]
    ]


@on("sqlite")
@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize("login", ["", "router:s3same@"], ids=["open", "digest"])
def test_publish_makes_kamailio_notify_with_its_cache_on(database, weir, route, transport, login):
    password = {"PUBLISH_PASSWORD": '"s3same"'} if login else {}
    with Kamailio(database, PUBL_CACHE=1, **password) as kamailio:
        url = f"sip:{login}127.0.0.1:{kamailio.port};transport={transport}"
        route(nsq(weir) + presence(publish_url=url), ROUTES)
        check_lamps(weir, kamailio)


@on("sqlite")
def test_what_a_killed_router_published_gives_way_to_the_next_ones(database, weir, route):
    with Kamailio(database, PUBL_CACHE=1) as kamailio:
        router = route(nsq(weir) + presence(publish_url=f"sip:127.0.0.1:{kamailio.port}"))
        send(weir, payload("1-ringing"), payload("on-the-phone"))
        until(lambda: router.count("events_total") == 2)
        router.kill()
        send(weir, payload("3-hung-up"), payload("on-the-phone", State="offline", Call_ID="other"))
        with phone(kamailio, "dialog") as lamp, phone(kamailio, "presence") as status:
            router.start()
            for watcher, tag, wanted in [
                (lamp, "state", "terminated"),
                (status, "basic", "closed"),
            ]:
                while wanted not in (document := watcher.next()):
                    pass
                assert [
                    each.text for each in ET.fromstring(document).findall(f".//{{*}}{tag}")
                ] == [wanted]


@on("sqlite")
@pytest.mark.parametrize("output", ["rows", "PUBLISH"])
def test_an_outage_of_kamailio_uses_no_attempts(database, weir, route, output):
    with Kamailio(database) as kamailio:
        rows = presence(db_url=database.url, rpc_url=kamailio.rpc_url)
        publish = presence(publish_url=f"sip:127.0.0.1:{kamailio.port}")
        router = route(nsq(weir) + (rows if output == "rows" else publish))
        kamailio.kill()
        send(weir, payload("2-answered"))
        router.logs("SIP server .* waiting for it")
        kamailio.start()
        until(lambda: router.count('events_total.*"succeeded"') == 1)
        assert list(dialogs(database).values()) == ["confirmed"]


@on("sqlite")
@pytest.mark.parametrize("output", ["rpc", "PUBLISH"])
def test_a_message_that_kamailio_cannot_take_holds_up_no_other(database, weir, route, output):
    with Kamailio(database) as kamailio:
        if output == "rpc":
            script = 'event_route("nsq:consumer-event", function(e) rpc("core.echo", {e.body}) end)'
            router = route(nsq(weir) + presence(rpc_url=kamailio.rpc_url), script)
        else:
            url = f"sip:127.0.0.1:{kamailio.port};transport=tcp"
            router = route(nsq(weir) + presence(publish_url=url))
        send(weir, payload("1-ringing", To_URI="x" * 20_000), payload("2-answered"))
        router.logs("moved to topic .*tcp_rd_buf_size")
        until(lambda: router.count('events_total.*"succeeded"') == 1)


@on("postgres", "mariadb")
def test_two_routers_outlast_the_death_of_everything(database, weir, route):
    routers = [route(nsq(weir, 10) + presence(db_url=database.url)) for _ in range(2)]
    expected = {}

    def stream(name):
        rows = sum(router.count("presence_rows_total") for router in routers)
        messages = []
        for user in range(200):
            last = ["terminated", "early"] if user % 2 else ["confirmed"]
            messages += [call(user, name, state) for state in ["trying", "early", *last]]
            expected[str(user), name] = last[0]
        send(weir, *messages)
        until(lambda: sum(router.count("presence_rows_total") for router in routers) > rows)

    for name, victim in [("database", database), ("router", routers[0]), ("broker", weir)]:
        stream(name)
        victim.kill()
        if victim is database:
            send(weir, call(0, "meanwhile", "early"))
            expected["0", "meanwhile"] = "early"
            until(lambda: any(router.count("peer_down") for router in routers))
        victim.start()
    until(lambda: dialogs(database) == expected)
    assert not any(router.count("dead_letters_total") for router in routers)


@on("postgres", "mariadb")
def test_opensips_columns_and_odd_text(database, weir, route):
    database.sql(f"""CREATE TABLE opensips ({database.opensips_columns},
        username VARCHAR(64) NOT NULL, domain VARCHAR(64) NOT NULL, event VARCHAR(64) NOT NULL,
        etag VARCHAR(64) NOT NULL, expires INTEGER NOT NULL, received_time INTEGER NOT NULL,
        sender VARCHAR(255), UNIQUE (username, domain, event, etag))""")
    router = route(nsq(weir) + presence(db_url=database.url, presentity_table="opensips"))
    user, expected = "zoë'); --", {}
    for state, then in [("early", "early"), ("terminated", "terminated"), ("early", "terminated")]:
        done = router.count("events_total")
        send(weir, call(user, "$1?", state), call("ann", "x" * 65, state))
        until(lambda done=done: router.count("events_total") == done + 2)
        expected[user, "$1?"] = then
        assert dialogs(database, "opensips") == expected
    assert router.count("dead_letters_total") == 3


@on("mariadb")
def test_a_name_that_the_character_set_lacks_holds_up_no_other(database, weir, route):
    router = route(nsq(weir) + presence(db_url=database.url))
    send(weir, call("ann", "1", "early"), call("😀", "2", "early"), call("bob", "3", "early"))
    router.logs("moved to topic presence.router.dead .*refused the row")
    until(lambda: dialogs(database) == {("ann", "1"): "early", ("bob", "3"): "early"})


@pytest.fixture
def rabbit(rabbitmq):
    """Opens a channel with confirms."""
    opened = []

    def channel():
        opened.append(connect(rabbitmq.address))
        channel = Channel(opened[-1])
        channel.confirm_delivery()
        return channel

    yield channel
    opened[-1].close()


def consumer(rabbitmq, queue, options=""):
    return f"""[rabbitmq_consumer]
        retry_timeout = 50
        max_attempts = 2
        connection_id = "uri = amqp://{rabbitmq.address}; queue = {queue}; event = E_Q; {options}"
    """


@pytest.mark.parametrize(
    "options", ["", "ack; exclusive; frame_max = 8192; acknowledge = immediately"]
)
def test_rabbitmq_messages_raise_events_and_failures_are_set_aside(
    rabbitmq, rabbit, route, name, options
):
    ch = rabbit()
    ch.queue("", "x" * 50_000, name=name)
    ch.send(name, "bad", headers={"own": 1}, message_id="m1", expiration="600000")
    script = f"""event_route("E_Q", function(event)
      if event.body == "bad" then error("no luck with " .. event.id) end
      publish("{name}.out", #event.body)
    end)"""
    router = route(consumer(rabbitmq, name, options), script)
    router.logs("moved to queue")
    until(lambda: router.count('events_total.*"succeeded"') == 2)
    assert ch.drain(f"{name}.out") == ["0", "50000"]
    letter = ch.get(f"{name}.dead")
    assert (letter.body, letter.delivery_mode, letter.expiration) == ("bad", 2, None)
    reason = {"x-weir-reason": "routes.lua:2: no luck with m1", "x-weir-attempts": 2}
    assert letter.headers == {"own": 1, "x-weir-queue": name, **reason}
    if options:
        with ch.refused(403):
            ch.listen(name)
    router.process.terminate()
    assert router.process.wait() == 0
    assert ch.count(name) == 0


def test_rabbitmq_keeps_an_idle_router_that_has_heartbeats(rabbitmq, rabbit, route, name):
    ch = rabbit()
    router = route(consumer(rabbitmq, ch.queue(name=name), "heartbeat = 1"))
    router.logs("consuming")
    # A client that is silent from now on shows when the broker would have given up.
    silent = connect(rabbitmq.address, heartbeat=1)
    until(lambda: "missed heartbeats" in (rabbitmq.home / "log").read_text())
    assert silent and "waiting for it" not in router.log.read_text()


@on("sqlite")
def test_rabbitmq_may_lose_the_queue_or_die(database, rabbitmq, rabbit, route, name):
    ch = rabbit()
    router = route(consumer(rabbitmq, name) + presence(db_url=database.url))
    router.logs("404 NOT_FOUND")
    ch.queue(name=name)
    router.logs("consuming")
    ch.queue_delete(name)
    router.logs("the queue was deleted")
    ch.queue(name=name)

    expected = {(str(user), "c"): "confirmed" for user in range(100)}
    with database.locked():
        for state in ["early", "confirmed"]:
            ch.send(name, *(json.dumps(call(*key, state)) for key in expected), delivery_mode=2)
        until(lambda: router.count("received_total") == 200)
        rabbitmq.kill()
    rabbitmq.start()
    until(
        lambda: router.count('events_total.*"succeeded"') >= 200 and dialogs(database) == expected
    )
    assert rabbit().count(name) == 0
