"""Races to `join: N`: what they cancel, and what going back does to them."""

import pytest

import trioflow
from tests.core.flow.support import LISTEN
from tests.support import (
    PASS,
    flow,
    gives,
    group,
    human,
    open_tasks,
    reason,
    special,
    started,
)


async def test_a_jump_over_a_quorum_that_has_fired_is_neither_offered_nor_taken(autojump_clock):
    activities = {"h": special("first", "last"), "first": human() | {"join": 1}, "last": human()}
    async with started(flow("start > quick, h > first > last > end; h > end", activities)) as (run, _):
        assert (await run.task("h")).config["specialTargets"] == ["first"]
        with pytest.raises(trioflow.Conflict, match="No jump can pass 'first'"):
            await run.answer("h", "SPECIAL_SEND", target="last")
        assert await open_tasks(run) == ["first", "h"]


async def test_a_quorum_takes_no_arrival_from_a_join_before_it(autojump_clock):
    routes = "start > h, inner, quick; h > inner, end; inner, quick > first > hold > end"
    activities = {"h": human(), "inner": {"join": "ALL"}, "first": {"join": 1}, "hold": human()}
    async with started(flow(routes, activities)) as (run, calls):
        await run.answer("h")
        assert (await open_tasks(run), calls.names.count("first")) == (["hold"], 1)


@pytest.mark.parametrize("late", ["", "; b > end"], ids=["cancelled", "late"])
async def test_a_races_loser_does_not_overtake_the_rework_of_its_winner(autojump_clock, late):
    activities = {"a": human(), "b": human(), "first": human() | {"join": 1}}
    async with started(flow(f"start > a, b > first > end{late}", activities)) as (run, _):
        await run.answer("a")
        if late:
            await run.answer("b")
        await run.answer("first", "RETURN", target="a")
        assert await open_tasks(run) == ["a"]
        await run.answer("a")
        assert await open_tasks(run) == ["first"]


async def test_recalling_a_races_winner_runs_the_race_again(autojump_clock):
    activities = {"a": human(), "b": human(), "first": human() | {"join": 1}}
    async with started(flow("start > a, b > first > end", activities)) as (run, _):
        won = await run.task("a")
        await run.answer("a")
        await run.operate("WITHDRAW", confirm_id=won.confirm_id, recall=True)
        assert await open_tasks(run) == ["a", "b"]


async def test_the_first_answer_in_a_pause_wins_the_race(autojump_clock):
    activities = {
        "a": human(),
        "b": human(),
        "first": PASS | {"join": 1},
        "end": gives("{{ outputs | list }}"),
    }
    async with started(flow("start > a, b > first > end", activities)) as (run, _):
        await run.operate("PAUSE")
        await run.answer("b")
        await run.answer("a")
        await run.operate("RESUME")
        assert await run.result() == ["start", "b", "first"]


async def test_a_match_that_fills_a_quorum_itself_leaves_the_main_line_its_own(autojump_clock):
    routes = "start > listen, h; listen, h > each; listen, each > join > end"
    activities = {"listen": LISTEN, "h": human(), "each": {"join": "EACH"}, "join": {"join": 2}}
    async with started(flow(routes, activities)) as (run, calls):
        await run.signal("order")
        await run.answer("h")
        assert (calls.names.count("join"), await reason(run, "join")) == (1, "join_unreachable")


async def test_going_back_into_a_group_that_a_match_started_by_winning_a_race(autojump_clock):
    inner = group("start2 > inner > end2", {"inner": human()}) | {"join": 1}
    activities = {"listen": LISTEN, "h": human(), "g": inner, "review": human()}
    async with started(flow("start > listen, h > g > review > end; h > end", activities)) as (run, _):
        await run.signal("order")
        await run.answer("inner")
        await run.answer("review", "RETURN", target="inner")
        await run.answer("h")
        assert await open_tasks(run) == ["inner"]


@pytest.mark.parametrize("returns", [False, True])
async def test_an_arrival_since_undone_revives_no_route_that_a_race_cancelled(autojump_clock, returns):
    activities = {"a": human(), "b": human(), "first": human() | {"join": 1}}
    routes = "start > a, join, first; a > join, b; join > first > end; b > end"
    async with started(flow(routes, activities)) as (run, _):
        if returns:
            await run.answer("a")
            await run.answer("b", "RETURN", target="a")
        await run.answer("a", "WITHDRAW")
        assert await open_tasks(run) == ["first"]


async def test_a_race_that_one_match_has_won_bars_no_jump_in_another(autojump_clock):
    routes = "start > listen, b, two; listen > b, two; b > two, last; two > last > end"
    b = special("last") | {"join": "ARRIVING"}
    activities = {"listen": LISTEN, "b": b, "two": human() | {"join": 2}, "last": human() | {"join": 1}}
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order")
        await run.signal("order")
        tasks = [task for task in (await run.state()).tasks if task.activity_id == "b"]
        assert tasks[-1].config["specialTargets"] == ["last"]


@pytest.mark.parametrize("returns", [1, 2])
async def test_a_race_cancels_the_same_work_in_every_round(autojump_clock, returns):
    activities = {"a": human(), "b": human(), "c": human() | {"join": 2}}
    async with started(flow("start > a, b, c; a > b, c; b > c > end", activities)) as (run, _):
        for _ in range(returns):
            await run.answer("a")
            await run.answer("c", "RETURN", target="a")
        await run.answer("a", "WITHDRAW")
        assert await open_tasks(run) == ["b"]


async def test_rework_in_a_match_wins_no_race_that_the_pass_around_it_had_started(autojump_clock):
    activities = {"listen": LISTEN, "b": special("last") | {"join": 1}, "last": human()}
    routes = "start > listen, b, join; listen > b > join > last > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order")
        latest = (await run.state()).tasks[-1]
        await run.operate("SPECIAL_SEND", confirm_id=latest.confirm_id, target="last")
        await run.answer("last", "RETURN", target="b")
        assert await open_tasks(run) == ["b", "b"]


@pytest.mark.parametrize("order", ["listen, slow", "slow, listen"])
async def test_a_race_that_a_kept_signal_wins_cancels_the_same_work_in_any_order_of_routes(
    autojump_clock, order
):
    activities = {"h": human(), "listen": LISTEN, "slow": human(), "first": human() | {"join": 1}}
    async with started(flow(f"start > h > {order} > first > end", activities)) as (run, _):
        await run.signal("order")
        await run.answer("h")
        assert (await open_tasks(run), (await run.history("slow"))["status"]) == (["first"], "cancelled")


async def test_going_back_to_a_matchs_race_beats_no_work_that_it_had_not_beaten(autojump_clock):
    activities = {"h": human(), "listen": LISTEN, "first": human() | {"join": 1}, "last": human()}
    async with started(flow("start > h, listen > first > last > end", activities)) as (run, _):
        answered = await run.task("h")
        await run.answer("h")
        await run.signal("order")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await run.answer("first")
        await run.answer("last", "RETURN", target="first")
        await run.answer("h")
        assert await open_tasks(run) == ["first", "first"]


async def test_a_jump_that_comes_first_in_a_pause_wins_the_race(autojump_clock):
    activities = {"a": special("first"), "b": human(), "first": human() | {"join": 1}}
    async with started(flow("start > a, b > first > end", activities)) as (run, _):
        await run.operate("PAUSE")
        await run.answer("a", "SPECIAL_SEND", target="first")
        await run.answer("b")
        await run.operate("RESUME")
        assert (await run.task("first")).return_targets == ["a"]


async def test_a_loser_that_was_answered_and_before_a_guard_cannot_be_recalled(autojump_clock):
    activities = {"a": human("on", "off"), "b": human(), "first": human() | {"join": 1}}
    routes = "start > a, b; a > first if output.action == 'on'; b > first > end"
    async with started(flow(routes, activities)) as (run, _):
        answered = await run.task("a")
        await run.answer("a", action="off")
        await run.answer("b")
        with pytest.raises(trioflow.Conflict, match="a race has cancelled it"):
            await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        assert [each.activity_id for each in (await run.state()).recallable] == ["b"]


async def test_going_back_to_before_a_race_that_a_person_started_frees_what_that_cancelled(autojump_clock):
    activities = {"a": human(), "b": human(), "c": human(), "three": human() | {"join": 3}}
    async with started(flow("start > a, b, c > three > end", activities)) as (run, _):
        await run.answer("a")
        await run.answer("b", "WITHDRAW")
        await run.answer("three")
        assert await open_tasks(run) == ["three"]
        await run.lab.crash()
        await run.answer("three", "RETURN", target="a")
        assert await open_tasks(run) == ["a", "c"]


async def test_a_late_arrival_stays_lost_while_a_pause_keeps_an_undone_race_from_starting(autojump_clock):
    routes = """start > fast, slow; fast > first, side; slow > first, fix; fix > first, end; side > end
        first > end if output.action == 'on'; first < fix else"""
    activities = {name: human() for name in ("fast", "slow", "side", "fix")}
    activities["first"] = human("on", "back") | {"join": 1}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("fast")
        await run.operate("PAUSE")
        await run.answer("slow")
        await run.answer("first", action="back")
        await run.answer("side", "RETURN", target="fast")
        await run.operate("RESUME")
        assert sorted(await open_tasks(run)) == ["fast", "fix"]
        await run.answer("fast")
        assert (await run.task("first")).return_targets == ["fast"]


async def test_a_late_arrival_does_not_overtake_the_work_that_a_winning_jump_left_out(autojump_clock):
    routes = """start > fast, slow; fast > check > first; slow > first, end
        first > end if output.action == 'on'; first < check else"""
    activities = {"fast": special("first"), "slow": human(), "check": human()}
    activities["first"] = human("on", "back") | {"join": 1}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("fast", "SPECIAL_SEND", target="first")
        await run.answer("slow")
        await run.answer("first", action="back")
        assert await open_tasks(run) == ["check"]
        await run.answer("check")
        assert (await run.task("first")).return_targets == ["fast", "check"]


@pytest.mark.parametrize("routes", ["b > c > d; c, d > race", "d > race; b > c > d, race"])
async def test_a_jump_fills_a_races_earliest_input_in_whatever_order_those_are_written(
    autojump_clock, routes
):
    activities = {"a": human(), "b": special("race"), "d": human(), "race": human() | {"join": 2}}
    async with started(flow(f"start > a, b; {routes}; a > d, race; race > end", activities)) as (run, _):
        await run.answer("b", "SPECIAL_SEND", target="race")
        assert "None can come from" in (message := (await run.task("race")).escalation.message)
        assert ("'a'" in message, "'c'" in message, "'d'" in message) == (True, False, True)


async def test_a_recall_leaves_cancelled_what_an_earlier_round_of_the_race_had_cancelled(autojump_clock):
    activities = {"a": human(), "b": human(), "join": human(), "first": human() | {"join": 1}}
    routes = "start > a, join; a > b, first; b > join > first > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a")
        await run.answer("first", "RETURN", target="a")
        answered = await run.task("a")
        await run.answer("a")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await run.answer("a", "WITHDRAW")
        assert (await run.state()).status == "terminated"
