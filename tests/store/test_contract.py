"""What every store must do."""

import itertools
import random
import time

import pytest
import trio

from tests.store.writes import entry, first, opening, row
from trioflow.store.interface import IndexChanges, StoredFamily, TaskRow, Write
from trioflow.store.memory import MemoryStore
from trioflow.store.postgres.store import open_postgres
from trioflow.store.sqlite.store import open_sqlite

EVERY_BYTE = bytes(range(256))
ODD_NAMES = [
    "法务",
    "a\0b",
    "a",
    "'; DROP TABLE links; --",
    "%(x)s :root ?",
    "",
    random.Random(1).randbytes(9000).hex(),
]


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    elif request.param == "sqlite":
        async with open_sqlite(tmp_path / "data") as opened:
            yield opened
    else:
        async with open_postgres(request.getfixturevalue("database_url")) as opened:
            yield opened


async def roots(store, **filters):
    return [found.root for found in await store.families(**{"limit": 100, **filters})]


async def task_ids(store, **filters):
    return [task.confirm_id for task in await store.tasks(**{"limit": 100, **filters})]


@pytest.mark.parametrize("root", ["missing", "a\0b", "法" * 5000])
async def test_an_unknown_family_has_nothing(store, root):
    await store.commit([first("a")])
    assert await store.load(root) is None
    assert await store.family(root) is None
    assert await store.read_events(root, 0, 100) == []
    assert await store.record("kind", root) is None
    assert await roots(store, status=root) == []


async def test_a_log_comes_back_byte_for_byte(store):
    assert not await store.commit([])
    assert not await store.commit([Write("a", 1, 0, b"", b"", row("a"))])
    assert not await store.commit([Write("a", 2, 3, EVERY_BYTE, EVERY_BYTE * 4000)])
    assert await store.load("a") == StoredFamily(None, [b"", EVERY_BYTE], 2, 3)
    assert await store.read_events("a", 0, 10) == [(3, EVERY_BYTE * 4000)]
    assert await store.family("a") == (row("a"), 3)


async def test_a_snapshot_replaces_the_entries_up_to_it(store):
    await store.commit([first("a")])
    await store.commit([entry("a", 2, snapshot=b"old")])
    await store.commit([entry("a", 3, snapshot=EVERY_BYTE)])
    assert await store.load("a") == StoredFamily(EVERY_BYTE, [], 3, 3)
    await store.commit([entry("a", 4)])
    assert await store.load("a") == StoredFamily(EVERY_BYTE, [b"facts 4"], 4, 4)
    whole = [b"facts 1", b"facts 2", b"facts 3", b"facts 4"]
    assert await store.load("a", whole_log=True) == StoredFamily(None, whole, 4, 4)


async def test_events_are_paged_by_whole_entries(store):
    for number, (last_seq, events) in enumerate(
        [(2, b"1\n2\n"), (2, b""), (3, b"3\n"), (5, b"4\n5\n"), (5, b"")], 1
    ):
        await store.commit([Write("a", number, last_seq, b"", events, row("a"))])
    assert await store.read_events("a", 1, 100) == [(2, b"1\n2\n"), (3, b"3\n"), (5, b"4\n5\n")]
    assert await store.read_events("a", 0, 3) == [(2, b"1\n2\n")]
    assert await store.read_events("a", 0, 4) == [(2, b"1\n2\n"), (3, b"3\n")]
    assert await store.read_events("a", 2, 0) == [(3, b"3\n")]
    assert await store.read_events("a", 5, 100) == []
    assert await store.read_events("a", 10**30, 100) == []


async def test_a_taken_number_leaves_out_that_write_alone_and_whole(store):
    await store.commit([first("a")])
    changes = opening("a", "task", "legal")
    changes.receipts = [("key", b"reply")]
    late = Write("a", 1, 9, b"late", b"late\n", row("a", status="failed"), changes, b"late")
    assert list(await store.commit([first("b"), late, first("c")])) == ["a"]
    assert await store.load("a") == StoredFamily(None, [b"facts 1"], 1, 1)
    assert await roots(store, status="running") == ["c", "b", "a"]
    assert await task_ids(store) == []
    assert await store.receipt("key") is None


async def test_a_receipt_key_is_taken_once_over_the_whole_store(store):
    def claiming(root):
        return first(root, IndexChanges(receipts=[("key", root.encode())]))

    assert list(await store.commit([claiming("a"), claiming("b")])) == ["b"]
    assert list(await store.commit([claiming("c"), first("d")])) == ["c"]
    assert await store.receipt("key") == b"a"
    assert await roots(store) == ["d", "a"]


async def test_of_racing_commits_exactly_one_wins(store):
    winners = []

    async def race(name):
        if not await store.commit([Write("a", 1, 1, name, b"x\n", row("a"))]):
            winners.append(name)

    async with trio.open_nursery() as nursery:
        for index in range(8):
            nursery.start_soon(race, b"%d" % index)
    assert (await store.load("a")).facts == winners


async def test_a_large_group_commits(store):
    names = [f"{index:05}" for index in range(5000)]
    assert not await store.commit([first(name, executing=True) for name in names])
    assert await store.executing() == names


async def test_a_crowd_of_readers_is_served_together_and_those_who_leave_harm_no_other(store):
    names, found, passes = [f"{index:04}" for index in range(600)], {}, 0
    await store.commit([Write(name, 1, 1, name.encode(), b"", row(name)) for name in names])
    await store.load("warm-up")

    async def read(name):
        with trio.move_on_after(0.001 if name.endswith("0") else 60):
            found[name] = (await store.load(name)).facts

    async with trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(read, name)
        while nursery.child_tasks:
            passes += 1
            time.sleep(0.02)  # A busy engine, which gives each task a turn only now and then.
            await trio.lowlevel.checkpoint()
    assert all(found[name] == [name.encode()] for name in names if not name.endswith("0"))
    assert passes < len(names) / 5


async def test_families_are_filtered_and_paged_newest_first(store):
    await store.commit(
        [first("B", flow_id="x"), first("a", started_by="legal"), first("c", flow_id="x"), first("d")]
    )
    await store.commit([entry("c", 2, row=row("c", flow_id="x", status="paused", paused_reason="HUMAN"))])
    await store.commit([entry("d", 2, indexes=opening("d", "task", "role:finance", "legal"))])
    await store.commit([entry("d", 3, indexes=IndexChanges(closed_tasks=["task"]))])
    of_child = TaskRow("child's", "B", ("legal",), 0, in_child=True)
    await store.commit([entry("B", 2, indexes=IndexChanges(opened_tasks=[of_child]))])
    assert await roots(store) == ["d", "c", "a", "B"]
    assert await roots(store, before="d", limit=2) == ["c", "a"]
    assert await roots(store, flow_id="x") == ["c", "B"]
    assert await roots(store, flow_id="x", status="running") == ["B"]
    assert await roots(store, visible_to=["legal", "role:finance"]) == ["d", "a"]
    assert await roots(store, visible_to=["legal", "starter"], before="d", limit=2) == ["c", "a"]
    assert await roots(store, visible_to=["starter"], status="paused") == ["c"]
    assert await roots(store, visible_to=[]) == []


async def test_every_mix_of_filters_finds_what_a_plain_search_does(store):
    pick = random.Random(1).choices
    rows = [
        row(f"{index:03}", flow_id=flow, status=status, started_by=user)
        for index, (flow, status, user) in enumerate(pick("xxxxxyyz", k=3) for _ in range(300))
    ]
    await store.commit([Write(each.root, 1, 0, b"", b"", each) for each in rows])
    for flow, status, users in itertools.product([None, *"xz"], [None, *"xz"], [None, "x", "yz"]):
        expected = [
            each
            for each in reversed(rows[:250])
            if flow in (None, each.flow_id) and status in (None, each.status)
            if users is None or each.started_by in users
        ]
        filters = {"flow_id": flow, "status": status, "visible_to": users and list(users)}
        assert await store.families(**filters, before="250", limit=7) == expected[:7]


async def test_recovery_sees_only_the_latest_row(store):
    await store.commit(
        [first("b", executing=True, wake_at_ms=5), first("a", executing=True, wake_at_ms=2**50)]
    )
    await store.commit([first("c", wake_at_ms=5), first("d")])
    assert await store.executing() == ["a", "b"]
    assert await store.alarms(2) == [(5, "b"), (5, "c")]
    await store.commit([entry("b", 2, row=row("b"))])
    assert await store.executing() == ["a"]
    assert await store.alarms(9) == [(5, "c"), (2**50, "a")]


async def test_open_tasks_are_listed_oldest_first(store):
    await store.commit([first("a", opening("a", "late", "legal", "role:finance", "legal", at=9))])
    await store.commit(
        [first("b", opening("b", "tie-b", "legal", at=5)), first("c", opening("c", "tie-C", at=5))]
    )
    fleeting = opening("a", "fleeting", "legal")
    fleeting.closed_tasks = ["fleeting", "never opened"]
    await store.commit([entry("a", 2, indexes=fleeting)])
    assert await task_ids(store) == ["tie-C", "tie-b", "late"]
    assert await task_ids(store, after=(5, "tie-C"), limit=1) == ["tie-b"]
    assert await task_ids(store, after=(10**30, "")) == []
    assert await task_ids(store, assigned_to=["role:finance", "legal"]) == ["tie-b", "late"]
    assert await task_ids(store, assigned_to=[]) == []
    await store.commit([entry("a", 3, indexes=IndexChanges(closed_tasks=["late"]))])
    assert await store.tasks(assigned_to=["legal"], limit=9) == [TaskRow("tie-b", "b", ("legal",), 5)]


async def test_subscriptions_are_replaced_only_when_given(store):
    await store.commit([first(root, IndexChanges(subscriptions=["paid", "sent", "paid"])) for root in "ba"])
    await store.commit([entry("a", 2, indexes=IndexChanges())])
    assert await store.subscribers("paid") == ["a", "b"]
    await store.commit([entry("a", 3, indexes=IndexChanges(subscriptions=["sent"]))])
    await store.commit([entry("b", 2, indexes=IndexChanges(subscriptions=[]))])
    assert await store.subscribers("paid") == []
    assert await store.subscribers("sent") == ["a"]
    await store.commit([entry("a", 4, indexes=IndexChanges(more_subscriptions=["paid", "sent", "paid"]))])
    assert await store.subscribers("paid") == await store.subscribers("sent") == ["a"]
    await store.commit([entry("a", 5, indexes=IndexChanges(subscriptions=[]))])
    assert await store.subscribers("paid") == await store.subscribers("sent") == []


async def test_any_text_serves_as_a_name(store):
    for index, name in enumerate(ODD_NAMES):
        changes = opening(str(index), f"任务-{index}", name)
        changes.subscriptions, changes.uploads, changes.receipts = [name], [name], [(name, b"%d" % index)]
        assert not await store.commit([first(str(index), changes, started_by=name, flow_id=name)])
    for index, name in enumerate(ODD_NAMES):
        expected = [row(str(index), started_by=name, flow_id=name)]
        assert await store.families(visible_to=[name], flow_id=name, limit=9) == expected
        assert await task_ids(store, assigned_to=[name]) == [f"任务-{index}"]
        assert await store.subscribers(name) == [str(index)]
        assert await store.receipt(name) == b"%d" % index
    assert await store.kept_uploads([*ODD_NAMES, "other"]) == ODD_NAMES


async def test_records(store):
    assert await store.put_record("flow", "报销", b"one") == b"one"
    assert await store.put_record("flow", "报销", b"two", replace=False) == b"one"
    assert await store.put_record("flow", "报销", EVERY_BYTE) == EVERY_BYTE
    assert await store.put_record("flow", "empty", b"", replace=False) == b""
    await store.put_record("token", "报销", b"other")
    assert await store.records("flow") == {"empty": b"", "报销": EVERY_BYTE}
    assert await store.record("flow", "empty") == b""
    await store.delete_record("flow", "报销")
    await store.delete_record("unknown", "报销")
    assert await store.record("flow", "报销") is None
    assert await store.record("token", "报销") == b"other"


async def test_a_record_is_swapped_only_from_the_expected_value(store):
    assert not await store.swap_record("flow", "a", b"", b"none")
    assert await store.swap_record("flow", "a", None, EVERY_BYTE)
    assert not await store.swap_record("flow", "a", None, b"second")
    assert not await store.swap_record("flow", "a", b"other", b"second")
    won = []

    async def race(value):
        if await store.swap_record("flow", "a", EVERY_BYTE, value):
            won.append(value)

    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(race, b"%d" % number)
    assert won == [await store.record("flow", "a")]


async def test_pruning_removes_every_trace_of_the_oldest_ended_families(store):
    changes = opening("a", "task", "legal")
    changes.subscriptions, changes.receipts, changes.uploads = ["paid"], [("key", b"")], ["own", "shared"]
    await store.commit([first("a", changes), first("b", ended_at_ms=20), first("c", ended_at_ms=30)])
    await store.commit([first("d", IndexChanges(uploads=["shared"]))])
    await store.commit([entry("a", 2, row=row("a", ended_at_ms=10), snapshot=b"state")])
    assert await store.prune(30, 1) == ["a"]
    assert await store.prune(30, 9) == ["b"]
    assert await store.prune(30, 9) == []
    assert await roots(store) == ["d", "c"]
    assert await store.load("a") is None
    assert await store.read_events("a", 0, 99) == []
    assert await task_ids(store) == await store.subscribers("paid") == []
    assert await store.receipt("key") is None
    assert await store.kept_uploads(["own", "shared"]) == ["shared"]
    await store.commit([first("a")])
    assert await roots(store, visible_to=["legal"]) == []


async def test_a_write_to_a_pruned_family_is_left_out(store):
    await store.commit([first("a", ended_at_ms=10), first("b")])
    await store.prune(20, 9)
    archived = entry("a", 2, row=row("a", status="archived", ended_at_ms=10))
    assert list(await store.commit([archived, entry("b", 2)])) == ["a"]
    assert await store.load("a") is None
    assert await roots(store) == ["b"]


async def test_a_prune_that_races_with_writes_leaves_no_half_family(store):
    names = [f"{index:02}" for index in range(30)]
    await store.commit([first(name, ended_at_ms=10) for name in names])
    for name in names:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.prune, 20, 1)
            await store.family(name)
            await store.commit([entry(name, 2)])
        assert await store.load(name) is None
