import sqlite3
from contextlib import closing

import pytest

from tests.store.conftest import database_url, postgres
from tests.store.postgres_server import run_sql
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow.store.sqlite.data_folder import DATABASE_NAME

__all__ = ["database_url", "postgres"]


class Storage:
    """A data folder or a database, for `open_engine` and for `serve`."""

    def __init__(self, folder, url=None):
        self.folder, self.url = folder, url
        self.options = {"database": url} if url else {"data": folder}
        self.arguments = ("--database", url) if url else ("--data", folder)

    def sql(self, statement):
        if self.url:
            return run_sql(self.url, f"SET search_path = trioflow; {statement}")
        with closing(sqlite3.connect(self.folder / DATABASE_NAME)) as connection, connection:
            return connection.execute(statement).fetchall()

    def cut_a_byte(self, table, column, where):
        self.sql(f"UPDATE {table} SET {column} = substr({column}, 1, length({column}) - 1) WHERE {where}")


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    return Storage(
        tmp_path / "data", request.getfixturevalue("database_url") if request.param == "postgres" else None
    )
