"""Real PostgreSQL and PgBouncer servers on loopback, for as long as a test needs them."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

MEMORY = Path("/dev/shm")
USER = "nobody" if os.geteuid() == 0 else None  # Both servers refuse to run as root.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Postgres:
    def __enter__(self):
        found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
        if not any(found):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's initdb is not installed")
        self._programs = Path(next(filter(None, found))).resolve().parent
        # Each database is hundreds of files, which some disks take minutes to delete.
        in_memory = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 2**30
        self._folder = Path(tempfile.mkdtemp(prefix="lessonbook-postgres-", dir=MEMORY if in_memory else None))
        if USER:
            shutil.chown(self._folder, USER)
        self._names = (f"book{number}" for number in itertools.count())
        self.port = free_port()
        self._run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        # Without fsync a commit still survives a crash of the server, though not one of the machine.
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder / 'log'}", f"--options={options}")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        name = next(self._names)
        self._execute(f"CREATE DATABASE {name}")
        yield f"postgresql://test@127.0.0.1:{self.port}/{name}"
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, f"--pgdata={self._folder / 'data'}"]
        subprocess.run(command, user=USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def pgbouncer(url, pool_size):
    """The URL of the same database through a PgBouncer in transaction mode, without prepared statement support."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pgbouncer is not installed")
    target, port = urlsplit(url), free_port()
    settings = [
        "[databases]",
        f"* = host={target.hostname} port={target.port} user={target.username}",
        "[pgbouncer]",
        "listen_addr = 127.0.0.1",
        f"listen_port = {port}",
        "unix_socket_dir =",
        "auth_type = any",
        "pool_mode = transaction",
        f"default_pool_size = {pool_size}",
    ]
    version = re.search(r"(\d+)\.(\d+)", subprocess.check_output([program, "--version"], text=True))
    if tuple(map(int, version.groups())) >= (1, 21):  # Older versions have no such support, and reject the setting.
        settings.append("max_prepared_statements = 0")
    with tempfile.TemporaryDirectory(prefix="lessonbook-pgbouncer-") as folder:
        if USER:
            shutil.chown(folder, USER)
        config = Path(folder, "pgbouncer.ini")
        config.write_text("\n".join(settings) + "\n")
        config.chmod(0o644)
        with subprocess.Popen([program, config], user=USER, cwd=folder) as process:
            try:
                while not _is_listening(port):
                    assert process.poll() is None, "pgbouncer exited at startup"
                    time.sleep(0.02)
                yield url.replace(f":{target.port}/", f":{port}/")
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
