"""The table through which nodes reach one another. A parcel is collected at most once.

An address is a node's name, or the number of a shard, whose parcels wait for whoever holds it next.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import trio

from trioflow.store.postgres.database import Database, failures
from trioflow.store.postgres.schema import SHARDS_CHANNEL

PARCELS_AT_ONCE = 256

# Without a channel for each node, every parcel would wake them all.
_SEND = """
WITH sent AS (
    INSERT INTO mail (address, expires_at, body)
    SELECT address, now() + make_interval(secs => :seconds), body
    FROM unnest(:addresses::text[], string_to_array(:bodies, ' ')) parcel (address, body))
SELECT count(pg_notify('trioflow_' || md5(node), '')) FROM (
    SELECT node FROM shards WHERE shard::text = ANY (:addresses)
    UNION SELECT node FROM nodes WHERE node = ANY (:addresses)) reached
WHERE node IS NOT NULL
"""
_COLLECT = f"""
DELETE FROM mail WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM mail WHERE address = ANY (:addresses) ORDER BY number LIMIT {PARCELS_AT_ONCE}
    FOR UPDATE SKIP LOCKED))
RETURNING number, expires_at > now(), body
"""
_DISCARD = """
DELETE FROM mail WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM mail WHERE expires_at < now() FOR UPDATE SKIP LOCKED))
"""


class Mail:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sending, self._collecting = trio.CapacityLimiter(1), trio.CapacityLimiter(1)

    async def send(self, parcels: Sequence[tuple[str, str]], lifetime_seconds: float) -> None:
        """Each parcel is an address and a body with no space in it."""
        addresses, bodies = zip(*parcels, strict=True)
        await self._database.run(
            _SEND, self._sending, addresses=list(addresses), bodies=" ".join(bodies), seconds=lifetime_seconds
        )

    async def collect(self, addresses: Iterable[str]) -> tuple[list[str], bool]:
        """The bodies that have not expired, oldest first, and whether more may wait."""
        rows = await self._database.run(_COLLECT, self._collecting, addresses=list(addresses))
        return [body for _, is_fresh, body in sorted(rows) if is_fresh], len(rows) == PARCELS_AT_ONCE

    async def discard_expired(self) -> None:
        await self._database.run(_DISCARD)

    async def listen(self, node: str, on_mail: Callable[[], None], on_reshuffle: Callable[[], None]) -> None:
        """Pass on the hints that there is mail, or that shards have moved, until the connection fails."""
        with failures(), closing(await self._database.connect()) as connection:
            [(own_channel,)] = await connection.run("SELECT 'trioflow_' || md5(:node)", node=node)
            for channel in (own_channel, SHARDS_CHANNEL):
                await connection.run(f"LISTEN {channel}")
            on_mail()
            on_reshuffle()
            while True:
                (on_mail if await connection.notified() == own_channel else on_reshuffle)()
