"""Uploads over real stores: whose they are, and how long they live."""

import random
from contextlib import aclosing

import pytest
import trio

from tests.store.writes import first
from tests.variables.support import HOUR_MS, Clock, create, declare, pieces, vault_with
from trioflow.core.state.callers import Caller
from trioflow.errors import Forbidden, InvalidInput, NotFound, TooLarge, Unavailable
from trioflow.runtime.services.files import COMMIT_GRACE_MS, Files
from trioflow.runtime.settings import Limits
from trioflow.store.blobs import FolderBlobs, MemoryBlobs
from trioflow.store.interface import IndexChanges
from trioflow.store.memory import MemoryStore
from trioflow.store.sqlite.store import open_sqlite
from trioflow.variables import VariableError

ANN, BOB = Caller("ann"), Caller("bob")
DECLARED = declare(scans={"type": "file", "label": "Scans"}, note="string")
PAST_EVERY_HOLD_MS = HOUR_MS + COMMIT_GRACE_MS + 1
BLOB = "ab" * 16


class Shelf:
    def __init__(self, store, blobs):
        self.store, self.blobs, self.clock = store, blobs, Clock()
        self.vault = vault_with(clock=self.clock)
        limits = Limits(upload_bytes=10)
        self.files = Files(store, blobs, self.vault, limits, self.clock, random.Random(2).randbytes)

    async def upload(self, name="a.png", caller=ANN, **options):
        return (await self.files.upload(name, pieces(b"12345", b"67890"), caller, **options))["key"]

    async def claim(self, key, caller=ANN):
        return await self.files.claim(DECLARED, {"scans": [{"key": key}]}, caller)

    async def keep(self, key, root="root", ended_at_ms=5):
        await self.store.commit([first(root, IndexChanges(uploads=[key]), ended_at_ms=ended_at_ms)])


@pytest.fixture(params=["memory", "folder"])
async def shelf(request, tmp_path):
    if request.param == "memory":
        yield Shelf(MemoryStore(), MemoryBlobs())
    else:
        async with open_sqlite(tmp_path) as store:
            yield Shelf(store, FolderBlobs(tmp_path))


def blob_files(folder):
    return [path for path in (folder / "files").rglob("*") if path.is_file()]


async def test_blobs_are_replaced_whole_or_not_at_all(shelf, tmp_path):
    async def cancelled():
        yield b"half"
        scope.cancel()
        await trio.sleep_forever()

    await shelf.blobs.put(BLOB, pieces(b"old"))
    await shelf.blobs.put(BLOB, pieces(b"new ", b"bytes"))
    with trio.CancelScope() as scope:
        await shelf.blobs.put(BLOB, cancelled())
    assert [await shelf.blobs.read(BLOB, offset, 6) for offset in (0, 6, 12)] == [b"new by", b"tes", b""]
    assert all(path.name == BLOB and path.stat().st_mode & 0o077 == 0 for path in blob_files(tmp_path))
    for _ in range(2):
        await shelf.blobs.delete(BLOB)
    assert await shelf.blobs.read(BLOB, 0, 1) is None


async def test_an_upload_is_read_by_key_or_by_signed_link(shelf):
    key = await shelf.upload()
    link = shelf.vault.link(key)
    assert await shelf.files.read(key) == await shelf.files.read(link) == b"1234567890"
    with pytest.raises(Forbidden):
        await shelf.files.read(link.partition("?")[0])
    with pytest.raises(NotFound):
        await shelf.files.read("../store.sqlite3")


async def test_a_claim_fills_in_the_name_and_type_that_the_caller_left_out(shelf):
    key = await shelf.upload('../扫描 "1".png')
    given = {"Scans": [{"key": key}, {"key": key, "name": "mine"}, "https://a.example/b"], "note": "hi"}
    assert await shelf.files.claim(DECLARED, given, ANN) == {
        "Scans": [
            {"key": key, "name": '../扫描 "1".png', "type": "image"},
            {"key": key, "name": "mine", "type": "image"},
            "https://a.example/b",
        ],
        "note": "hi",
    }


async def test_an_upload_is_its_uploaders_own_however_it_is_named(shelf):
    key = await shelf.upload()
    link = shelf.vault.link(key)
    for value in ([{"key": key}], [link], [{"url": link}], f'[{{"key": "{key}"}}]', [{"key": "0" * 32}]):
        with pytest.raises(VariableError, match="'Scans': unknown upload key"):
            await shelf.files.claim(DECLARED, {"Scans": value}, BOB)


async def test_a_file_that_the_family_has_may_be_named_again_by_anyone(shelf):
    given = await shelf.claim(await shelf.upload())
    secrets = create(DECLARED, given, vault=shelf.vault).context.secrets
    assert await shelf.files.claim(DECLARED, given, BOB, secrets) == given


async def test_one_byte_past_the_limit_is_refused_and_leaves_nothing(shelf, tmp_path):
    with pytest.raises(TooLarge, match=r"10 bytes \(limits.upload_bytes\)"):
        async with aclosing(pieces(b"1234567890", b"1")) as chunks:
            await shelf.files.upload("a", chunks, ANN)
    assert blob_files(tmp_path) == []


@pytest.mark.parametrize("name", ["", "a" * 1025, "\ud800"])
async def test_a_name_must_be_usable_text(shelf, name):
    with pytest.raises(InvalidInput):
        await shelf.upload(name)


async def test_an_upload_that_nothing_refers_to_expires_after_an_hour(shelf, tmp_path):
    key = await shelf.upload()
    shelf.clock.now_ms += HOUR_MS
    await shelf.claim(key)
    shelf.clock.now_ms += 1
    with pytest.raises(VariableError, match="expires after an hour"):
        await shelf.claim(key)
    shelf.clock.now_ms += COMMIT_GRACE_MS + 1
    assert await shelf.files.sweep() == 1
    assert blob_files(tmp_path) == []
    with pytest.raises(NotFound):
        await shelf.files.read(key)


async def test_a_kept_upload_lives_as_long_as_its_last_instance(shelf):
    key = await shelf.upload()
    await shelf.keep(key, "early", 5)
    await shelf.keep(key, "late", 50)
    shelf.clock.now_ms += 72 * HOUR_MS
    await shelf.store.prune(10, 10)
    assert await shelf.files.sweep(everything=True) == 0
    assert await shelf.files.read(key) == b"1234567890"
    await shelf.store.prune(100, 10)
    assert await shelf.files.sweep(everything=True) == 1


@pytest.mark.parametrize("claimed_after_ms", [HOUR_MS, 72 * HOUR_MS])
async def test_no_sweep_comes_between_a_claim_and_its_commit(shelf, claimed_after_ms):
    key = await shelf.upload()
    await shelf.keep(key, "older")
    shelf.clock.now_ms += claimed_after_ms
    await shelf.claim(key)
    await shelf.store.prune(10, 10)
    shelf.clock.now_ms += COMMIT_GRACE_MS
    assert await shelf.files.sweep(everything=True) == 0
    assert await shelf.files.read(key) == b"1234567890"


async def test_a_sweep_removes_what_a_crash_left_half_written(tmp_path):
    async def crashing():
        yield b"half"
        [unfinished] = blob_files(tmp_path)
        unfinished.with_suffix(".left").write_bytes(b"half")
        raise EOFError

    shelf = Shelf(MemoryStore(), FolderBlobs(tmp_path))
    with pytest.raises(EOFError):
        await shelf.files.upload("a", crashing(), ANN)
    assert len(blob_files(tmp_path)) == 1
    shelf.clock.now_ms += PAST_EVERY_HOLD_MS
    await shelf.files.sweep()
    assert blob_files(tmp_path) == []


async def test_a_repeated_upload_gets_the_first_reply_for_as_long_as_the_file_lives(shelf):
    key = await shelf.upload(idempotency_key="once")
    assert await shelf.upload(idempotency_key="once") == key
    assert await shelf.upload(caller=BOB, idempotency_key="once") != key
    shelf.clock.now_ms += PAST_EVERY_HOLD_MS
    assert await shelf.files.sweep() == 2
    assert await shelf.files.read(await shelf.upload(idempotency_key="once")) == b"1234567890"


async def test_a_disk_that_fails_is_reported_as_unavailable(tmp_path):
    (tmp_path / "files").write_text("in the way")
    with pytest.raises(Unavailable, match="files cannot be used"):
        await Shelf(MemoryStore(), FolderBlobs(tmp_path)).upload()
