import psycopg
import pytest
import trio

from tests.store.postgres_server import free_port, run_sql
from tests.store.writes import entry, first, opening
from trioflow.errors import Conflict, InvalidInput
from trioflow.store.interface import IndexChanges, StoreError, Write
from trioflow.store.postgres.reads import GroupReads
from trioflow.store.postgres.store import open_postgres, shard_of


async def refusal(url, kind):
    with pytest.raises(kind) as caught:
        async with open_postgres(url):
            pass
    return str(caught.value)


async def test_a_schema_that_this_version_cannot_use_is_refused(database_url):
    async with open_postgres(database_url):
        run_sql(database_url, "UPDATE trioflow.format SET version = 99")
    assert "newer trioflow (format 99" in await refusal(database_url, Conflict)
    run_sql(database_url, "DROP TABLE trioflow.format")
    assert "another program's tables" in await refusal(database_url, InvalidInput)


async def test_a_role_needs_nothing_but_a_schema_of_its_own(database_url):
    url = database_url.replace("//trioflow@", "//modest@")
    run_sql(database_url, "CREATE ROLE modest LOGIN")
    assert "permission denied" in await refusal(url, StoreError)
    run_sql(database_url, "CREATE SCHEMA trioflow AUTHORIZATION modest")
    async with open_postgres(url) as store:
        assert not await store.commit([first("a")])


async def test_a_database_that_is_not_there_is_named_without_the_password():
    port = free_port()
    message = await refusal(f"postgresql://user:hunter22@127.0.0.1:{port}/name", StoreError)
    assert str(port) in message
    assert "hunter22" not in message


async def test_commits_are_flushed_even_where_the_database_would_not(database_url):
    async with open_postgres(f"{database_url}?options=-c%20synchronous_commit%3Doff") as store:
        assert await store.database.run("SHOW synchronous_commit") == [("on",)]


async def test_python_and_the_database_agree_on_shards(database_url):
    roots = [f"{number:x}" for number in range(500)]
    async with open_postgres(database_url) as store:
        found = await store.database.run("SELECT shard_of(unnest(:roots::text[]))", roots=roots)
    assert found == [(shard_of(root),) for root in roots]


async def test_a_stuck_query_can_be_cancelled_and_holds_up_no_other(database_url):
    async with open_postgres(database_url) as store:
        with psycopg.connect(database_url) as blocker:
            blocker.execute("LOCK trioflow.records")
            with trio.move_on_after(0.1) as waiting:
                await store.record("kind", "key")
            assert waiting.cancelled_caught
            assert not await store.commit([first("a")])
        assert await store.record("kind", "key") is None


async def test_a_commit_survives_a_crash_of_the_database_and_the_store_reconnects(postgres, database_url):
    large = bytes(range(256)) * 8_000
    async with open_postgres(database_url) as store:
        await store.commit([first("a")])
        await store.commit([Write("a", 2, 2, large, b"")])
        postgres.crash()
        try:
            with pytest.raises(StoreError):
                await store.commit([entry("a", 3)])
        finally:
            postgres.start()
        assert (await store.load("a")).facts == [b"facts 1", large]


async def test_reads_that_travel_together_fail_alone_and_may_be_large_both_ways(database_url):
    body, outcomes = bytes(500_000), []

    async def read(divisor):
        try:
            rows = await reads.read("SELECT 1 / :divisor, :body::bytea", divisor=divisor, body=body)
            outcomes.append(rows == [(1, body)])
        except StoreError as error:
            outcomes.append("division by zero" in str(error) and "refused")

    async with open_postgres(database_url) as store, trio.open_nursery() as nursery:
        reads = GroupReads(store.database)
        for number in range(60):
            nursery.start_soon(read, number % 2)
    assert (outcomes.count(True), outcomes.count("refused")) == (30, 30)


@pytest.mark.parametrize("analysed_at", [0, 1, 5])
async def test_plans_made_for_small_tables_are_not_kept_as_they_grow(database_url, mock_clock, analysed_at):
    def waiting(root):
        indexes = opening(root, f"task of {root}", "ann")
        indexes.subscriptions = [f"signal for {root}"]
        return first(root, indexes)

    async def rows_read_so_far():
        await store.database.run("SELECT FROM pg_stat_force_next_flush()")
        return run_sql(database_url, "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes")[0][0]

    async def rows_read_by_a_run(root):
        before = await rows_read_so_far()
        ending = IndexChanges(closed_tasks=[f"task of {root}"], subscriptions=[])
        assert not await store.commit([waiting(root)])
        assert not await store.commit([entry(root, 2, indexes=ending)])
        assert await store.family(root)
        return await rows_read_so_far() - before

    async with open_postgres(database_url) as store:
        await store.commit([waiting(f"early {index}") for index in range(analysed_at)])
        run_sql(database_url, "VACUUM ANALYZE")
        await rows_read_by_a_run("among few")
        await store.commit([waiting(f"later {index}") for index in range(2000)])
        mock_clock.jump(5)
        assert 0 < await rows_read_by_a_run("among many") < 50
