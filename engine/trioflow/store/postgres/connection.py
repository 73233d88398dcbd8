"""One connection, driven by trio through libpq's non-blocking calls.

psycopg's async mode needs asyncio. Its sync driver, on a thread, would wait for the interpreter lock
several times in each query while the engine is busy, and could not be cancelled.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache
from typing import Any

import psycopg
import trio
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer

Query = tuple[str, Mapping[str, object]]
Outcome = list[Any] | psycopg.Error

_PARAMETER = re.compile(r"(?<!:):(\w+)")

# A plan made for a table that was analysed while nearly empty reads all of it. PostgreSQL keeps that plan
# until the next analysis, however the table grows, but a new plan goes by the table's present size.
_PLAN_LIFETIME_S = 2


@cache
def _numbered(statement: str) -> tuple[bytes, list[str]]:
    names = list(dict.fromkeys(_PARAMETER.findall(statement)))
    return _PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", statement).encode(), names


def _without_nul(value: object) -> object:
    """PostgreSQL's text has no NUL, so a name that contains one must find nothing rather than fail."""
    return value.replace("\0", "\ufffd").encode(errors="replace").decode() if type(value) is str else value


class Connection:
    """For one task at a time. After a cancelled call it can only be closed."""

    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        self._driver = driver
        self._libpq = driver.pgconn
        self._prepared: dict[str, bytes] = {}
        self._plans_expire_at = trio.current_time() + _PLAN_LIFETIME_S

    @property
    def is_idle(self) -> bool:
        libpq = self._libpq
        return libpq.transaction_status == pq.TransactionStatus.IDLE and not libpq.pipeline_status

    def close(self) -> None:
        self._driver.close()

    async def run(self, statement: str, **values: object) -> list[Any]:
        """The rows of a statement whose parameters are written `:name`."""
        [outcome] = await self.run_all([(statement, values)])
        if isinstance(outcome, psycopg.Error):
            raise outcome
        return outcome

    async def run_all(self, queries: Sequence[Query]) -> list[Outcome]:
        """In one round trip. Each is a transaction of its own, and fails alone."""
        if (now := trio.current_time()) < self._plans_expire_at:
            return await self._exchange(queries)
        self._plans_expire_at = now + _PLAN_LIFETIME_S
        return (await self._exchange([("DISCARD PLANS", {}), *queries]))[1:]

    async def _exchange(self, queries: Sequence[Query]) -> list[Outcome]:
        libpq = self._libpq
        for statement, _ in queries:
            if statement not in self._prepared:
                await self._prepare(statement)
        libpq.enter_pipeline_mode()
        for statement, values in queries:
            given = [_without_nul(values[name]) for name in _numbered(statement)[1]]
            adapter = Transformer(self._driver)
            formats = [PyFormat.BINARY if type(value) is bytes else PyFormat.TEXT for value in given]
            parameters = adapter.dump_sequence(given, formats)
            libpq.send_query_prepared(
                self._prepared[statement], parameters, adapter.formats, pq.Format.BINARY
            )
            libpq.pipeline_sync()
        await self._flush()
        outcomes = [await self._outcome() for _ in queries]
        libpq.exit_pipeline_mode()
        return outcomes

    async def notified(self) -> str:
        """The channel of the next notification."""
        while (notification := self._libpq.notifies()) is None:
            await self._receive()
        return notification.relname.decode()

    async def _prepare(self, statement: str) -> None:
        name = b"statement_%d" % len(self._prepared)
        self._libpq.send_prepare(name, _numbered(statement)[0])
        await self._flush()
        while (result := await self._next_result()) is not None:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        self._prepared[statement] = name

    async def _outcome(self) -> Outcome:
        """Its rows count only once the sync has come, since the commit that follows them can still fail."""
        outcome: Outcome = []
        while (result := await self._next_result()) is None or result.status != pq.ExecStatus.PIPELINE_SYNC:
            if result is not None and result.status == pq.ExecStatus.FATAL_ERROR:
                outcome = psycopg.errors.error_from_result(result)
            elif result is not None:
                adapter = Transformer(self._driver)
                adapter.set_pgresult(result)
                outcome = adapter.load_rows(0, result.ntuples, tuple)
            elif self._libpq.status == pq.ConnStatus.BAD:
                raise psycopg.OperationalError("the connection was lost")
        return outcome

    async def _next_result(self) -> pq.abc.PGresult | None:
        while self._libpq.is_busy():
            await self._receive()
        return self._libpq.get_result()

    async def _receive(self) -> None:
        await trio.lowlevel.wait_readable(self._libpq.socket)
        self._libpq.consume_input()

    async def _flush(self) -> None:
        # The server may stop reading until its answers have been read, which `flush` also does.
        while self._libpq.flush():
            async with trio.open_nursery() as nursery:
                for wait in (trio.lowlevel.wait_readable, trio.lowlevel.wait_writable):
                    nursery.start_soon(self._then_cancel, wait, nursery.cancel_scope)

    async def _then_cancel(self, wait: Callable[[int], Awaitable[None]], scope: trio.CancelScope) -> None:
        await wait(self._libpq.socket)
        scope.cancel()
