"""What every place for the bytes of files must do."""

import random

import pytest

from trioflow.store.blobs import FolderBlobs, MemoryBlobs
from trioflow.store.postgres.blobs import PART_BYTES, PostgresBlobs
from trioflow.store.postgres.store import open_postgres

KEY = "ab" * 16
CONTENT = random.Random(1).randbytes(2 * PART_BYTES + 5)


@pytest.fixture(params=["memory", "folder", "postgres"])
async def blobs(request, tmp_path):
    if request.param == "postgres":
        async with open_postgres(request.getfixturevalue("database_url")) as store:
            yield PostgresBlobs(store.database)
    else:
        yield MemoryBlobs() if request.param == "memory" else FolderBlobs(tmp_path)


async def chunks(*parts):
    for part in parts:
        if isinstance(part, Exception):
            raise part
        yield part


async def test_any_range_comes_back(blobs):
    await blobs.put(KEY, chunks(CONTENT[:3], b"", CONTENT[3:]))
    for offset in (0, 1, PART_BYTES - 1, PART_BYTES, len(CONTENT) - 1, len(CONTENT), 9 * PART_BYTES):
        for size in (0, 1, 2, PART_BYTES, 3 * PART_BYTES):
            assert await blobs.read(KEY, offset, size) == CONTENT[offset : offset + size]


async def test_a_file_is_replaced_whole_or_not_at_all(blobs):
    for before in (None, b"", b"short"):
        if before is not None:
            await blobs.put(KEY, chunks(CONTENT))
            await blobs.put(KEY, chunks(before))
        with pytest.raises(EOFError):
            await blobs.put(KEY, chunks(CONTENT, EOFError()))
        assert await blobs.read(KEY, 0, len(CONTENT)) == before
    for _ in range(2):
        await blobs.delete(KEY)
        assert await blobs.read(KEY, 0, 1) is None
