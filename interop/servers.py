"""Kamailio, its three databases and RabbitMQ, run on loopback from Debian's unpacked packages."""

import contextlib
import os
import platform
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

from common import until

HERE = Path(__file__).parent
EXAMPLE = HERE.parent / "examples/router"
ROOT = Path(os.environ.get("WEIR_SERVERS", HERE.parent / "target/ci/servers")).absolute()
LIBRARIES = ROOT / f"usr/lib/{platform.machine()}-linux-gnu"
# With characters that a URL would have to escape, as Kamailio's need not.
PASSWORD = "s3same#?%41"
START_SECONDS = 120


def fetch():
    subprocess.run([HERE / "fetch-servers.sh", ROOT], check=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def schema(dialect):
    folder = ROOT / "usr/share/kamailio" / dialect
    return "".join((folder / f"{part}-create.sql").read_text() for part in ("standard", "presence"))


class Server:
    """A process group with a directory and a port, which can be killed and started again."""

    # Who it runs as, if the tests run as root.
    user = None

    def __init__(self):
        self.home, self.port = Path(tempfile.mkdtemp(prefix="weir-test-")), free_port()
        self.process, self.user = None, self.user if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.home, self.user)
        self.environment = {
            "PATH": f"{self.home}:{ROOT}/usr/bin:{os.defpath}",
            "LD_LIBRARY_PATH": f"{LIBRARIES}:{LIBRARIES}/kamailio",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
        }

    def run(self, *command, stdin=None):
        options = {"env": self.environment, "cwd": self.home, "user": self.user, "text": True}
        options |= {"input": stdin, "capture_output": True}
        done = subprocess.run(list(map(str, command)), check=False, **options)
        if done.returncode:
            raise OSError(done.stderr + done.stdout)
        return done.stdout

    def spawn(self, *command):
        options = {"env": self.environment, "cwd": self.home, "user": self.user}
        with (self.home / "log").open("a") as log:
            options |= {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(list(map(str, command)), start_new_session=True, **options)

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def start(self):
        self.process, deadline = self.spawn(*self.command), time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return self.probe()
            time.sleep(0.05)
        raise AssertionError(f"it did not start:\n{(self.home / 'log').read_text()}")

    def kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None
            # Its children may keep the port for a moment, and would pass for its successor.
            with contextlib.suppress(OSError):
                until(lambda: Server.probe(self))

    def set_up(self):
        self.start()

    def __enter__(self):
        try:
            self.set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.home, ignore_errors=True)


class Sqlite(Server):
    module = "db_sqlite.so"

    def set_up(self):
        self.url = f"sqlite:///{self.home}/k.db"
        with contextlib.closing(sqlite3.connect(self.home / "k.db")) as database:
            database.executescript(schema("db_sqlite") + "PRAGMA journal_mode = WAL;")

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.home / "k.db")) as database, database:
            return [list(map(str, row)) for row in database.execute(statement)]

    def hex(self, column):
        return f"hex({column})"

    @contextlib.contextmanager
    def locked(self):
        with contextlib.closing(sqlite3.connect(self.home / "k.db")) as database:
            database.execute("BEGIN IMMEDIATE")
            yield


class SqlServer(Server):
    user = "nobody"

    def probe(self):
        self.sql("SELECT 1", database=self.first_database)

    def name_url(self, scheme):
        self.url = f"{scheme}://kamailio:{PASSWORD}@127.0.0.1:{self.port}/kamailio"


class Postgres(SqlServer):
    module, first_database = "db_postgres.so", "postgres"
    opensips_columns = "id SERIAL PRIMARY KEY, body BYTEA, extra_hdrs BYTEA"

    def set_up(self):
        self.programs = next(ROOT.glob("usr/lib/postgresql/*/bin"))
        access = ["--auth-local=trust", "--auth-host=scram-sha-256", "--username=admin"]
        self.run(self.programs / "initdb", "--no-sync", *access, "data")
        self.command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1"]
        self.command += ["-p", self.port, "-k", self.home]
        self.start()
        role = f"CREATE ROLE kamailio LOGIN PASSWORD '{PASSWORD}';"
        self.sql(f"{role} CREATE DATABASE kamailio OWNER kamailio;", database="postgres")
        self.sql(schema("postgres"))
        self.name_url("postgres")

    def sql(self, statement, database="kamailio"):
        user = "kamailio" if database == "kamailio" else "admin"
        client = [self.programs / "psql", "-XAtq", "-F\t", "-vON_ERROR_STOP=1", "-h", self.home]
        rows = self.run(*client, "-p", self.port, "-U", user, database, stdin=statement)
        return [row.split("\t") for row in rows.splitlines()]

    def hex(self, column):
        return f"encode({column}, 'hex')"

    def kill(self):
        """Its children have process groups of their own. On SIGQUIT all end with no checkpoint."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
            self.process = None


class MariaDb(SqlServer):
    module, first_database = "db_mysql.so", "mysql"
    opensips_columns = "id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY, body BLOB, extra_hdrs BLOB"

    def set_up(self):
        places = ["--no-defaults", f"--basedir={ROOT}/usr", f"--datadir={self.home}/data"]
        places += ["--skip-name-resolve", "--innodb-log-file-size=8M"]
        root = "--auth-root-authentication-method=normal"
        self.run(ROOT / "usr/bin/mariadb-install-db", *places, root, "--skip-test-db")
        self.command = [ROOT / "usr/sbin/mariadbd", *places, "--bind-address=127.0.0.1"]
        self.command += [f"--port={self.port}", f"--socket={self.home}/socket"]
        self.start()
        grant = f"GRANT ALL ON kamailio.* TO kamailio@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';"
        self.sql(f"CREATE DATABASE kamailio CHARACTER SET latin1; {grant}", database="mysql")
        self.sql(schema("mysql"))
        self.name_url("mysql")

    def sql(self, statement, database="kamailio"):
        client = [ROOT / "usr/bin/mariadb", "--no-defaults", "-BN", "-uroot"]
        client += ["--default-character-set=utf8mb4", f"--socket={self.home}/socket"]
        rows = self.run(*client, database, stdin=statement)
        return [row.split("\t") for row in rows.splitlines()]

    def hex(self, column):
        return f"hex({column})"


class Kamailio(Server):
    """With the example's config."""

    def __init__(self, database, **defines):
        super().__init__()
        self.rpc_port = free_port()
        self.rpc_url = f"http://127.0.0.1:{self.rpc_port}/RPC"
        defines |= {"DB_URL": f'"{database.url}"', "DB_MODULE": f'"{database.module}"'}
        defines |= {"SIP_PORT": self.port, "RPC_PORT": self.rpc_port}
        self.command = [ROOT / "usr/sbin/kamailio", "-DD", "-f", EXAMPLE / "kamailio.cfg"]
        self.command += ["-L", LIBRARIES / "kamailio/modules", "-Y", self.home, "-w", self.home]
        self.command += [f"-A{name}={value}" for name, value in defines.items()]

    def probe(self):
        """Its ports are open before it has its workers."""
        with socket.create_connection(("127.0.0.1", self.rpc_port), timeout=1) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
            if not connection.recv(1):
                raise ConnectionResetError


class RabbitMq(Server):
    def set_up(self):
        erlang = ROOT / "usr/lib/erlang"
        programs = next(erlang.glob("erts-*/bin"))
        # Debian's own `erl` has its place built in.
        launcher = f"ROOTDIR={erlang} BINDIR={programs} EMU=beam PROGNAME=erl"
        files = {
            "erl": f'#!/bin/sh\nexec env {launcher} {programs}/erlexec "$@"\n',
            "plugins": "[].\n",
            "rabbitmq.conf": f"listeners.tcp.1 = 127.0.0.1:{self.port}\n",
            # No name server is asked.
            "inetrc": f'{{lookup,[file]}}.\n{{host,{{127,0,0,1}},["localhost","{platform.node()}"]}}.\n',
        }
        for name, text in files.items():
            (self.home / name).write_text(text)
        (self.home / "erl").chmod(0o755)
        self.environment |= {
            "ERL_INETRC": f"{self.home}/inetrc",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": f"{self.home}/none",
            "RABBITMQ_CONFIG_FILE": f"{self.home}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{self.home}/none.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.home}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.home}/data",
            "RABBITMQ_LOG_BASE": str(self.home),
            "RABBITMQ_LOGS": "-",
        }
        self.address = f"127.0.0.1:{self.port}"
        self.command = [next(ROOT.glob("usr/lib/rabbitmq/lib/*/sbin/rabbitmq-server"))]
        # Left to itself, Erlang would start one that outlives the tests.
        self.epmd = self.spawn(programs / "epmd")
        self.start()

    def __exit__(self, *_):
        super().__exit__()
        if epmd := getattr(self, "epmd", None):
            epmd.kill()
            epmd.wait()
