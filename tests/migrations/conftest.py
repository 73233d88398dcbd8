import json
import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest

import trioflow
from tests.migrations.stored.situations import ARCHIVE, Bank
from tests.store.conftest import database_url, postgres
from tests.store.postgres_server import run_sql
from tests.support import flow
from trioflow.runtime.settings import Settings
from trioflow.store.keys import KEY_VARIABLE

__all__ = ["database_url", "postgres"]

TABLES = ("entries", "snapshots", "families", "tasks", "links", "receipts", "records")


class OldStore:
    """The store that trioflow 0.1.0 left, in its data folder or, with a `url`, on PostgreSQL."""

    def __init__(self, archive, url=None):
        self.folder, self.url = archive / "data", url
        self.seen = json.loads((archive / "seen.json").read_text())
        self.bank = Bank(is_open=True)
        self.options = ["--database", url] if url else ["--data", str(self.folder)]

    def engine(self):
        """Instances must find their definitions in the store, so it is given only another one."""
        return trioflow.open_engine(
            flow("start > end"),
            None if self.url else self.folder,
            database=self.url,
            settings=Settings(lease_seconds=1),
            **self.bank.options(),
        )

    def sql(self, statement):
        if self.url:
            return run_sql(self.url, f"SET search_path = trioflow; {statement}")
        with closing(sqlite3.connect(self.folder / "store.sqlite3", isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def version(self):
        [(version,)] = self.sql("SELECT version FROM format" if self.url else "PRAGMA user_version")
        return version

    def queued(self):
        return {name for (name,) in self.sql("SELECT name FROM records WHERE kind = 'unmigrated'")}

    def rows(self):
        return {table: sorted(self.sql(f"SELECT * FROM {table}"), key=repr) for table in TABLES}


@pytest.fixture
def old_folder(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path / "old")
    monkeypatch.setenv(KEY_VARIABLE, (tmp_path / "old/data/secret.key").read_text())
    return OldStore(tmp_path / "old")


@pytest.fixture
def old_database(old_folder, database_url):
    archive = old_folder.folder.parent
    with psycopg.connect(database_url) as connection:
        connection.execute("CREATE SCHEMA trioflow; SET search_path = trioflow")
        connection.execute((archive / "schema.sql").read_text())
        for table, rows in old_folder.rows().items():
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
    return OldStore(archive, database_url)


@pytest.fixture(params=["old_folder", "old_database"])
def old(request):
    return request.getfixturevalue(request.param)
