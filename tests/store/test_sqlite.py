import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from tests.store.writes import entry, first
from trioflow.errors import Conflict, InvalidInput, NotFound
from trioflow.store.interface import Write
from trioflow.store.sqlite.data_folder import CHECKPOINT_BYTES, DATABASE_NAME, back_up
from trioflow.store.sqlite.store import open_sqlite

PRELUDE = """
import resource, sys, pytest, trio
from pathlib import Path
from tests.store.writes import entry, first
from trioflow.errors import InvalidInput
from trioflow.store.sqlite.data_folder import back_up
from trioflow.store.interface import StoreError, Write
from trioflow.store.sqlite.store import open_sqlite
"""

ENDLESS_WRITER = """
async def main():
    async with open_sqlite(Path(sys.argv[1])) as store:
        await store.commit([first("a"), first("b")])
        for number in range(2, 100_000):
            await store.commit([entry("a", number), entry("b", number)])
            print(number, flush=True)
trio.run(main)
"""

# A limit on the size of files refuses writes as a full disk does, and can be lifted again.
SHORT_OF_SPACE = """
async def main():
    async with open_sqlite(Path(sys.argv[1])) as store:
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, most))
        writes = [first("a"), Write("b", 1, 1, bytes(2**21), b"")]
        try:
            await store.commit(writes)
        except StoreError as error:
            print(error)
        assert await store.load("a") is None
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        assert not await store.commit(writes)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, most))
        with pytest.raises(InvalidInput, match="disk"):
            back_up(Path(sys.argv[1]), Path(sys.argv[1] + "-backup"))
        assert not Path(sys.argv[1] + "-backup").exists()
trio.run(main)
"""


def python(request, script, folder):
    command = [sys.executable, "-c", PRELUDE + script, folder]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=request.config.rootpath)


async def refusal(folder, kind):
    with pytest.raises(kind) as caught:
        async with open_sqlite(folder):
            pass
    return str(caught.value)


def run_sql(folder, statement):
    with closing(sqlite3.connect(folder / DATABASE_NAME, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def test_a_running_store_is_locked_can_be_backed_up_and_survives_a_kill(request, tmp_path):
    folder = tmp_path / "数据 #1?"
    with python(request, ENDLESS_WRITER, folder) as writer:
        try:
            before_backup = int(writer.stdout.readline())
            assert "Another trioflow engine" in await refusal(folder, Conflict)
            (folder / "secret.key").write_text("key")
            back_up(folder, tmp_path / "backup")
        finally:
            writer.send_signal(signal.SIGKILL)
        before_kill = max(map(int, writer.stdout.read().split()), default=before_backup)
    for place, acknowledged in (folder, before_kill), (tmp_path / "backup", before_backup):
        async with open_sqlite(place) as store:
            a, b = await store.load("a"), await store.load("b")
        assert a == b
        assert len(a.facts) == a.number >= acknowledged
        assert (place / "secret.key").read_text() == "key"


async def test_a_second_engine_is_refused_but_a_tool_is_not(tmp_path):
    async with open_sqlite(tmp_path) as store:
        assert str(tmp_path) in await refusal(tmp_path, Conflict)
        async with open_sqlite(tmp_path, exclusive=False) as beside:
            await beside.put_record("token", "new", b"value")
        assert await store.record("token", "new") == b"value"


async def test_a_backup_overwrites_nothing(tmp_path):
    with pytest.raises(NotFound, match="no trioflow store"):
        back_up(tmp_path / "data", tmp_path / "backup")
    async with open_sqlite(tmp_path / "data"):
        with pytest.raises(Conflict, match="already exists"):
            back_up(tmp_path / "data", tmp_path)
        with pytest.raises(InvalidInput, match="inside the data folder"):
            back_up(tmp_path / "data", tmp_path / "data" / "backup")


async def test_only_the_owner_can_read_the_data(tmp_path):
    async with open_sqlite(tmp_path / "data") as store:
        await store.commit([first("a")])
        back_up(tmp_path / "data", tmp_path / "backup")
        assert {path.name: path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == dict.fromkeys(
            ["data", "backup", "engine.lock", DATABASE_NAME, f"{DATABASE_NAME}-wal", f"{DATABASE_NAME}-shm"],
            0,
        )


async def test_a_newer_format_is_refused(tmp_path):
    async with open_sqlite(tmp_path):
        pass
    run_sql(tmp_path, "PRAGMA user_version = 99")
    assert "newer trioflow (format 99" in await refusal(tmp_path, Conflict)


async def test_foreign_files_are_refused_and_left_alone(tmp_path):
    path = tmp_path / DATABASE_NAME
    run_sql(tmp_path, "CREATE TABLE orders (id)")
    for content, cause in (path.read_bytes(), "another program's"), (b"notes\n" * 99, "not a database"):
        path.write_bytes(content)
        assert cause in await refusal(tmp_path, InvalidInput)
        assert path.read_bytes() == content


async def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "file is in the way" in await refusal(tmp_path / "file", InvalidInput)
    assert "Not a directory" in await refusal(tmp_path / "file" / "data", InvalidInput)
    if os.geteuid() != 0:
        (tmp_path / "locked").mkdir(mode=0o500)
        assert "Permission denied" in await refusal(tmp_path / "locked", InvalidInput)


def test_a_commit_or_a_backup_that_does_not_fit_on_the_disk_leaves_nothing(request, tmp_path):
    with python(request, SHORT_OF_SPACE, tmp_path) as writer:
        assert f"{tmp_path / DATABASE_NAME} failed: disk" in writer.stdout.read()
    assert writer.returncode == 0


async def test_reads_do_not_wait_for_a_commit(tmp_path):
    async with open_sqlite(tmp_path) as store, trio.open_nursery() as nursery:
        await store.commit([first("a")])
        with closing(sqlite3.connect(tmp_path / DATABASE_NAME, isolation_level=None)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            nursery.start_soon(store.commit, [entry("a", 2)])
            await trio.testing.wait_all_tasks_blocked()
            assert (await store.load("a")).number == (await store.family("a"))[1] == 1


async def test_reads_do_not_wait_for_a_checkpoint_that_cannot_get_its_lock(tmp_path):
    async with open_sqlite(tmp_path) as store, trio.open_nursery() as nursery:
        await store.commit([first("a")])
        await store.put_record("test", "large", bytes(CHECKPOINT_BYTES))
        with closing(sqlite3.connect(tmp_path / DATABASE_NAME, isolation_level=None)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            nursery.start_soon(store.commit, [entry("a", 2)])
            await trio.testing.wait_all_tasks_blocked()
            assert (await store.load("a")).number == 1


async def test_entries_of_a_usual_size_waste_little_space(tmp_path):
    def size_bytes():
        return sum(path.stat().st_size for path in tmp_path.iterdir())

    async with open_sqlite(tmp_path):
        pass
    empty_bytes = size_bytes()
    async with open_sqlite(tmp_path) as store:
        await store.commit([Write(f"{index:026}", 1, 1, bytes(300), bytes(1900)) for index in range(1000)])
    assert size_bytes() - empty_bytes < 2_828_000


async def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 36, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.36.0")
    with pytest.raises(InvalidInput, match=r"needs SQLite 3\.37 or later, and this Python has 3\.36\.0"):
        async with open_sqlite(tmp_path):
            pass


async def test_the_log_stays_small_and_is_checkpointed_only_while_nobody_can_commit(tmp_path, monkeypatch):
    """A commit during another connection's checkpoint is what SQLite's WAL-reset bug needs."""
    path, real_connect, others_could_commit, connections = tmp_path / DATABASE_NAME, sqlite3.connect, [], []

    def try_to_commit_beside(statement):
        if "wal_checkpoint(" in statement:
            with closing(real_connect(path, timeout=0)) as other:
                try:
                    others_could_commit.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    others_could_commit.append(False)

    def watched(*arguments, **options):
        connections.append(connection := real_connect(*arguments, **options))
        connection.set_trace_callback(try_to_commit_beside)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    async with open_sqlite(tmp_path) as engines, open_sqlite(tmp_path, exclusive=False) as tools:
        assert connections[-1].execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        for writers in ([engines], [tools], [engines, tools]):
            others_could_commit.clear()
            for number in range(24):
                await writers[number % len(writers)].put_record("test", str(number), os.urandom(500_000))
                assert os.path.getsize(f"{path}-wal") < 5_000_000
            assert others_could_commit in ([False] * 2, [False] * 3)
