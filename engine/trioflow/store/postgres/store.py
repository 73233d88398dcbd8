"""The PostgreSQL store. A commit is one call of `commit_batch`: one round trip and one flush."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from hashlib import sha256
from typing import Any

import trio
from msgspec import json

from trioflow.store.batch import Batch, pack
from trioflow.store.interface import Write
from trioflow.store.postgres.database import Database, KeyTaken
from trioflow.store.postgres.schema import SHARD_COUNT, prepare
from trioflow.store.sql import FAMILY_TABLES, SqlStore

_COMMIT = f"SELECT commit_batch(:leases, {', '.join(f':{name}' for name in Batch._fields)})"
_DELETE_FAMILIES = "WITH {} SELECT".format(
    ", ".join(f"from_{table} AS (DELETE FROM {table} WHERE root = ANY (:roots))" for table in FAMILY_TABLES)
)


def shard_of(root: str) -> int:
    """The same as the SQL function of this name."""
    return sha256(root.encode()).digest()[0] % SHARD_COUNT


class PostgresStore(SqlStore):
    _binary_type = "BYTEA"

    def __init__(self, database: Database) -> None:
        self.database = database
        self.epochs: dict[int, int] | None = None
        """On a node, the shards that it holds. Writes to any other are left out, and `executing` and
        `alarms` pass over their families."""
        self._commits = trio.CapacityLimiter(1)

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
            if shard in lost and self.epochs and self.epochs.get(shard) == epoch:
                del self.epochs[shard]
        return not lost

    async def _is_taken(self, write: Write, receipt_keys: list[str]) -> bool:
        is_foreign = self.epochs is not None and shard_of(write.root) not in self.epochs
        return is_foreign or await super()._is_taken(write, receipt_keys)

    def _own_families(self) -> tuple[str, dict[str, Any]]:
        shards = range(SHARD_COUNT) if self.epochs is None else self.epochs
        return "shard_of(root) = ANY (:shards)", {"shards": list(shards)}

    async def _change(self, statement: str, **values: object) -> list[Any]:
        return await self.database.run(statement, **values)

    async def _row(self, query: str, **values: object) -> Any:
        return next(iter(await self.database.run(query, **values)), None)

    async def _rows(self, query: str, columns: int, **values: object) -> list[Any]:
        return await self.database.run(query, **values)

    async def _delete_families(self, roots: list[str]) -> None:
        await self.database.run(_DELETE_FAMILIES, roots=roots)


@asynccontextmanager
async def open_postgres(url: str) -> AsyncIterator[PostgresStore]:
    with closing(Database(url)) as database:
        await database.call(prepare)
        yield PostgresStore(database)
