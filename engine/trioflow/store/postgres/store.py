"""The PostgreSQL store. A commit is one call of `commit_batch`: one round trip and one flush."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from hashlib import sha256
from typing import Any, TypeVar

import trio
from msgspec import json

from trioflow.store.interface import Write
from trioflow.store.postgres.database import Database, KeyTaken
from trioflow.store.postgres.reads import GroupReads
from trioflow.store.postgres.schema import SHARD_COUNT, prepare
from trioflow.store.postgres.session import PostgresSession
from trioflow.store.sql.batch import Batch, pack
from trioflow.store.sql.session import Session
from trioflow.store.sql.store import SqlStore

T = TypeVar("T")

_COMMIT = f"SELECT commit_batch(:leases, {', '.join(f':{name}' for name in Batch._fields)})"
_PROGRESS = """
SELECT root, (SELECT last_seq FROM entries WHERE root = families.root ORDER BY number DESC LIMIT 1),
    ended_at_ms IS NOT NULL
FROM families WHERE root = ANY (:roots)
UNION ALL
SELECT name, coalesce((SELECT max(number) FROM turns WHERE chat = left(name, 32)), 0), FALSE
FROM unnest(CAST(:roots AS TEXT[])) name WHERE length(name) > 32
"""


def shard_of(root: str) -> int:
    """The same as the SQL function of this name."""
    return sha256(root.encode(errors="replace")).digest()[0] % SHARD_COUNT


class PostgresStore(SqlStore):
    _binary_type = "BYTEA"
    _elements = "jsonb_array_elements_text(CAST({} AS JSONB))"
    _format_query = "SELECT version FROM format"

    def __init__(self, database: Database) -> None:
        self.database = database
        self.epochs: dict[int, int] | None = None
        """On a node, the shards that it holds. Writes to any other are left out, and `executing` and
        `alarms` pass over their families."""
        self.fenced: Callable[[int, int], None] = lambda shard, epoch: None
        """Told of an epoch that a commit found to be over. It must take that out of `epochs`."""
        self._reads = GroupReads(database)
        self._commits = trio.CapacityLimiter(1)

    async def in_session(self, work: Callable[[Session], T]) -> T:
        return await self.database.on_thread(lambda driver: work(PostgresSession(driver)))

    async def _write(self, writes: Sequence[Write]) -> bool:
        leases = []
        if self.epochs is not None:
            shards = {shard_of(write.root) for write in writes}
            if not shards <= self.epochs.keys():
                return False
            leases = [(shard, self.epochs[shard]) for shard in sorted(shards)]
        try:
            [(lost,)] = await self.database.run(
                _COMMIT, self._commits, leases=json.encode(leases).decode(), **pack(writes)._asdict()
            )
        except KeyTaken:
            return False
        for shard, epoch in leases:
            if shard in lost:
                self.fenced(shard, epoch)
        return not lost

    async def _is_refused(self, write: Write) -> bool:
        is_foreign = self.epochs is not None and shard_of(write.root) not in self.epochs
        return is_foreign or await super()._is_refused(write)

    def _own_families(self) -> tuple[str, dict[str, Any]]:
        shards = range(SHARD_COUNT) if self.epochs is None else self.epochs
        return ("shard_of(root) = ANY (:shards)" if shards else "FALSE"), {"shards": list(shards)}

    async def progress(self, roots: list[str]) -> list[tuple[str, int, bool]]:
        """For each of these families that exists: its root, its last `seq`, and whether it has ended.

        A longer name is a chat's feed, which begins with the chat's digest and counts its turns.
        """
        return await self._reads.read(_PROGRESS, roots=roots)

    async def _change(self, statement: str, **values: object) -> list[Any]:
        return await self.database.run(statement, **values)

    async def _row(self, query: str, **values: object) -> Any:
        return next(iter(await self._reads.read(query, **values)), None)

    async def _few_rows(self, query: str, columns: int, **values: object) -> list[Any]:
        return await self._reads.read(query, **values)

    async def _rows(self, query: str, columns: int, **values: object) -> list[Any]:
        return await self.database.run(query, **values)

    async def delete_families(self, roots: list[str]) -> None:
        await self.database.run("SELECT FROM delete_families(:roots)", roots=roots)


@asynccontextmanager
async def open_postgres(url: str) -> AsyncIterator[PostgresStore]:
    with closing(Database(url)) as database:
        await database.require_sessions()
        await database.on_thread(prepare)
        yield PostgresStore(database)
