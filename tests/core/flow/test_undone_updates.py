"""What a group's retry and going back do to updates and write conflicts."""

import trio

from tests.core.flow.support import TOTAL
from tests.support import (
    PASS,
    flow,
    group,
    human,
    open_tasks,
    reason,
    sets,
    started,
    work,
)


def timed_group(routes, activities):
    return group(routes, activities | {"h": human()}) | {"timeout": 60, "retry": {"attempts": 2}}


async def test_a_groups_retry_takes_back_the_updates_of_every_round_of_its_attempt(autojump_clock):
    inner = timed_group(
        "start2 > add; add < add if total % 300 > 1; add > h else; h > end2",
        {"add": PASS | sets("total", 100, "add")},
    )
    main = flow(
        "start > g, beside > end",
        {"g": inner, "beside": human() | sets("total", 1, "add")},
        variables=TOTAL,
        guards={"maxBackward": 9},
    )
    async with started(main) as (run, _):
        assert (await run.answer("beside")).variables["total"] == 301
        await run.lab.crash()
        await trio.sleep(62)
        assert ((await run.history("g"))["attempt"], await open_tasks(run)) == (1, ["h"])
        assert (await run.state()).variables["total"] == 301


async def test_a_groups_retry_starts_from_the_value_that_a_person_set(autojump_clock):
    inner = timed_group("start2 > add > h > end2", {"add": PASS | sets("total", 100, "add")})
    async with started(flow("start > g > end", {"g": inner}, variables=TOTAL)) as (run, _):
        await trio.sleep(200)
        assert await reason(run, "g") == "activity_failed"
        state = await run.answer("g", "INTERVENE_EXCEPTION", variables={"total": 5})
        assert state.variables["total"] == 105


async def test_a_loop_on_one_branch_does_not_hide_a_write_conflict(autojump_clock):
    routes = "start > a, round; a > end; round < round if not returned; round > b else; b > end"
    activities = {"a": sets("total", 1), "round": work(seconds=1), "b": sets("total", 2)}
    async with started(flow(routes, activities, variables=TOTAL)) as (run, _):
        await trio.sleep(5)
        assert await reason(run, "b") == "write_conflict"


async def test_undoing_a_writer_leaves_the_one_before_it_in_conflict(autojump_clock):
    routes = "start > a, b; a > ask > c > check > end; b > end"
    activities = {
        "a": sets("total", 1),
        "ask": human(),
        "c": sets("total", 2),
        "check": human(),
        "b": human() | sets("total", 3),
    }
    async with started(flow(routes, activities, variables=TOTAL)) as (run, _):
        await run.answer("ask")
        await run.answer("check", "RETURN", target="ask")
        await run.answer("b")
        assert await reason(run, "b") == "write_conflict"
