"""The migration itself: killed, raced, and beside tools and nodes of format 1."""

import logging
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
import trio

import trioflow
from tests.migrations.conftest import OldStore
from tests.migrations.stored.situations import SITUATIONS, go_on
from tests.store.postgres_server import run_sql
from trioflow.cli import main
from trioflow.migrations import migrate
from trioflow.store.keys import KEY_VARIABLE, SecretKeyError, find_keys, new_key_text
from trioflow.store.postgres.store import open_postgres
from trioflow.store.sqlite.store import open_sqlite

# Batches of four families, and a SIGKILL inside a transaction, just after the given call.
DYING = """
import os, sys, trio, trioflow
from trioflow.migrations import runner

where, name, calls = sys.argv[1], sys.argv[2], [None] * int(sys.argv[3])
runner._FAMILIES_PER_BATCH, real = 4, getattr(runner, name)

def dying(*arguments):
    real(*arguments)
    calls.pop()
    if not calls:
        os.kill(os.getpid(), 9)

async def start():
    async with trioflow.open_engine([], **{"database" if "://" in where else "data": where}):
        pass

setattr(runner, name, dying)
trio.run(start)
"""


def kill_migration(old, after, calls):
    done = subprocess.run([sys.executable, "-c", DYING, old.options[1], after, str(calls)], timeout=60)
    assert done.returncode == -signal.SIGKILL


async def migrated(old):
    async with open_postgres(old.url) if old.url else open_sqlite(old.folder) as store:
        await migrate(store, await find_keys(store, None))


async def run_tool(*arguments):
    assert await trio.to_thread.run_sync(main, list(map(str, arguments))) == 0


async def assert_goes_on(old, name="paid"):
    seen = old.seen[name]
    async with old.engine() as engine:
        assert (await go_on(engine, seen["id"], SITUATIONS[name]))["status"] == "completed"
    assert old.bank.calls[seen["id"]] == seen["then"]["keys"]


async def test_a_killed_migration_goes_on_to_the_same_result(old, tmp_path):
    before = old.rows()
    await run_tool("backup", tmp_path / "old/undisturbed", "--data", old.folder)
    undisturbed = OldStore(old.folder.parent)
    undisturbed.folder = tmp_path / "old/undisturbed"
    await migrated(undisturbed)

    kill_migration(old, "queue_migration", 1)
    assert (old.version(), old.rows()) == (1, before)
    kill_migration(old, "_write", 10)
    assert (old.version(), len(old.queued())) == (2, len(old.seen) - 8)
    with pytest.raises((psycopg.Error, sqlite3.Error), match=r"format[ _]2"):
        write_as_format_1(old, "DELETE FROM families")
    await migrated(old)
    assert old.rows() == undisturbed.rows()
    await assert_goes_on(old)


async def test_two_nodes_that_start_at_once_migrate_each_log_once(old_folder, old_database, caplog):
    await migrated(old_folder)
    caplog.clear()
    with caplog.at_level(logging.INFO, "trioflow"):
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(migrated, old_database)
    assert old_database.rows() == old_folder.rows()
    assert caplog.text.count("Migrating the store") == 1
    counts = [each.args for each in caplog.records if each.msg.startswith("Instances migrated:")]
    assert list(map(sum, zip(*counts, strict=True))) == [len(old_database.seen), 0]


def connect_as_format_1(old):
    if not old.url:
        return sqlite3.connect(old.folder / "store.sqlite3", isolation_level=None)
    connection = psycopg.connect(old.url, autocommit=True, prepare_threshold=0)
    connection.execute("SET search_path = trioflow")
    connection.execute("SET plan_cache_mode = force_generic_plan")
    return connection


def write_as_format_1(old, statement):
    with closing(connect_as_format_1(old)) as connection:
        connection.execute(statement)


TOOL_WRITES = [
    "INSERT INTO records SELECT 'token', 'new', body FROM records WHERE kind = 'secret-key'"
    " ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body",
    "DELETE FROM records WHERE kind = 'token'",
    "DELETE FROM families WHERE root = 'none'",
]
NODE_WRITES = [
    "SELECT commit_batch('[]', '', '[]', '[]', '[]', '[]', '[]', '[]', '[]', '[]')",
    "SELECT delete_families('{none}')",
    "SELECT renew_lease('old', '{key}', 1)",
    "DELETE FROM nodes",
    "UPDATE shards SET epoch = epoch + 1",
    "DELETE FROM mail",
    "DELETE FROM blob_parts",
    "DELETE FROM blobs",
]


async def test_a_process_that_opened_format_1_can_write_nothing_afterwards(old):
    writes = TOOL_WRITES + (NODE_WRITES if old.url else [])
    with closing(connect_as_format_1(old)) as connection:
        for statement in writes:
            connection.execute(statement)
        await migrated(old)
        for statement in writes:
            with pytest.raises((psycopg.Error, sqlite3.Error), match=r"format[ _]2"):
                connection.execute(statement)


async def test_an_unreadable_log_is_named_and_left_and_migrated_once_repaired(old, caplog):
    root = old.seen["long"]["id"]
    entry = f"WHERE root = '{root}' AND number = 1"
    [(snapshot,)] = old.sql(f"SELECT body FROM snapshots WHERE root = '{root}'")
    old.sql(f"CREATE TABLE sound AS SELECT facts FROM entries {entry}")
    old.sql(f"UPDATE entries SET facts = substr(facts, 1, 500) {entry}")
    damaged = old.sql(f"SELECT * FROM entries WHERE root = '{root}'")
    await assert_goes_on(old)
    assert f"The log of instance {root} cannot be migrated" in caplog.text
    assert old.sql(f"SELECT * FROM entries WHERE root = '{root}'") == damaged
    assert old.sql("SELECT name, body FROM records WHERE kind = 'unmigrated'") == [(root, snapshot)]

    old.sql(f"UPDATE entries SET facts = (SELECT facts FROM sound) {entry}")
    async with old.engine() as engine:
        assert (await go_on(engine, root, SITUATIONS["long"]))["status"] == "completed"
    assert old.queued() == set()


async def test_tools_and_an_engine_with_the_wrong_key_leave_the_format_alone(old, monkeypatch):
    await run_tool("token", "create", "dana", *old.options)
    await run_tool("prune", "--older-than", "1s", *old.options)
    with monkeypatch.context() as patch, pytest.raises(SecretKeyError):
        patch.setenv(KEY_VARIABLE, new_key_text())
        async with old.engine():
            pass
    assert old.version() == 1
    await assert_goes_on(old)


@pytest.mark.parametrize("is_half_done", [False, True])
async def test_a_copy_is_migrated_and_its_original_is_not(old_folder, database_url, tmp_path, is_half_done):
    if is_half_done:
        kill_migration(old_folder, "_write", 10)
    before = old_folder.version(), old_folder.rows()
    backup, copy = OldStore(tmp_path / "old"), OldStore(tmp_path / "old", database_url)
    backup.folder = tmp_path / "backup"
    await run_tool("backup", backup.folder, *old_folder.options)
    assert (backup.version(), backup.rows()) == before
    await run_tool("copy-store", *old_folder.options, *copy.options)
    for each in (backup, copy):
        await migrated(each)
    assert copy.rows() == backup.rows()
    await assert_goes_on(copy, "back_in_group")
    assert (old_folder.version(), old_folder.rows()) == before


async def test_a_migrated_database_has_the_tables_and_functions_of_a_new_one(old_database):
    def schema():
        queries = (
            "SELECT table_name, column_name, data_type FROM information_schema.columns"
            " WHERE table_schema = 'trioflow'",
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'trioflow'",
            "SELECT proname, prosrc FROM pg_proc"
            " WHERE pronamespace = 'trioflow'::regnamespace AND strpos(prosrc, 'Upgrade this one') = 0",
        )
        return [sorted(run_sql(old_database.url, query)) for query in queries]

    await migrated(old_database)
    after_migrating = schema()
    run_sql(old_database.url, "DROP SCHEMA trioflow CASCADE")
    async with trioflow.open_engine([], database=old_database.url):
        assert schema() == after_migrating
