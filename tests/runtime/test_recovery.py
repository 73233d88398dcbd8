import threading

import pytest
import trio

import trioflow
from tests.core.conftest import no_engine_faults
from tests.support import (
    Calls,
    assert_well_formed,
    child,
    event,
    flow,
    gives,
    group,
    human,
    reason,
    sets,
    started,
    status,
    work,
)
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.runtime.opening import Project
from trioflow.store.interface import StoreError
from trioflow.store.memory import MemoryStore
from trioflow.testing import open_lab

__all__ = ["no_engine_faults"]


class FaultyStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.failing_reads = 0
        self.commit_faults = []
        self._commits_left = 0
        self._frozen = trio.Event()

    async def freeze_after(self, commits, restart):
        """The last of those commits is durable, but the engine never hears so."""
        self._commits_left, self._frozen = commits, trio.Event()
        await restart()
        await self._frozen.wait()

    async def commit(self, writes):
        fault = self.commit_faults.pop(0) if self.commit_faults else None
        left_out = await super().commit(writes) if fault != "lost" else ()
        if fault:
            raise StoreError(f"the commit was {fault}")
        self._commits_left -= 1
        if self._commits_left == 0:
            self._frozen.set()
            await trio.sleep_forever()
        return left_out

    async def load(self, root, **options):
        self._maybe_fail()
        return await super().load(root, **options)

    async def executing(self):
        self._maybe_fail()
        return await super().executing()

    def _maybe_fail(self):
        self.failing_reads -= 1
        if self.failing_reads >= 0 and self.failing_reads % 3:
            raise StoreError("the store is down")


async def test_a_finished_activity_does_not_run_again(autojump_clock):
    async with started(flow("start > notify > h > end", {"h": human()})) as (run, calls):
        await run.lab.crash()
        await run.answer("h")
        assert (await status(run), calls.names) == ("completed", ["notify"])


@pytest.mark.parametrize("idempotent", [True, False])
async def test_interrupted_work_runs_again_under_its_key_or_asks(autojump_clock, idempotent):
    async with started(flow("start > a > end", {"a": work(seconds=5, idempotent=idempotent)})) as (
        run,
        calls,
    ):
        await run.lab.crash()
        if not idempotent:
            assert (await reason(run, "a"), len(calls)) == ("outcome_unknown", 1)
            await run.answer("a", "RESUME")
        await run.result()
        assert ([attempt for *_, attempt in calls], len(set(calls.keys("a")))) == ([1, 2], 1)


async def test_250_live_runs_all_finish_although_the_store_fails_during_recovery(autojump_clock):
    store = FaultyStore()
    async with started(flow("start > a > b > end", {"a": work(seconds=5)}), store=store) as (run, calls):
        for _ in range(249):
            await run.lab.engine.start("main")
        store.failing_reads, store.commit_faults = 300, ["lost", "unconfirmed", None, "lost"]
        await run.lab.crash()
        await trio.sleep(120)
        assert len((await run.lab.engine.instances(status="completed", limit=300)).items) == 250
        assert len(set(calls.keys("b"))) == len(calls.keys("b")) == 250


@pytest.mark.parametrize("fault", ["lost", "unconfirmed"])
async def test_a_failed_commit_loses_no_result_and_doubles_no_event(autojump_clock, fault):
    async def conversation(ctx):
        for word in "abc":
            await trio.sleep(1)
            await ctx.token(word)

    store = FaultyStore()
    activities = {"t": work(skill="talk", idempotent=False), "pay": work(idempotent=False)}
    async with started(
        flow("start > t > pay > end", activities), store=store, skills={"talk": conversation}
    ) as (
        run,
        calls,
    ):
        store.commit_faults = [fault, None] * 5
        live = [each async for each in run.instance().events()]
        assert live == await run.log()
        assert ([each.text for each in await run.log("flow_token")], calls.names) == (
            ["a", "b", "c"],
            ["pay"],
        )


@pytest.mark.parametrize("fault", ["lost", "unconfirmed"])
async def test_a_caller_is_told_when_the_outcome_is_unknown_and_can_safely_repeat(autojump_clock, fault):
    store = FaultyStore()
    async with started(flow("start > a > end"), store=store) as (run, calls):
        store.commit_faults = [fault]
        with pytest.raises(trioflow.Unavailable):
            await run.lab.engine.start("main", idempotency_key="k")
        await (await run.lab.engine.start("main", idempotency_key="k")).result()
        assert len((await run.lab.engine.instances()).items) == len(calls) == 2


async def test_a_run_ends_on_the_version_that_it_started_with(autojump_clock):
    def version(text):
        main = flow(
            "start > h > sub > end", {"h": human(), "sub": child(), "end": gives(text + "{{ outputs.sub }}")}
        )
        return [main, flow("start > end", {"end": gives(text)}, id="child")]

    async with started(*version("old")) as (run, _):
        await run.lab.crash(project=Project(version("new"), {}))
        assert (await run.answer("h")).result == "oldold"
        assert (await (await run.lab.start("main")).answer("h")).result == "newnew"


async def test_restarting_after_every_commit_gives_the_same_state(autojump_clock, monkeypatch):
    # So many crashes in a row would rightly take some work to the guard.
    monkeypatch.setattr("trioflow.core.work.interruptions.CRASHES_BEFORE_TRIAL", 1_000)
    count = sets("n", 1, "add")
    activities = {
        "a": count,
        "flaky": work(fails=1) | {"retry": {"attempts": 3}} | count,
        "wait": event("TIMER", duration=30),
        "sub": child("EACH", items=[1, 2, 3], concurrency=2),
        "g": group("start2 > x, y > end2", {"x": count}),
        "again": count,
        "end": gives("{{ outputs.sub }}"),
    }
    routes = "start > a > flaky, wait, sub, g > again; again < sub if n < 6; again > end else"
    flows = [
        flow(routes, activities, variables={"n": {"default": 0}}),
        flow("start > c > end", {"end": gives(1)}, id="child"),
    ]

    async def outcome(crashing):
        store, calls, restarts = FaultyStore(), Calls(), 0
        async with open_lab(flows, skills={"work": calls.work}, store=store) as lab:
            instance_id = (await lab.engine.start("main")).id
            while crashing and (await store.family(instance_id))[0].ended_at_ms is None:
                # The commit with which a restart takes up work is let through, or none would ever finish.
                await store.freeze_after(commits=2 if await store.executing() else 1, restart=lab.crash)
                restarts += 1
            await lab.crash()
            instance = lab.engine.instance(instance_id)
            assert_well_formed([each async for each in instance.events() if each.seq])
            state = await instance.state()
            assert restarts > 10 or not crashing
            return state.variables, state.outputs, state.result, len({key for _, key, _ in calls})

    assert await outcome(crashing=True) == await outcome(crashing=False)


async def test_a_snapshot_and_its_tail_equal_the_whole_log(autojump_clock):
    activities = {"a": sets("all", "x" * 200, "append") | {"maxBackward": 999}, "h": human()}
    routes = "start > a; a < a if all | length < 300; a > h else; h > end"
    main = flow(routes, activities, variables={"all": {"default": []}}, guards={"maxGlobalBackward": 999})
    async with started(main) as (run, _):
        store = run.lab.engine.store
        short, whole = await store.load(run.id), await store.load(run.id, whole_log=True)
        assert len(short.facts) < len(whole.facts) / 2
        assert encode_snapshot(replay(short.snapshot, short.facts)) == encode_snapshot(
            replay(None, whole.facts)
        )


async def test_a_retry_waits_for_an_attempt_that_is_still_in_its_thread(mock_clock):
    release, entered = threading.Event(), []

    def stuck(ctx):
        entered.append(ctx.attempt)
        release.wait()

    activity = work(skill="stuck") | {"timeout": 10, "retry": {"attempts": 2, "backoff": 0}}
    async with started(flow("start > a > end", {"a": activity}), skills={"stuck": stuck}) as (run, _):
        while not entered:
            await trio.lowlevel.checkpoint()
        mock_clock.jump(11)
        await run.lab.settle()
        assert ((await run.state()).activities[0].attempt, entered) == (2, [1])
        release.set()
        await run.result()
        assert entered == [1, 2]


async def test_sqlite_keeps_a_waiting_instance_and_refuses_a_second_engine(tmp_path):
    main = flow("start > h > end", {"h": human(), "end": gives("done")})
    async with trioflow.open_engine(main, tmp_path) as engine:
        instance_id = (await engine.start("main")).id
        with pytest.raises(trioflow.Conflict, match="Another trioflow engine"):
            async with trioflow.open_engine(main, tmp_path):
                pass
    async with trioflow.open_engine(main, tmp_path) as engine:
        [task] = (await engine.tasks()).items
        assert (
            await engine.instance(instance_id).operate("SEND", confirm_id=task.confirm_id)
        ).result == "done"


@pytest.mark.parametrize("ticks", range(3))
async def test_stopping_just_as_a_commit_returns_starts_no_job_a_second_time(autojump_clock, ticks):
    class SlowStore(MemoryStore):
        async def commit(self, writes):
            await trio.sleep(1)
            return await super().commit(writes)

    activities = {"sub": child(), "pay": work(seconds=99, idempotent=False)}
    inner = flow("start > a > b > end", {"a": work(seconds=5), "b": work(seconds=99)}, id="child")
    # trio runs the tasks of one tick in a random order.
    for _ in range(20):
        async with started(flow("start > sub, pay > end", activities), inner, store=SlowStore()) as (
            run,
            calls,
        ):
            await trio.sleep(6)
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            await run.lab.crash()
            assert calls.names.count("pay") == 1
