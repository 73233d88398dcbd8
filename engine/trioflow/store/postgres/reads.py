"""Short reads, sent in groups.

A round trip takes a turn or two of the event loop, and on a busy node a turn takes many milliseconds. With a
connection for each read, waking instances and checking tokens would queue behind one another for seconds.
"""

from itertools import islice
from typing import Any

import psycopg
import trio

from trioflow.store.interface import StoreError
from trioflow.store.postgres.connection import Outcome, Query
from trioflow.store.postgres.database import Database, failures

_READS_AT_ONCE = 512


class _Read:
    def __init__(self, query: Query) -> None:
        self.query = query
        self.outcome: Outcome | StoreError | None = None


class GroupReads:
    """Whoever finds no group under way sends one for all who wait. If it is cancelled, the next does."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lane = trio.CapacityLimiter(1)
        self._waiting: dict[_Read, None] = {}
        self._under_way: trio.Event | None = None

    async def read(self, statement: str, **values: object) -> list[Any]:
        read = _Read((statement, values))
        self._waiting[read] = None
        try:
            while read.outcome is None:
                await (self._under_way.wait() if self._under_way is not None else self._send_group())
        finally:
            self._waiting.pop(read, None)
        if isinstance(read.outcome, StoreError):
            raise StoreError(str(read.outcome))
        if isinstance(read.outcome, psycopg.Error):
            with failures():
                raise read.outcome
        return read.outcome

    async def _send_group(self) -> None:
        done = self._under_way = trio.Event()
        group = list(islice(self._waiting, _READS_AT_ONCE))
        queries = [read.query for read in group]
        outcomes: list[Outcome] | list[StoreError]
        try:
            outcomes = await self._database.call(lambda connection: connection.run_all(queries), self._lane)
        except StoreError as error:
            outcomes = [error] * len(group)
        finally:
            self._under_way = None
            done.set()
        for read, outcome in zip(group, outcomes, strict=True):
            read.outcome = outcome
            self._waiting.pop(read, None)
