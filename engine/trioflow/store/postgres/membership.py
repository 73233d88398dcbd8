"""Which nodes are alive, by the database's clock, and which shards they hold."""

from collections.abc import Mapping
from typing import NamedTuple

import trio

from trioflow.store.postgres.database import Database

_SURVEY = """
SELECT ARRAY(SELECT node FROM live_nodes), array_agg(node ORDER BY shard), array_agg(epoch ORDER BY shard)
FROM shards
"""

# A shard that a commit has locked is passed over, so that no other node can make a renewal late.
_HAND = """
UPDATE shards SET node = :node, epoch = epoch + 1 WHERE shard = ANY (ARRAY(
    SELECT shard FROM unnest(:shards::int[], :epochs::bigint[]) seen (shard, epoch)
    JOIN shards USING (shard, epoch) FOR UPDATE OF shards SKIP LOCKED))
RETURNING shard, epoch
"""


class Survey(NamedTuple):
    nodes: list[str]
    holders: list[str | None]
    """By shard. None where the last holder has let go, or is no longer alive."""
    epochs: list[int]


class Membership:
    """One node's row. `key_prints` are the fingerprints of its secret keys, newest first."""

    def __init__(self, database: Database, node: str, key_prints: list[str], lease_seconds: float) -> None:
        self._database = database
        self._node = node
        self._row = {"node": node, "keys": key_prints, "seconds": lease_seconds}
        self._lane = trio.CapacityLimiter(1)

    async def join(self) -> tuple[str, list[str]] | None:
        """A live node whose keys do not go with this one's, and those keys. With one, nothing is changed."""
        statement = "SELECT node, keys FROM join_cluster(:node, :keys, :seconds)"
        return next(iter(await self._database.run(statement, self._lane, **self._row)), None)

    async def renew(self) -> None:
        await self._database.run("SELECT FROM renew_lease(:node, :keys, :seconds)", self._lane, **self._row)

    async def survey(self) -> Survey:
        [(nodes, holders, epochs)] = await self._database.run(_SURVEY, self._lane)
        return Survey(nodes, [holder if holder in nodes else None for holder in holders], epochs)

    async def take(self, epochs: Mapping[int, int]) -> dict[int, int]:
        """Take those of the shards that are still in the given epoch. Returns their new epochs."""
        return await self._hand(self._node, epochs)

    async def release(self, epochs: Mapping[int, int]) -> None:
        await self._hand(None, epochs)

    async def _hand(self, node: str | None, epochs: Mapping[int, int]) -> dict[int, int]:
        values = {"node": node, "shards": list(epochs), "epochs": list(epochs.values())}
        return dict(await self._database.run(_HAND, self._lane, **values))

    async def leave(self) -> None:
        await self._database.run("DELETE FROM nodes WHERE node = :node", self._lane, node=self._node)
