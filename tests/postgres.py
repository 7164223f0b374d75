"""A real PostgreSQL server on loopback, from the system's package (`apt-get install postgresql`)."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

PASSWORD = "s3cret-Tiger"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """A cluster in `folder`. The user `shop` logs in with `PASSWORD`."""

    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self.port = _free_port()
        (folder / "password").write_text(PASSWORD)
        self._run("initdb", "--username=shop", "--pwfile=password", "--auth=md5", "-E", "UTF8", "--no-locale", "-N")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c shared_buffers=16MB"
        self._run("pg_ctl", "start", "--wait", "--log=server.log", "-o", options)

    def stop(self):
        """At once, as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database="postgres"):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"shop_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def dump(self, url):
        """A database as plain SQL, without the settings and psql commands that only some versions know."""
        command = [self._programs / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines(keepends=True)
        return "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\", "SET ")))

    @contextmanager
    def pooled(self, url):
        """The URL of the same database behind PgBouncer, which gives each transaction another connection."""
        if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is missing: apt-get install pgbouncer")
        port = _free_port()
        (self._folder / "users.txt").write_text(f'"shop" "{PASSWORD}"\n')
        (self._folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = md5\n"
            "auth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([program, "--quiet", "pool.ini"], cwd=self._folder, user=self._user) as pooler:
            try:
                while True:
                    with socket.socket() as probe:
                        if probe.connect_ex(("127.0.0.1", port)) == 0:
                            break
                    assert pooler.poll() is None, "PgBouncer did not start"
                    time.sleep(0.02)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@contextmanager
def running_postgres():
    found = [*filter(None, [shutil.which("initdb")]), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is missing: apt-get install postgresql")
    with TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(Path(found[0]).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    """A running `Postgres`. A test that stops it starts it again."""
    with running_postgres() as server:
        yield server
