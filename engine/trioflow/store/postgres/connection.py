"""One connection, driven by trio through libpq's non-blocking calls.

psycopg's async mode needs asyncio. Its sync driver, on a thread, would wait for the interpreter lock
several times in each query while the engine is busy, and could not be cancelled.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import psycopg
import trio
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer

_PARAMETER = re.compile(r"(?<!:):(\w+)")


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
        self._prepared: dict[bytes, bytes] = {}

    @property
    def is_idle(self) -> bool:
        return self._libpq.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        self._driver.close()

    async def run(self, statement: str, values: Mapping[str, object]) -> list[Any]:
        """The rows of a statement whose parameters are written `:name`."""
        text, names = _numbered(statement)
        if (name := self._prepared.get(text)) is None:
            name = b"statement_%d" % len(self._prepared)
            self._libpq.send_prepare(name, text)
            await self._result()
            self._prepared[text] = name
        given = [_without_nul(values[name]) for name in names]
        adapter = Transformer(self._driver)
        formats = [PyFormat.BINARY if type(value) is bytes else PyFormat.TEXT for value in given]
        parameters = adapter.dump_sequence(given, formats)
        self._libpq.send_query_prepared(name, parameters, adapter.formats, pq.Format.BINARY)
        result = await self._result()
        adapter.set_pgresult(result)
        return adapter.load_rows(0, result.ntuples, tuple)

    async def notified(self) -> str:
        """The channel of the next notification."""
        while (notification := self._libpq.notifies()) is None:
            await self._receive()
        return notification.relname.decode()

    async def _receive(self) -> None:
        await trio.lowlevel.wait_readable(self._libpq.socket)
        self._libpq.consume_input()

    async def _result(self) -> pq.abc.PGresult:
        libpq, results = self._libpq, []
        while libpq.flush():
            await trio.lowlevel.wait_writable(libpq.socket)
        while True:
            while libpq.is_busy():
                await self._receive()
            if (result := libpq.get_result()) is None:
                break
            results.append(result)
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        return results[0]
