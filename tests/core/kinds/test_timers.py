from datetime import UTC, datetime

import pytest
import trio

from tests.support import (
    PASS,
    assert_well_formed,
    event,
    flow,
    gives,
    group,
    human,
    sets,
    started,
    status,
    work,
)
from trioflow.testing import EPOCH_MS

SEEN = {"seen": {"type": "array", "default": []}}


def after(seconds):
    return datetime.fromtimestamp(EPOCH_MS / 1000 + seconds, UTC).replace(tzinfo=None).isoformat(" ")


async def closing_times(run, activity):
    steps = [each for each in await run.log("flow_step") if each.activity_id == activity]
    return [round((each.timestamp - EPOCH_MS) / 1000) for each in steps if each.phase == "completed"]


@pytest.mark.parametrize(
    ("until", "timezone", "seconds"),
    [
        (after(40_000), None, 40_000),
        (after(40_000), "Asia/Shanghai", 11_200),
        (after(40_000) + "+01:00", "Asia/Shanghai", 36_400),
        ("2001-01-01", None, 5),
    ],
)
async def test_until(autojump_clock, until, timezone, seconds):
    activities = {"a": event("TIMER", duration=5), "t": event("TIMER", until="{{ due }}")}
    timed = flow("start > a > t > end", activities, id="timed", variables={"due": {}})
    async with started(flow("start > end"), timed) as (run, _):
        run = await run.lab.start("timed", {"due": until}, timezone=timezone)
        await run.lab.crash()
        await run.result()
        assert await closing_times(run, "t") == [seconds]


async def test_every_starts_a_branch_each_time_and_catches_up_once(autojump_clock):
    tick = event("TIMER", every=100, duration=50) | sets("seen", "{{ output.count }}", "append")
    main = flow("start > tick, h; tick > remind > end; h > end", {"tick": tick, "h": human()}, variables=SEEN)
    async with started(main) as (run, calls):
        await trio.sleep(160)
        assert await status(run) == "HUMAN"
        await run.lab.crash(down_for_seconds=400)
        await trio.sleep(100)
        assert (await run.answer("h")).variables["seen"] == [1, 2, 3, 4]
        assert await closing_times(run, "remind") == [50, 150, 560, 650]
        assert len(set(calls.keys("remind"))) == 4
        assert_well_formed(await run.log())


async def test_every_ends_at_until_and_begins_anew_after_going_back(autojump_clock):
    activities = {"first": human(), "tick": event("TIMER", every=100, until=after(450)), "h": human()}
    async with started(flow("start > first > tick, h; tick > remind > end; h > end", activities)) as (run, _):
        await run.answer("first")
        await trio.sleep(130)
        await run.answer("h", "RETURN", target="first")
        await run.answer("first")
        await trio.sleep(1000)
        assert (await run.answer("h")).status == "completed"
        assert await closing_times(run, "remind") == [100, 230, 330, 430]
        assert_well_formed(await run.log())


async def test_a_branch_can_go_back_to_its_repeating_timer(autojump_clock):
    activities = {"tick": event("TIMER", every=100), "h": human()}
    routes = "start > tick, h; tick > a; a < tick if true; a > end else; h > end"
    async with started(flow(routes, activities)) as (run, calls):
        await trio.sleep(250)
        assert ((await run.answer("h")).status, calls.names) == ("completed", ["a", "a"])


@pytest.mark.parametrize(
    "slow", [human(), work(seconds=500), group("start1 > inner > end1", {"inner": human()})]
)
async def test_a_time_out_can_be_an_expression_and_its_error_is_read_behind_the_route(autojump_clock, slow):
    activities = {"slow": slow | {"timeout": "{{ minutes }}m"}, "end2": gives("{{ errors.slow }}")}
    main = flow(
        "start > slow > end; slow ! report > end2", activities | {"report": PASS}, variables={"minutes": {}}
    )
    async with started(main, variables={"minutes": 2}) as (run, _):
        assert await run.result() == {"message": "It timed out after 120 s.", "type": "Timeout"}
        bad = await run.lab.start("main", {"minutes": "some"})
        assert "is not a duration" in (await bad.result())["message"]


async def test_errors_hold_only_ancestors_and_give_way_to_a_variable(autojump_clock):
    activities = {"a": work(fails=1), "b": work(seconds=1), "end2": gives("{{ errors | list }}")}
    routes = "start > a, b; a > end; a ! end; b > end2"
    own = flow(routes, activities, id="own", variables={"errors": {"default": [7]}})
    async with started(flow(routes, activities), own) as (run, _):
        assert await run.result() == []
        assert await (await run.lab.start("own")).result() == [7]


@pytest.mark.parametrize("timeout", ["1m", "{{ 30 * 2 }}"])
async def test_a_time_out_sets_one_deadline_which_a_recall_sets_again(autojump_clock, timeout):
    main = flow("start > h > after > end", {"h": human() | {"timeout": timeout}, "after": human()})
    async with started(main) as (run, _):

        def deadlines(decision):
            return [timer.due_ms - EPOCH_MS for timer in decision.family.timers.values()]

        assert await run.lab.engine.host.inspect(run.id, deadlines) == [60_000]
        task = await run.task("h")
        await run.answer("h")
        await trio.sleep(10)
        await run.operate("WITHDRAW", confirm_id=task.confirm_id, recall=True)
        assert await run.lab.engine.host.inspect(run.id, deadlines) == [70_000]
