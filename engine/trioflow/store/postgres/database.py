"""Connections to PostgreSQL. psycopg's async mode needs asyncio, so its sync driver runs on threads.

Every call is one statement that commits by itself. A node that freezes between two calls therefore holds
no lock that the others would wait for.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict

from trioflow.errors import InvalidInput
from trioflow.store.interface import StoreError

T = TypeVar("T")
Connection = psycopg.Connection[Any]

ANSWER_TIMEOUT_S = 30
_SHARED_CONNECTIONS = 6

# What the URL may override. Without these, a database that vanishes is waited for for many minutes.
_DEFAULT_PARAMETERS = {
    "application_name": "trioflow",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}

# Every query here is a walk along an index. Left to itself, the planner would choose scans while the
# tables are small, and prepared statements would keep those plans as the tables grow.
_SESSION = f"""
SET search_path = trioflow;
SET default_transaction_isolation = 'read committed';
SET statement_timeout = '{ANSWER_TIMEOUT_S}s';
SET idle_in_transaction_session_timeout = '{ANSWER_TIMEOUT_S}s';
SET plan_cache_mode = force_generic_plan;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET jit = off;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""


class KeyTaken(StoreError):
    """A unique index refused the statement."""


@cache
def _for_psycopg(statement: str) -> str:
    return re.sub(r"(?<!:):(\w+)", r"%(\1)s", statement)


def execute(connection: Connection, statement: str, **values: object) -> list[Any]:
    """Run a statement whose parameters are written `:name`."""
    # PostgreSQL's text has no NUL, so a name that contains one must find nothing rather than fail.
    cleaned = {
        name: value.replace("\0", "\ufffd") if isinstance(value, str) else value
        for name, value in values.items()
    }
    cursor = connection.execute(_for_psycopg(statement), cleaned, binary=True)
    return cursor.fetchall() if cursor.rownumber is not None else []


class Database:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message would quote the URL, and with it the password.
            raise InvalidInput(
                "The database URL cannot be read. It looks like postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with any special character in the password percent-encoded."
            ) from None
        self._parameters: dict[str, Any] = {**_DEFAULT_PARAMETERS, **given, "client_encoding": "UTF8"}
        self._idle: list[Connection] = []
        self._closed = False
        self._shared = trio.CapacityLimiter(_SHARED_CONNECTIONS)

    def connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, prepare_threshold=1, **self._parameters)
        try:
            connection.execute(_SESSION)
        except psycopg.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.UniqueViolation as error:
            raise KeyTaken(str(error)) from error
        except psycopg.Error as error:
            raise StoreError(f"PostgreSQL failed: {' '.join(str(error).split())}") from error

    async def call(self, work: Callable[[Connection], T], lane: trio.CapacityLimiter | None = None) -> T:
        """Work that must not queue behind the rest, such as a commit, brings a `lane` of its own."""
        with self.failures(), trio.move_on_after(ANSWER_TIMEOUT_S):
            return await trio.to_thread.run_sync(
                self._on_connection, work, limiter=lane or self._shared, abandon_on_cancel=True
            )
        raise StoreError(f"PostgreSQL did not answer within {ANSWER_TIMEOUT_S} s.")

    async def run(
        self, statement: str, lane: trio.CapacityLimiter | None = None, /, **values: object
    ) -> list[Any]:
        return await self.call(lambda connection: execute(connection, statement, **values), lane)

    def _on_connection(self, work: Callable[[Connection], T]) -> T:
        connection = self._take_idle() or self.connect()
        try:
            return work(connection)
        finally:
            self._idle.append(connection)
            # What broke one connection, such as a restart, has most likely broken the others.
            if connection.closed or self._closed:
                self._close_idle()

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _close_idle(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def close(self) -> None:
        self._closed = True
        self._close_idle()
