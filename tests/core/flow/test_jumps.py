"""Jumps: what they cancel, and what going back does to them."""

from tests.core.flow.support import CHECKED, prompts
from tests.support import (
    flow,
    human,
    open_tasks,
    special,
    started,
    status,
)


async def test_work_after_a_passed_join_is_cancelled_so_that_the_target_runs_once(autojump_clock):
    routes = "start > a, join; a > b if returned; a > review else; b > join > slow > last > end; review > end"
    activities = {"b": special("last"), "join": {"join": "ARRIVING"}, "review": human(), "slow": human()}
    async with started(flow(routes, activities)) as (run, calls):
        await run.answer("review", "RETURN", target="a")
        await run.answer("b", "SPECIAL_SEND", target="last")
        assert (await status(run), calls.names.count("last")) == ("completed", 1)


async def test_going_back_to_what_a_jump_left_out_ends_that_jump_though_it_did_not_lead_here(autojump_clock):
    routes = "start > a, b, c; a > b > c; b > end; c > end if output.action == 'on'; c < b else"
    activities = {"a": special("c"), "b": human() | {"join": "ALL"}, "c": human("on", "back") | {"join": 1}}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", "SPECIAL_SEND", target="c")
        await run.answer("c", action="back")
        assert (await run.task("b")).return_targets == ["a"]


async def test_going_back_to_a_join_takes_back_the_jump_from_it_though_that_did_not_lead_here(autojump_clock):
    routes = """start > a, join, last; a > join; join > side, last; side > end
        last > end if output.action == 'on'; last < join else"""
    activities = {"a": human(), "join": human() | {"join": "ALL"}, "side": human()}
    activities["last"] = human("on", "back") | {"join": "ARRIVING"}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", "WITHDRAW")
        await run.answer("join", "INTERVENE_EXCEPTION", target="side")
        await run.answer("last", action="back")
        assert (await open_tasks(run), (await run.task("join")).return_targets) == (["join"], [])


async def test_undoing_a_jump_starts_the_work_of_every_match_that_it_cancelled(autojump_clock):
    activities = CHECKED | {"h": special("last"), "last": human()}
    async with started(
        flow("start > h, listen; listen > check; h, check > join > last > end", activities)
    ) as (run, _):
        for order in "abc":
            await run.signal("order", order)
        await run.answer("h", "SPECIAL_SEND", target="last")
        assert await open_tasks(run) == ["last"]
        await run.answer("last", "RETURN", target="h")
        assert await prompts(run, "check") == ["a", "b", "c"]


async def test_a_join_waits_for_a_backward_route_that_would_leave_a_jump_to_it_standing(autojump_clock):
    routes = """start > a, b; a > c if output.action == 'long'; a > last else; b > d > last > end
        c > end if output.action == 'on'; c < a else; a > d if output.action == 'other'"""
    activities = {"a": human("long", "other", "short"), "b": special("d", "last"), "c": human("on", "back")}
    activities |= {"d": {"join": "ARRIVING"}, "last": human() | {"join": 3}}
    async with started(flow(routes.replace("start > a, b", "start > a, b, last"), activities)) as (run, _):
        await run.answer("a", action="long")
        await run.answer("b", "SPECIAL_SEND", target="last")
        assert await open_tasks(run) == ["c"]


async def test_arrivals_that_a_jump_cancelled_start_again_in_their_first_order(autojump_clock):
    routes = "start > a, each, h; a > each > join; h > join > last > end"
    activities = {"a": human(), "each": human() | {"join": "EACH"}, "h": special("last"), "last": human()}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a")
        first = next(task for task in (await run.state()).tasks if task.activity_id == "each")
        await run.operate("SEND", confirm_id=first.confirm_id)
        await run.operate("WITHDRAW", confirm_id=first.confirm_id, recall=True)
        await run.answer("h", "SPECIAL_SEND", target="last")
        await run.answer("last", "RETURN", target="h")
        assert [task.return_targets for task in (await run.state()).tasks if task.activity_id == "each"] == [
            [],
            ["a"],
        ]


async def test_a_jump_that_came_too_late_for_a_race_has_still_passed_its_joins(autojump_clock):
    routes = "start > a, b, join; a, b > join > first; start > quick > first > end; a > end"
    activities = {"a": special("first"), "b": human(), "join": human() | {"join": "ARRIVING"}}
    activities |= {"quick": human(), "first": human() | {"join": 1}, "hold": human()}
    async with started(flow(f"{routes}; b > hold > end; join > end", activities)) as (run, _):
        await run.answer("b")
        await run.answer("quick")
        await run.answer("a", "SPECIAL_SEND", target="first")
        await run.answer("first", "RETURN", target="quick")
        await run.answer("hold", "RETURN", target="b")
        await run.answer("b")
        assert "jumped past" in (await run.task("join")).escalation.message
