"""Work that takes its process down goes to the guard, and the work beside it goes on."""

import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest
import trio

import trioflow
from tests.cluster.nodes import Cluster, eventually
from tests.support import child, flow, reason, started, status, work
from trioflow.core.limits import Limits
from trioflow.testing import open_lab, record_effect


@asynccontextmanager
async def poisoned(innocents, innocent_seconds, poison_seconds, place):
    """The poison is started as the `place`th, and crashes the engine each time that it has run so long."""
    calls = Counter()

    async def poison():
        await trio.sleep(poison_seconds)
        calls["poison"] += 1
        lab.crash_after_effect("boom")
        record_effect("boom")
        await trio.sleep_forever()

    async def innocent():
        await trio.sleep(innocent_seconds)

    flows = [
        flow("start > a > end", {"a": work(skill=name) | {"timeout": "1d"}}, id=name)
        for name in ("poison", "innocent")
    ]
    async with open_lab(
        flows, skills={"poison": poison, "innocent": innocent}, seed=place, settings=QUIET
    ) as lab:
        runs = [await lab.start("innocent") for _ in range(place)]
        culprit = await lab.start("poison")
        runs += [await lab.start("innocent") for _ in range(innocents - place)]
        yield lab, culprit, runs


QUIET = trioflow.Settings(heartbeat_seconds=3600)


@pytest.mark.parametrize("place", [0, 3, 8])
@pytest.mark.parametrize(
    ("innocent_seconds", "poison_seconds"), [(1, 0.1), (3000, 0.1), (50, 40), (3000, 300)]
)
async def test_the_third_crash_escalates_the_culprit_alone(
    autojump_clock, innocent_seconds, poison_seconds, place
):
    async with poisoned(8, innocent_seconds, poison_seconds, place) as (lab, culprit, innocents):
        await trio.sleep(20_000)
        assert (lab.crashes, await reason(culprit, "a")) == (3, "repeatedly_interrupted")
        assert [await status(run) for run in innocents] == ["completed"] * 8


@pytest.mark.parametrize("place", range(4))
async def test_work_that_an_earlier_crash_interrupted_is_not_blamed_for_a_later_culprit(
    autojump_clock, place
):
    async with poisoned(3, 500, 1, place) as (lab, first, innocents):
        await first.operate("TERMINATE")
        await lab.crash()
        culprit = await lab.start("poison")
        await trio.sleep(3_000)
        assert [await status(run) for run in innocents] == ["completed"] * 3
        assert (lab.crashes, await reason(culprit, "a")) == (4, "repeatedly_interrupted")


async def test_many_suspects_share_trials_and_are_narrowed_down(autojump_clock):
    async with poisoned(300, 100, 1, 150) as (lab, culprit, innocents):
        await trio.sleep(1_000)
        assert lab.crashes in (4, 5)
        assert await reason(culprit, "a") == "repeatedly_interrupted"
        assert {await status(run) for run in innocents} == {"completed"}


async def test_resuming_the_culprit_costs_one_crash_and_send_moves_on(autojump_clock):
    async with poisoned(0, 0, 1, 0) as (lab, culprit, _):
        await trio.sleep(60)
        await culprit.answer("a", "RESUME")
        await trio.sleep(60)
        assert (lab.crashes, await reason(culprit, "a")) == (4, "repeatedly_interrupted")
        assert (await culprit.answer("a", "SEND")).status == "completed"


async def test_only_interruptions_in_a_row_count(autojump_clock):
    activity = work(seconds=10, fails=3) | {"retry": {"attempts": 2, "backoff": 1}}
    async with started(flow("start > a > end", {"a": activity})) as (run, calls):
        for _ in range(2):
            await run.lab.crash()
            await run.lab.crash()
            await trio.sleep(12)
        assert (await status(run), len(calls), len(set(calls.keys("a")))) == ("completed", 6, 1)


async def test_three_crashes_count_however_late_the_last_is_and_in_a_child_too(autojump_clock):
    inner = flow("start > a > end", {"a": work(seconds=500)}, id="child")
    async with started(flow("start > sub > end", {"sub": child()}), inner) as (run, calls):
        for seconds in (1, 1, 400):
            await trio.sleep(seconds)
            await run.lab.crash()
        assert (await reason(run, "a"), len(calls)) == ("repeatedly_interrupted", 3)


async def test_a_suspect_does_not_begin_during_a_pause(autojump_clock):
    async with started(flow("start > a, b > end", {"a": work(seconds=9), "b": work(seconds=9)})) as (
        run,
        calls,
    ):
        await run.lab.crash()
        await run.lab.crash()
        await run.operate("PAUSE")
        await trio.sleep(60)
        assert len(calls) == 5
        await run.operate("RESUME")
        await run.result()
        assert len(calls) == 6


@pytest.mark.parametrize("by_cancelling", [False, True])
async def test_a_clean_shutdown_does_not_count(storage, by_cancelling):
    attempts, main = [], flow("start > a > end")

    async def work(ctx):
        attempts.append(ctx.attempt)
        if len(attempts) < 5:
            await trio.sleep_forever()

    for life in range(1, 6):
        with trio.CancelScope() as scope:
            async with trioflow.open_engine(main, skills={"work": work}, **storage.options) as engine:
                instance = await engine.start("main", idempotency_key="once")
                await eventually(lambda life=life: len(attempts) == life)
                if life == 5:
                    await instance.result()
                elif by_cancelling:
                    scope.cancel()
                    await trio.sleep_forever()
    assert attempts == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
async def test_a_move_to_another_node_does_not_count(nursery, storage):
    cluster = Cluster(nursery, storage.url)
    first = await cluster.add("first", lease_seconds=1)
    roots = [(await first.start("gated")).id for _ in range(24)]
    await eventually(lambda: cluster.at_gate["first"] == 24)
    second = await cluster.add("second", lease_seconds=1)
    await cluster.balanced()
    await eventually(lambda: cluster.at_gate["second"] and sum(cluster.at_gate.values()) == 24)
    jobs = [job for root in roots for job in (await second.host.loader.load(root))[0].family.jobs.values()]
    assert {job.interruptions for job in jobs if job.attempt == 2} == {None}


async def test_work_that_waited_for_a_thread_at_a_shutdown_is_not_in_doubt(storage):
    release, calls = threading.Event(), []

    def pay(ctx):
        calls.append(ctx.process_inst_id)
        release.wait()

    main = flow("start > a > end", {"a": work(skill="pay", idempotent=False)})
    options = {"skills": {"pay": pay}, "settings": trioflow.Settings(limits=Limits(skill_threads=1))}
    async with trioflow.open_engine(main, **options, **storage.options) as engine:
        begun = (await engine.start("main")).id
        await eventually(lambda: calls)
        waiting = (await engine.start("main")).id
    release.set()
    async with trioflow.open_engine(main, **options, **storage.options) as engine:
        with trio.fail_after(20):
            await engine.instance(waiting).result()
            async for event in engine.instance(begun).events():
                if event.event_type == "guard_escalation":
                    break
        assert (event.reason_code, calls) == ("outcome_unknown", [begun, waiting])


async def test_a_skill_that_leaves_a_nursery_open_troubles_only_its_own_instance(autojump_clock):
    async def odd():
        await trio.open_nursery().__aenter__()

    other = flow("start > a > end", {"a": work(skill="odd")}, id="other")
    async with started(flow("start > a > end", {"a": work(seconds=60)}), other, skills={"odd": odd}) as (
        run,
        calls,
    ):
        careless = await run.lab.start("other")
        await run.result()
        assert len(calls) == 1
        assert await status(careless) in ("completed", "HUMAN_ESCALATION")
