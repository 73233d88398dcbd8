"""Shards move between nodes, and only their holder can write."""

from collections import Counter

import psycopg
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import trioflow
from tests.cluster.nodes import all_events, eventually, result_of
from trioflow.runtime.cluster.sharing import fair_plan
from trioflow.store.interface import StoreError
from trioflow.store.keys import KEY_VARIABLE, SecretKeyError, new_key_text
from trioflow.store.postgres.store import shard_of


@given(st.data(), st.lists(st.text("abcdef", min_size=1), min_size=1, max_size=70, unique=True))
def test_a_plan_is_fair_stable_and_moves_no_more_than_it_must(data, nodes):
    holders = data.draw(st.lists(st.sampled_from([None, *nodes]), min_size=64, max_size=64))
    plan = fair_plan(nodes, holders)
    before, after = Counter(holders), Counter(plan)
    assert max(after.values()) - min(after[node] for node in nodes) <= 1
    assert fair_plan(nodes[::-1], holders) == fair_plan(nodes, plan) == plan
    kept = sum(holder == node for holder, node in zip(holders, plan, strict=True))
    assert kept == sum(min(before[node], after[node]) for node in nodes)


async def test_nodes_that_start_at_once_make_one_schema_and_share_the_shards(cluster):
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(cluster.add)
    await cluster.balanced()
    assert cluster.sql("SELECT count(*) FROM shards GROUP BY node") == [(16,)] * 4


async def test_a_node_that_stops_hands_over_its_work_timers_and_streams_at_once(cluster):
    leaving, staying = await cluster.of(2, lease_seconds=600)
    ids = [(await leaving.start(name)).id for name in ("gated", "nap", "pay")]
    await eventually(lambda: cluster.at_gate[0] == 2)
    async with trio.open_nursery() as nursery:
        for root in ids[:2]:
            nursery.start_soon(all_events, staying.instance(root))
        await cluster.stop(leaving)
        await eventually(lambda: cluster.at_gate[1] == 1)
        cluster.gate.set()
    assert list(cluster.calls.values()) == [1, 1]
    assert (await staying.instance(ids[2]).state()).paused_reason == "HUMAN_ESCALATION"


async def test_a_new_node_gets_idle_shards_at_once_and_busy_ones_when_their_work_is_done(cluster):
    old = await cluster.add("old", lease_seconds=2)
    running = [await old.start("gated") for _ in range(30)]
    await eventually(lambda: cluster.at_gate["old"] == 30)
    new = await cluster.add("new", lease_seconds=2)
    idle = set(range(32, 64)) - {shard_of(each.id) for each in running}
    await eventually(lambda: set(new.host.leases.shards) == idle)
    assert cluster.at_gate == {"old": 30}
    assert {shard_of(old.host.new_id()) for _ in range(200)} <= set(range(32))
    cluster.gate.set()
    await cluster.balanced()
    for each in running:
        assert (await new.instance(each.id).state()).status == "completed"
    assert cluster.at_gate == {"old": 0}


async def test_endless_work_is_moved_in_the_end_unless_it_cannot_be_repeated(cluster, monkeypatch):
    monkeypatch.setattr("trioflow.runtime.cluster.leases._LEASES_OF_PATIENCE", 0.1)
    old = await cluster.add("old", lease_seconds=2)
    for name, shard in ("gated", 62), ("pay", 63):
        with monkeypatch.context() as patch:
            patch.setattr(type(old.host), "new_id", lambda _, shard=shard: root_in(shard))
            await old.start(name)
    new = await cluster.add("new", lease_seconds=2)
    await eventually(lambda: cluster.at_gate == {"old": 1, "new": 1})
    assert (new.host.owns(root_in(62)), old.host.owns(root_in(63))) == (True, True)


def root_in(shard):
    return next(root for root in map("{:x}".format, range(10_000)) if shard_of(root) == shard)


async def test_a_node_with_no_shard_passes_its_starts_on(cluster, monkeypatch):
    old = await cluster.add()
    monkeypatch.setattr(old.host, "busy_shards", lambda unrepeatable: set(range(64)))
    new = await cluster.add()
    started = await new.start("ask", {"pin": "hunter22", "amount": 2.5})
    assert old.host.owns(started.id)
    assert (await started.state()).variables["amount"] == 2.5
    with pytest.raises(trioflow.InvalidInput, match="amount"):
        await new.start("ask", {"amount": float("inf")})


async def test_a_commit_under_an_old_epoch_is_refused_and_that_work_is_cancelled(cluster):
    node = await cluster.add(lease_seconds=600)
    started = await node.start("gated")
    await eventually(lambda: cluster.at_gate[None])
    before = await started.state()
    # With triggers off no hint goes out, so the node still believes that it holds the shard.
    cluster.sql("""
        SET session_replication_role = replica;
        INSERT INTO nodes VALUES ('other', '{}', '1 hour', now());
        UPDATE shards SET node = 'other', epoch = epoch + 1""")
    with pytest.raises(trioflow.Unavailable):
        await started.operate("TERMINATE")
    await eventually(lambda: not cluster.at_gate[None])
    assert await started.state() == before


async def test_a_node_that_cannot_renew_stops_its_work_and_takes_it_up_again_later(cluster):
    node = await cluster.add(lease_seconds=1)
    started = await node.start("gated")
    await eventually(lambda: cluster.at_gate[None])
    with psycopg.connect(cluster.url) as blocker:
        blocker.execute("LOCK trioflow.nodes")
        await eventually(lambda: not cluster.at_gate[None])
    cluster.gate.set()
    await result_of(started)
    assert list(cluster.calls.values()) == [1, 1]


async def test_a_commit_that_lands_after_it_was_given_up_is_found(cluster, monkeypatch):
    node = await cluster.add(lease_seconds=1)
    commit, late = node.store.commit, []

    async def time_out(writes):
        late.extend(writes)
        raise StoreError("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(node.store, "commit", time_out)
        for name in ("gated", "nap"):
            with pytest.raises(trioflow.Unavailable):
                await node.start(name)
    await eventually(lambda: not node.host.actors)
    assert not await commit(late)
    cluster.gate.set()
    for write in late:
        assert (await all_events(node.instance(write.root)))[-1].event_type == "flow_completed"


async def test_of_two_nodes_with_different_keys_only_one_joins(cluster, monkeypatch):
    keys, refusals = iter([[b"a" * 32], [b"b" * 32]]), []

    async def find_keys(*_):
        return next(keys)

    async def join():
        try:
            await cluster.add()
        except SecretKeyError as error:
            refusals.append(str(error))

    monkeypatch.setattr("trioflow.runtime.cluster.find_keys", find_keys)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(join)
        nursery.start_soon(join)
    assert ["cannot join" in each for each in refusals] == [True]
    assert len(cluster.sql("SELECT 1 FROM records WHERE kind = 'secret-key'")) == 1


async def test_a_key_is_rotated_in_two_rounds_with_no_stop(cluster, secret_key, monkeypatch):
    async def add_with(*keys):
        monkeypatch.setenv(KEY_VARIABLE, ",".join(keys))
        return await cluster.add()

    old, new = secret_key, new_key_text()
    first = await add_with(old)
    started = await first.start("ask", {"pin": "hunter22"})
    for refused in ([new], [new, old]):
        with pytest.raises(SecretKeyError, match=KEY_VARIABLE):
            await add_with(*refused)
    await add_with(old, new)
    await cluster.stop(first)
    last = await add_with(new, old)
    assert (await last.instance(started.id).operate("TERMINATE")).status == "terminated"
    monkeypatch.delenv(KEY_VARIABLE)
    with pytest.raises(SecretKeyError, match="is missing"):
        await cluster.add()
