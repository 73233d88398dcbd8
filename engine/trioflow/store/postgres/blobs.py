"""The bytes of files, in the database, where every node can read them.

A file is written a part at a time under a version of its own, which becomes the file's only at the end.
"""

import secrets
from collections.abc import AsyncIterable

from trioflow.store.postgres.database import Database

PART_BYTES = 256 * 1024

_ADD_PART = "INSERT INTO blob_parts VALUES (:key, :version, :start, :body)"
_FINISH = """
WITH replaced AS (
    DELETE FROM blob_parts WHERE name = :key AND version = (SELECT version FROM blobs WHERE name = :key))
INSERT INTO blobs VALUES (:key, :version) ON CONFLICT (name) DO UPDATE SET version = excluded.version
"""
_READ = """
SELECT ARRAY(
    SELECT body FROM blob_parts part
    WHERE (part.name, part.version) = (blobs.name, blobs.version) AND start >= :start AND start < :stop
    ORDER BY start)
FROM blobs WHERE name = :key
"""
_DELETE = "WITH parts AS (DELETE FROM blob_parts WHERE name = :key) DELETE FROM blobs WHERE name = :key"


class PostgresBlobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        version, start, pending = secrets.token_hex(8), 0, bytearray()

        async def add_part() -> None:
            nonlocal start
            body = bytes(pending[:PART_BYTES])
            await self._database.run(_ADD_PART, key=key, version=version, start=start, body=body)
            del pending[:PART_BYTES]
            start += PART_BYTES

        async for chunk in chunks:
            pending += chunk
            while len(pending) >= PART_BYTES:
                await add_part()
        if pending:
            await add_part()
        await self._database.run(_FINISH, key=key, version=version)

    async def read(self, key: str, offset: int, max_bytes: int) -> bytes | None:
        skipped = offset % PART_BYTES
        found = await self._database.run(_READ, key=key, start=offset - skipped, stop=offset + max_bytes)
        return b"".join(found[0][0])[skipped : skipped + max_bytes] if found else None

    async def delete(self, key: str) -> None:
        await self._database.run(_DELETE, key=key)
