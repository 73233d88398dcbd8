import gc
import weakref

import pytest
import trio

import trioflow
from tests.core.conftest import no_engine_faults
from tests.support import assert_well_formed, flow, gives, human, started, status, work
from trioflow.testing import open_lab

__all__ = ["no_engine_faults"]


async def chatter(ctx, count=3, pause=0):
    for number in range(count):
        await ctx.token(f"{number} ")
        if pause:
            await trio.sleep(pause)


def talking(**arguments):
    return flow("start > a > end", {"a": work(skill="chatter", **arguments), "end": gives("done")})


async def test_waiting_for_a_result_does_not_load_the_family_again(autojump_clock, monkeypatch):
    async with trioflow.open_engine(talking(pause=1), skills={"chatter": chatter}) as engine:
        monkeypatch.delattr(type(engine.host.loader), "load")
        for _ in range(10):
            assert await (await engine.start("main")).result() == "done"


async def test_the_events_of_one_step(autojump_clock):
    async with started(flow("start > a > end", {"a": {"domain": "hr", "displayAnnotation": "note"}})) as (
        run,
        _,
    ):
        events = await run.log()
        assert [each.event_type for each in events] == [
            "flow_start", "flow_plan", "flow_route", *["flow_step", "flow_step", "flow_route"] * 2,
            "flow_step", "flow_step", "flow_complete", "flow_completed",
        ]  # fmt: skip
        assert events[1].predicted_activity_ids == ["start", "a", "end"]
        done = events[7]
        assert (done.phase, done.domain, done.display_annotation, done.progress) == (
            "completed",
            "hr",
            "note",
            100,
        )
        engine = run.lab.engine
        assert (await engine.read_path(done.history_vfs_path))["output"] == "a"
        assert (await engine.read_path(f"process-inst/{run.id}/instance.json"))["status"] == "completed"
        assert (await engine.read_path("process-def/main/definition.json"))["id"] == "main"


async def test_a_reader_resumes_at_any_id_after_a_restart(autojump_clock):
    async with started(talking(pause=1), skills={"chatter": chatter}) as (run, _):
        live = [each async for each in run.instance().events()]
        await run.lab.crash()
        for after in range(len(live) + 2):
            assert [each async for each in run.instance().events(after)] == live[after:]


async def test_a_cursor_past_the_end_of_an_unfinished_instance_is_refused(autojump_clock):
    async with started(flow("start > h > end", {"h": human()})) as (run, _):
        with pytest.raises(trioflow.InvalidInput, match="lies past"):
            await run.instance().reader(999)


async def test_a_run_finishes_when_its_only_reader_leaves(autojump_clock):
    async with started(talking(pause=1), skills={"chatter": chatter}) as (run, _):
        async for _ in run.instance().events():
            break
        await trio.sleep(10)
        assert (await run.state()).result == "done"


async def test_a_slow_reader_catches_up_from_the_store_and_costs_bounded_memory(autojump_clock):
    async with open_lab(talking(count=20_000), skills={"chatter": chatter}) as lab:
        instance = await lab.engine.start("main")
        events = aiter(instance.events())
        first = await anext(events)
        await instance.result()
        assert (
            sum(len(chunk.lines) for chunk in lab.engine.host.publisher.feeds[instance.id].chunks) < 1_000_000
        )
        rest = [each async for each in events]
        assert_well_formed([first, *rest])
        assert sum(each.event_type == "flow_token" for each in rest) == 20_000


async def test_a_failure_beside_a_streaming_sibling_closes_every_step_first(autojump_clock):
    activities = {"a": work(skill="chatter", count=99, pause=1), "b": work(seconds=2.5, fails=1)}
    async with started(
        flow("start > a, b > end", activities, guards={"onTrip": "FAIL"}), skills={"chatter": chatter}
    ) as (run, _):
        events = [each async for each in run.instance().events()]
        assert_well_formed(events)
        assert (len(await run.log("flow_token")), await status(run)) == (3, "failed")


async def test_heartbeats_come_every_five_seconds_and_are_not_stored(autojump_clock):
    async with started(flow("start > a > end", {"a": work(seconds=12) | {"estimate": "20s"}})) as (run, _):
        beats = [each async for each in run.instance().events() if each.event_type == "flow_heartbeat"]
        assert [(each.seq, each.elapsed_ms, each.estimated_ms) for each in beats] == [
            (0, 5000, 20_000),
            (0, 10_000, 20_000),
        ]
        assert await run.log("flow_heartbeat") == []


async def test_meta_comes_from_the_skill_then_the_activity_then_the_flow(autojump_clock):
    async def speak(ctx):
        await ctx.step("own", meta={"icon": "skill"})
        await ctx.step("plain")

    activity = work(skill="speak") | {
        "eventDisplayConfigs": {"step": {"icon": "activity"}, "flow_step": {"icon": "activity"}}
    }
    display = {name: {"icon": "flow"} for name in ("step", "completed", "flow_start")}
    async with started(
        flow("start > a > end", {"a": activity}, eventDisplayConfigs=display), skills={"speak": speak}
    ) as (run, _):
        icons = [each.meta and each.meta.icon for each in await run.log("flow_start", "step", "flow_step")]
        assert icons == ["flow", None, "flow", "activity", "skill", "activity", "activity", None, "flow"]


async def test_listeners_hear_every_event(autojump_clock):
    heard = []
    async with started(flow("start > a > end"), listeners=[heard.append]) as (run, _):
        assert heard == await run.log()


async def test_starts_wait_their_turn_up_to_the_backlog(autojump_clock):
    limits = trioflow.Limits(executing_instances=2, waiting_starts=1)
    async with started(
        flow("start > a > end", {"a": work(seconds=5)}), settings=trioflow.Settings(limits=limits)
    ) as (run, calls):
        engine = run.lab.engine
        await engine.start("main")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(engine.start, "main")
            await run.lab.settle()
            with pytest.raises(trioflow.Overloaded, match="waiting_starts"):
                await engine.start("main")
            assert len(calls) == 2
        assert trio.current_time() == pytest.approx(5)


async def test_lists_are_paged(autojump_clock):
    async with started(flow("start > h > end", {"h": human()})) as (run, _):
        for _ in range(4):
            await trio.sleep(1)
            await run.lab.start("main")
        for read in (run.lab.engine.instances, run.lab.engine.tasks):
            first = await read(limit=3)
            second = await read(limit=3, cursor=first.next)
            assert (len({each.process_inst_id for each in first.items + second.items}), second.next) == (
                5,
                None,
            )


async def test_the_callers_exception_comes_out_of_open_engine_as_it_is(autojump_clock):
    with pytest.raises(KeyError):
        async with trioflow.open_engine(flow("start > end")):
            raise KeyError


async def test_a_finished_instance_is_freed_without_the_collector(autojump_clock):
    async with started(flow("start > a > end", {"a": work(seconds=1)})) as (run, _):
        decision = await run.lab.engine.host.inspect(run.id, weakref.ref)
        gc.disable()
        try:
            await trio.sleep(2)
            assert decision() is None
        finally:
            gc.enable()
