"""A PostgreSQL server of the tests' own, on loopback, in a folder that is deleted afterwards."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_programs():
    """The folder of the server's programs, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class PostgresServer:
    def __init__(self, folder, fsync):
        self._fsync = fsync
        self.folder = folder
        self.port = free_port()
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        # A collation unlike Python's order, so that a query which leans on the default one fails here.
        locale = ["--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        self._run("initdb", "--username=trioflow", "--auth=trust", "--encoding=UTF8", "--no-sync", *locale)

    def _run(self, program, *arguments, check=True):
        command = [find_programs() / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        options += f" -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "-o", options)

    @property
    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def crash(self):
        """Stop with no checkpoint, so that the next start must recover from the log."""
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def url(self, name):
        return f"postgresql://trioflow@127.0.0.1:{self.port}/{name}"


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else None


@contextmanager
def running_postgres(parent=None, *, fsync=True):
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="trioflow-postgres-", dir=parent) as folder:
        server = PostgresServer(Path(folder), fsync)
        try:
            server.start()
            yield server
        finally:
            server.crash()
