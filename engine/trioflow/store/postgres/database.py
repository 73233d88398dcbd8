"""The pool of connections to PostgreSQL.

Every call is one statement that commits by itself. A node that freezes between two calls therefore holds
no lock that the others would wait for.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict

from trioflow.errors import InvalidInput
from trioflow.store.interface import StoreError
from trioflow.store.postgres.connection import Connection
from trioflow.store.sql.store import FORMAT_VERSION

T = TypeVar("T")
Driver = psycopg.Connection[Any]

ANSWER_TIMEOUT_S = 30
_SHARED_CONNECTIONS = 5
_POOLER_PROBES = 8

# What the URL may override. Without these, a database that vanishes is waited for for many minutes.
_DEFAULT_PARAMETERS = {
    "application_name": "trioflow",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "target_session_attrs": "read-write",
    "tcp_user_timeout": "10000",
}

# Every query here is a walk along an index. Left to itself, the planner would choose scans while the
# tables are small, and a burst of work can make them large before such a plan expires.
# A migrated database refuses the writes of a node that does not name its format.
_SESSION = f"""
SET search_path = trioflow;
SET trioflow.format = {FORMAT_VERSION};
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
    """A unique index refused the statement, or an entry's family has been pruned."""


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.IntegrityError as error:
        raise KeyTaken(str(error)) from error
    except psycopg.Error as error:
        raise StoreError(f"PostgreSQL failed: {' '.join(str(error).split())}") from error


def _server_process(driver: Driver) -> int:
    [(process_id,)] = driver.execute("SELECT pg_backend_pid()").fetchall()
    return int(process_id)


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

    async def require_sessions(self) -> None:
        """Refuse a pooler in transaction or statement mode, before our settings leak to its clients."""
        with failures():
            if not await trio.to_thread.run_sync(self._keeps_sessions):
                raise InvalidInput(
                    "The database URL leads to a pooler that shares sessions between its clients, as "
                    "PgBouncer does in transaction mode. trioflow needs session settings, prepared "
                    "statements and LISTEN. Connect directly, or through a pool with pool_mode = session."
                )

    def _keeps_sessions(self) -> bool:
        """Whether each of two clients stays with a server process of its own."""
        connect = partial(psycopg.connect, autocommit=True, prepare_threshold=None, **self._parameters)
        with closing(connect()) as first:
            # A pooler makes up the process id that it gives in the handshake.
            if _server_process(first) == first.info.backend_pid:
                return True
            with closing(connect()) as second:
                # In turns of uneven length, since a pool may also hand out its connections in rotation.
                turns = [first, second, second] * _POOLER_PROBES
                seen = {(driver is first, _server_process(driver)) for driver in turns}
        return len(seen) == 2 and len({process_id for _, process_id in seen}) == 2

    def _connect(self) -> Driver:
        driver = psycopg.connect(autocommit=True, **self._parameters)
        try:
            driver.execute(_SESSION)
        except psycopg.Error:
            driver.close()
            raise
        return driver

    async def connect(self) -> Connection:
        """The caller closes it."""
        handover: list[Driver] = []
        is_wanted = True

        def connect() -> None:
            handover.append(self._connect())
            if not is_wanted:
                handover[0].close()

        try:
            # A limiter of its own, since slow skills may fill the default one.
            await trio.to_thread.run_sync(connect, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
        except trio.Cancelled:
            is_wanted = False
            for driver in handover:
                driver.close()
            raise
        return Connection(handover[0])

    async def on_thread(self, work: Callable[[Driver], T]) -> T:
        """For the rare work that needs a transaction of several statements."""

        def connect_and_work() -> T:
            with closing(self._connect()) as driver:
                return work(driver)

        with failures():
            return await trio.to_thread.run_sync(connect_and_work)

    async def run(
        self, statement: str, lane: trio.CapacityLimiter | None = None, /, **values: object
    ) -> list[Any]:
        """Work that must not queue behind the rest, such as a commit, brings a `lane` of its own."""
        return await self.call(lambda connection: connection.run(statement, **values), lane or self._shared)

    async def call(self, work: Callable[[Connection], Awaitable[T]], lane: trio.CapacityLimiter) -> T:
        with failures(), trio.move_on_after(ANSWER_TIMEOUT_S):
            # Waiting for a free lane would let every ready task run before the database gets to work.
            try:
                lane.acquire_nowait()
            except trio.WouldBlock:
                await lane.acquire()
            try:
                return await self._on_connection(work)
            finally:
                lane.release()
        raise StoreError(f"PostgreSQL did not answer within {ANSWER_TIMEOUT_S} s.")

    async def _on_connection(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        connection = self._idle.pop() if self._idle else await self.connect()
        try:
            return await work(connection)
        except psycopg.Error:
            # What broke one connection, such as a restart, has most likely broken the others.
            if not connection.is_idle:
                self._close_idle()
            raise
        finally:
            if connection.is_idle and not self._closed:
                self._idle.append(connection)
            else:
                connection.close()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        self._close_idle()
