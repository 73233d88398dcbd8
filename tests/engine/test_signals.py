import pytest
import trio

import trioflow
from tests.engine.support import child, event, flow, gives, human, sets, started, status, work
from trioflow import Caller

WAITING = {
    "wait": event("WAIT", event="paid", filter="payload.n > 1", senders=["role:bank"]),
    "end": gives("{{ outputs.wait }}"),
}
WAIT = flow("start > wait > end", WAITING)
BANK = Caller("teller", ("bank",))


async def test_a_signal_wakes_an_instance_that_has_left_memory(autojump_clock):
    async with started(WAIT) as (run, _):
        await run.lab.crash()
        assert (run.lab.engine.host.actors, await status(run)) == ({}, "running")
        assert await run.signal("paid", {"n": 1}, caller=BANK) == 0
        assert await run.signal("paid", {"n": 2}, caller=BANK) == 1
        assert await run.result() == {"n": 2}
        hooks = await run.log("flow_hook")
        assert [each.stage for each in hooks] == ["onRegistered", "onMatched", "onEvent", "onComplete"]
        assert (hooks[0].state, hooks[1].pending_event_inst_id) == (
            "EVENT_WAITING",
            hooks[1].activity_inst_id,
        )
        with pytest.raises(trioflow.Conflict, match="already ended"):
            await run.signal("paid", {"n": 2})


async def test_a_signal_is_refused_from_a_stranger_and_with_a_payload_that_the_filter_cannot_read(
    autojump_clock,
):
    async with started(WAIT) as (run, _):
        before = await run.state()
        with pytest.raises(trioflow.Forbidden):
            await run.signal("paid", {"n": 2}, caller=Caller("stranger"))
        with pytest.raises(trioflow.InvalidInput, match="filter"):
            await run.signal("paid", {"m": 2})
        assert await run.state() == before


async def test_a_signal_to_an_instance_is_kept_and_a_broadcast_is_not(autojump_clock):
    async with started(flow("start > h > wait > end", WAITING | {"h": human()})) as (run, _):
        assert await run.lab.engine.signal("paid", {"n": 5}) == 0
        await run.signal("paid", {"n": 3})
        await run.signal("paid", {"n": 4})
        await run.lab.crash()
        assert (await run.answer("h")).result == {"n": 3}


async def test_kept_signals_have_a_limit(autojump_clock):
    async with started(WAIT, settings=trioflow.Settings(limits=trioflow.Limits(kept_signals=1))) as (run, _):
        await run.signal("other")
        with pytest.raises(trioflow.Overloaded, match="kept_signals"):
            await run.signal("other")


async def test_a_repeated_broadcast_reaches_nobody_new(autojump_clock):
    async with started(WAIT) as (run, _):
        second = await run.lab.start("main")
        assert await run.lab.engine.signal("paid", {"n": 2}, idempotency_key="k") == 2
        third = await run.lab.start("main")
        assert await run.lab.engine.signal("paid", {"n": 2}, idempotency_key="k") == 2
        assert [await status(each) for each in (run, second, third)] == ["completed", "completed", "running"]


async def test_a_signal_to_the_root_reaches_a_child(autojump_clock):
    async with started(
        flow("start > sub > end", {"sub": child()}), flow("start > wait > end", WAITING, id="child")
    ) as (run, _):
        await run.signal("paid", {"n": 2})
        assert await status(run) == "completed"


async def test_a_listen_keeps_nothing_alive_but_its_branches_do(autojump_clock):
    activities = {
        "h": human(),
        "listen": event("LISTEN", event="note") | sets("all", "{{ output }}", "append"),
        "read": human(),
    }
    main = flow(
        "start > h > end; start > listen > read > end", activities, variables={"all": {"default": []}}
    )
    async with started(main) as (run, _):
        await run.signal("note", "a")
        assert (await run.answer("h")).status == "paused"
        state = await run.answer("read")
        assert (state.status, state.variables["all"]) == ("completed", ["a"])
        assert await run.lab.engine.store.subscribers("note") == []


async def test_a_timer_holds_its_branch_across_restarts(autojump_clock):
    async with started(flow("start > wait > end", {"wait": event("TIMER", duration="3d")})) as (run, _):
        await trio.sleep(86_400)
        await run.lab.crash(down_for_seconds=86_400)
        await run.result()
        assert trio.current_time() == pytest.approx(3 * 86_400)


async def test_a_match_meets_its_own_work_at_a_join_and_not_the_main_lines(autojump_clock):
    routes = "start > listen, a; listen > a, join; a > join > hold > end"
    activities = {"listen": event("LISTEN", event="ping"), "a": work(seconds=10), "hold": human()}
    async with started(flow(routes, activities)) as (run, calls):
        await trio.sleep(5)
        await run.signal("ping")
        await trio.sleep(7)
        assert calls.names == ["a", "a"]
        await trio.sleep(10)
        assert calls.names == ["a", "a", "join", "join"]
