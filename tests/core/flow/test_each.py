"""Each arrival at a `join: EACH` is a pass of its own."""

from tests.core.flow.support import prompts
from tests.support import (
    flow,
    human,
    open_tasks,
    special,
    started,
    status,
    work,
)


async def test_two_merges_written_as_each_still_meet_at_a_join(autojump_clock):
    routes = """
        start > a, b; a > x if true; a > y else; b > v if false; b > w else
        x, y > left; v, w > right; left, right > join > end
    """
    activities = {"left": {"join": "EACH"}, "right": {"join": "EACH"}, "join": {"join": "ALL"}}
    async with started(flow(routes, activities)) as (run, calls):
        assert (await status(run), calls.names.count("join")) == ("completed", 1)


async def test_each_arrival_meets_its_own_work_at_a_later_join(autojump_clock):
    routes = "start > a, b > each > quick, ask > join > end"
    activities = {
        "each": work(value="{{ 'a' if outputs.a is defined else 'b' }}") | {"join": "EACH"},
        "quick": work(value="{{ outputs.each }}"),
        "ask": human(prompt="{{ outputs.each }}"),
        "join": human(prompt="{{ outputs.quick }}{{ outputs.each }}"),
    }
    async with started(flow(routes, activities)) as (run, _):
        for task in reversed((await run.state()).tasks):
            await run.operate("SEND", confirm_id=task.confirm_id)
        assert sorted(await prompts(run, "join")) == ["aa", "bb"]


async def test_an_input_of_each_carries_one_arrival_whether_by_a_jump_or_its_route(autojump_clock):
    activities = {"a": human(), "b": special("each"), "each": human() | {"join": "EACH"}, "hold": human()}
    async with started(flow("start > a, b > join > each > end; start > hold > each", activities)) as (run, _):
        answered = await run.task("a")
        await run.answer("a")
        await run.answer("b", "SPECIAL_SEND", target="each")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await run.answer("a")
        await run.answer("join")
        assert await open_tasks(run) == ["each", "hold"]


async def test_a_later_arrival_that_wins_its_race_first_leaves_the_first_its_own(autojump_clock):
    activities = {"each": human() | {"join": "EACH"}, "first": {"join": 1}}
    routes = "start > a, b > each > slow, first; slow > first > end; each > end"
    async with started(flow(routes, activities)) as (run, calls):
        for task in reversed((await run.state()).tasks):
            await run.operate("SEND", confirm_id=task.confirm_id)
        assert calls.names.count("first") == 2
