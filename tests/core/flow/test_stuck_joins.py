"""The escalation of a join that cannot start: when it opens and closes, and what it says."""

import pytest

import trioflow
from tests.core.flow.support import LISTEN, prompts
from tests.support import (
    flow,
    human,
    open_tasks,
    special,
    started,
    status,
)


async def test_a_task_that_a_jump_cancelled_is_not_said_to_have_gone_elsewhere(autojump_clock):
    activities = {"a": special("last"), "b": human(), "last": human()}
    routes = "start > a, b, c; a, b > join > last > end; b, c > review > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", "SPECIAL_SEND", target="last")
        assert "'b', whose task was cancelled by a jump" in (await run.task("review")).escalation.message


async def test_a_branch_that_came_to_one_match_is_not_blamed_by_the_next(autojump_clock):
    activities = {"listen": LISTEN, "h": human(), "hold": human()}
    async with started(flow("start > listen, h, hold; listen, h > join > end; hold > end", activities)) as (
        run,
        calls,
    ):
        await run.signal("order")
        await run.signal("order")
        await run.answer("h")
        assert (calls.names, await open_tasks(run)) == (["join", "join"], ["hold"])


async def test_a_match_that_waits_at_a_stuck_join_closes_its_escalation(autojump_clock):
    activities = {"listen": LISTEN, "b": human(), "d": human(), "join": {"join": "ALL"}}
    async with started(flow("start > listen, b, d > join > end", activities)) as (run, calls):
        await run.answer("b")
        assert await open_tasks(run) == ["d", "join"]
        await run.signal("order")
        assert await open_tasks(run) == ["d"]
        await run.answer("d")
        assert (calls.names, await status(run)) == (["join"], "completed")


async def test_a_jump_from_a_stuck_join_carries_what_came_after_its_escalation(autojump_clock):
    activities = {
        "a": human(),
        "b": human(),
        "join": {"join": "ALL"},
        "last": human(prompt="{{ outputs.b.by }}"),
    }
    async with started(flow("start > a, b, join; a, b > join > last > end", activities)) as (run, _):
        await run.answer("a", "WITHDRAW")
        await run.answer("b")
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        assert (await prompts(run, "last"), "b" in (await run.task("last")).return_targets) == (
            ["admin"],
            True,
        )


async def test_a_join_that_is_started_by_hand_in_a_pause_waits_for_its_end(autojump_clock):
    async with started(flow("start > a, join; a > join > end", {"a": human(), "join": human()})) as (run, _):
        await run.answer("a", "WITHDRAW")
        await run.operate("PAUSE")
        await run.answer("join")
        assert await open_tasks(run) == []
        await run.operate("RESUME")
        assert (await run.task("join")).escalation is None


async def test_an_escalation_closes_when_a_backward_route_can_bring_work_to_its_join(autojump_clock):
    routes = "start > a, b, join; a > b, join; b > end if output.action == 'on'; b < a else; join > end"
    activities = {"a": LISTEN, "b": human("on", "back") | {"join": "ARRIVING"}, "join": {"join": "ALL"}}
    async with started(flow(f"{routes}; start > hold > end", activities | {"hold": human()})) as (run, _):
        answered = await run.task("b")
        await run.answer("b", action="on")
        assert await open_tasks(run) == ["hold", "join"]
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        assert await open_tasks(run) == ["b", "hold"]


@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_an_escalation_is_about_an_arrival_whether_it_came_before_or_after(autojump_clock, order):
    activities = {"a": human(), "b": human(), "join": {"join": "ALL"}, "last": human()}
    async with started(flow("start > a, b, join; a, b > join > last > end", activities)) as (run, _):
        for name in order:
            await run.answer(name, "WITHDRAW" if name == "a" else "SEND")
        await run.answer("join", "INTERVENE_EXCEPTION", target="b")
        await run.answer("b")
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        assert not (await run.state()).recallable


async def test_a_match_is_not_asked_about_a_branch_that_an_earlier_join_went_on_without(autojump_clock):
    activities = {"listen": LISTEN, "b": human(), "c": {"join": "ARRIVING"}, "last": human()}
    async with started(flow("start > listen, b, c; b > c; listen, c > last > end", activities)) as (run, _):
        await run.answer("b", "WITHDRAW")
        await run.signal("order")
        assert [task.escalation for task in (await run.state()).tasks] == [None, None]


async def test_a_branch_that_waits_at_the_join_in_another_pass_has_not_gone_elsewhere(autojump_clock):
    routes = "start > a, b; a > b; b > c if output.action == 'long'; b > last else; c > last > end"
    activities = {"b": human("long", "short") | {"join": "EACH"}, "last": human()}
    async with started(flow(routes, activities)) as (run, _):
        for task in (await run.state()).tasks:
            await run.operate("SEND", confirm_id=task.confirm_id, action="short")
        assert [task.escalation for task in (await run.state()).tasks] == [None, None]


async def test_an_escalation_about_a_jumper_stays_open_when_its_jump_is_shortened(autojump_clock):
    routes = """start > a, join; a > b, join; b > c; join > end
        c > end if output.action == 'on'; c < b else"""
    activities = {"a": special("c"), "b": human(), "c": human("on", "back"), "join": {"join": "ALL"}}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", "SPECIAL_SEND", target="c")
        asked = await run.task("join")
        await run.answer("c", action="back")
        assert (await open_tasks(run), (await run.task("join")).confirm_id) == (
            ["b", "join"],
            asked.confirm_id,
        )


async def test_an_escalations_message_counts_the_arrivals_that_have_come_since(autojump_clock):
    activities = {"a": human(), "b": human(), "join": {"join": "ALL"}}
    async with started(flow("start > a, b, join; a, b > join > end", activities)) as (run, _):
        await run.answer("a", "WITHDRAW")
        opened = await run.task("join")
        await run.answer("b")
        task, message = await run.task("join"), "'join' needs 3 arrivals and has 2. None can come from 'a'."
        assert "has 1." in opened.escalation.message
        assert (task.confirm_id, task.escalation.message, task.config["prompt"]) == (
            opened.confirm_id,
            message,
            message,
        )
        with pytest.raises(trioflow.Conflict, match="has 2"):
            await run.answer("join", "RESUME")


async def test_an_escalation_says_that_an_arrival_was_too_late_for_the_race(autojump_clock):
    activities = {"a": human(), "b": human(), "two": human() | {"join": 2}}
    async with started(flow("start > a, b, two; a, b > two > end; b > end", activities)) as (run, _):
        await run.answer("a")
        await run.answer("b")
        await run.answer("two", "RETURN", target="a")
        await run.lab.crash()
        await run.answer("a", "WITHDRAW")
        assert (await run.task("two")).escalation.message == (
            "'two' needs 2 arrivals and has 1. None can come from 'a'. "
            "What came from 'b' was too late for an earlier race, and does not count."
        )


async def test_an_escalation_says_that_another_match_has_taken_an_arrival(autojump_clock):
    activities = {"listen": LISTEN, "h": human(), "join": human() | {"join": "ALL"}}
    async with started(flow("start > listen, h > join > end", activities)) as (run, _):
        await run.signal("order")
        await run.answer("h")
        await run.signal("order")
        [message] = [task.escalation.message for task in (await run.state()).tasks if task.escalation]
        assert message == "'join' needs 2 arrivals and has 1. What came from 'h' belongs to another pass."


async def test_the_escalation_of_a_join_that_was_jumped_past_can_go_back_to_the_jumper(autojump_clock):
    routes = "start > a, b; a > join if output.action == 'on'; a > end else; b > join > last > end"
    activities = {"a": human("on", "off", operations=["WITHDRAW"]), "b": special("last"), "last": human()}
    async with started(flow(routes, activities | {"join": human() | {"join": 1}})) as (run, _):
        answered = await run.task("a")
        await run.answer("a", action="off")
        await run.answer("b", "SPECIAL_SEND", target="last")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await run.answer("a", action="on")
        assert await open_tasks(run) == ["join", "last"]
        await run.answer("join", "INTERVENE_EXCEPTION", target="b")
        assert [task.escalation for task in (await run.state()).tasks] == [None]
        assert await open_tasks(run) == ["join"]
