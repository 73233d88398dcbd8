"""Blocking statements on PostgreSQL, for a migration."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from trioflow.store.postgres.database import Driver
from trioflow.store.postgres.schema import CREATION_LOCK, PRUNING_LOCK
from trioflow.store.sql.session import Session
from trioflow.store.sql.store import FORMAT_VERSION


class PostgresSession(Session):
    dialect = "postgres"
    errors = psycopg.Error

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        driver.execute("SET statement_timeout = 0")

    def execute(self, statement: str, *values: object) -> list[Any]:
        cursor = self._driver.execute(statement.replace("?", "%s"), values or None, binary=True)
        return cursor.fetchall() if cursor.description else []

    def execute_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._driver.cursor().executemany(statement.replace("?", "%s"), rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._driver.transaction():
            self.execute("SELECT pg_advisory_xact_lock(?)", CREATION_LOCK)
            self.execute("SELECT pg_advisory_xact_lock_shared(?)", PRUNING_LOCK)
            yield

    def raise_format(self) -> bool:
        statement = "UPDATE format SET version = ? WHERE version < ? RETURNING 1"
        return bool(self.execute(statement, FORMAT_VERSION, FORMAT_VERSION))
