"""What going back does to races, jumps, LISTENs, groups and write conflicts."""

import pytest
import trio

import trioflow
from tests.support import (
    PASS,
    assert_well_formed,
    child,
    event,
    flow,
    gives,
    group,
    human,
    open_tasks,
    reason,
    sets,
    special,
    started,
    status,
    work,
)

LISTEN = event("LISTEN", event="order")
TOTAL = {"total": {"default": 0}}


async def prompts(run, activity):
    return [task.config["prompt"] for task in (await run.state()).tasks if task.activity_id == activity]


async def test_a_jump_over_a_quorum_that_has_fired_is_neither_offered_nor_taken(autojump_clock):
    activities = {"h": special("first", "last"), "first": human() | {"join": 1}, "last": human()}
    async with started(flow("start > quick, h > first > last > end; h > end", activities)) as (run, _):
        assert (await run.task("h")).config["specialTargets"] == ["first"]
        with pytest.raises(trioflow.Conflict, match="No jump can pass 'first'"):
            await run.answer("h", "SPECIAL_SEND", target="last")
        assert await open_tasks(run) == ["first", "h"]


async def test_a_task_that_a_jump_cancelled_is_not_said_to_have_gone_elsewhere(autojump_clock):
    activities = {"a": special("last"), "b": human(), "last": human()}
    routes = "start > a, b, c; a, b > join > last > end; b, c > review > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", "SPECIAL_SEND", target="last")
        assert "'b', whose task was cancelled by a jump" in (await run.task("review")).escalation.message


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


async def test_work_after_a_passed_join_is_cancelled_so_that_the_target_runs_once(autojump_clock):
    routes = "start > a, join; a > b if returned; a > review else; b > join > slow > last > end; review > end"
    activities = {"b": special("last"), "join": {"join": "ARRIVING"}, "review": human(), "slow": human()}
    async with started(flow(routes, activities)) as (run, calls):
        await run.answer("review", "RETURN", target="a")
        await run.answer("b", "SPECIAL_SEND", target="last")
        assert (await status(run), calls.names.count("last")) == ("completed", 1)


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


ORDERS = "start > setup > listen, hold; listen > check > end; hold > end"
CHECKED = {"setup": human(), "hold": human(), "listen": LISTEN, "check": human(prompt="{{ outputs.listen }}")}


@pytest.mark.parametrize("crash", [False, True])
async def test_rework_gives_a_listen_its_signals_again(autojump_clock, crash):
    async with started(flow(ORDERS, CHECKED)) as (run, _):
        await run.answer("setup")
        for order in "abc":
            await run.signal("order", order)
        second = (await run.state()).tasks[2]
        await run.operate("RETURN", confirm_id=second.confirm_id, target="setup")
        if crash:
            await run.lab.crash()
        await run.signal("order", "d")
        await run.answer("setup")
        assert await prompts(run, "check") == ["a", "b", "c", "d"]


async def test_rework_pays_no_finished_match_twice(autojump_clock):
    activities = CHECKED | {"check": work(value="{{ outputs.listen }}")}
    async with started(flow(ORDERS, activities)) as (run, calls):
        await run.answer("setup")
        for order in (1, 2, 2, 3):
            await run.signal("order", order)
        await run.answer("hold", "RETURN", target="setup")
        await run.answer("setup")
        assert [each["undone"] for each in (await run.history("check"))["runs"]] == [True] * 4 + [False] * 3
        keys = calls.keys("check")
        assert (len(set(keys)), sorted(keys[:4]), await open_tasks(run)) == (4, sorted(keys[4:]), ["hold"])


async def test_rework_gives_a_childs_listen_its_signals_again(autojump_clock):
    inner = flow("start > listen, hold; listen > check > end; hold > end", CHECKED, id="child")
    main = flow("start > first > sub, review > end", {"first": human(), "sub": child(), "review": human()})
    async with started(main, inner) as (run, _):
        await run.answer("first")
        await run.signal("order", "a")
        await run.answer("review", "RETURN", target="first")
        await run.answer("first")
        assert await prompts(run, "check") == ["a"]


@pytest.mark.parametrize(("rework", "again"), [(True, ["done", "open"]), (False, []), (None, ["open"])])
async def test_a_backward_route_says_which_signals_come_again(autojump_clock, rework, again):
    text = flow(
        f"{ORDERS} if output.action == 'on'; hold < setup else", CHECKED | {"hold": human("on", "back")}
    )
    said = "" if rework is None else f', "rework": {str(rework).lower()}'
    text = trioflow.FlowText("main", text.text.replace('"backward": true', f'"backward": true{said}'))
    async with started(text) as (run, _):
        await run.answer("setup")
        await run.signal("order", "done")
        await run.answer("check")
        await run.signal("order", "open")
        await run.answer("hold", action="back")
        await run.answer("setup")
        assert await prompts(run, "check") == again


async def test_finished_matches_leave_the_state_and_stay_in_history(autojump_clock):
    activities = CHECKED | {
        "check": work(value="{{ outputs.listen }}") | sets("total", "{{ output }}", "add")
    }
    async with started(flow(ORDERS, activities, variables=TOTAL)) as (run, _):
        await run.answer("setup")
        for order in range(1, 41):
            await run.signal("order", order)
        state, history = await run.state(), await run.history("check")
        assert (state.outputs["check"], state.variables["total"]) == (40, 820)
        assert [each["undone"] for each in history["runs"]] == [False] * 39
        assert await run.lab.engine.host.inspect(run.id, lambda decision: len(decision.family.root.runs)) < 10


async def test_going_back_into_a_group_keeps_its_finished_matches(autojump_clock):
    inner = group(
        "start2 > listen, close; listen > item > end2; close > end2", {"listen": LISTEN, "close": human()}
    )
    async with started(flow("start > g > review > end", {"g": inner, "review": human()})) as (run, calls):
        await run.signal("order")
        await run.answer("close")
        await run.answer("review", "RETURN", target="close")
        await run.signal("order")
        await run.answer("close")
        await run.answer("review")
        assert calls.names == ["item", "item"]
        assert_well_formed(await run.log())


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


async def test_a_match_that_fills_a_quorum_itself_leaves_the_main_line_its_own(autojump_clock):
    routes = "start > listen, h; listen, h > each; listen, each > join > end"
    activities = {"listen": LISTEN, "h": human(), "each": {"join": "EACH"}, "join": {"join": 2}}
    async with started(flow(routes, activities)) as (run, calls):
        await run.signal("order")
        await run.answer("h")
        assert (calls.names.count("join"), await reason(run, "join")) == (1, "join_unreachable")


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


async def test_going_back_into_a_group_that_a_match_started_by_winning_a_race(autojump_clock):
    inner = group("start2 > inner > end2", {"inner": human()}) | {"join": 1}
    activities = {"listen": LISTEN, "h": human(), "g": inner, "review": human()}
    async with started(flow("start > listen, h > g > review > end; h > end", activities)) as (run, _):
        await run.signal("order")
        await run.answer("inner")
        await run.answer("review", "RETURN", target="inner")
        await run.answer("h")
        assert await open_tasks(run) == ["inner"]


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


async def test_going_back_to_what_a_jump_left_out_ends_that_jump_though_it_did_not_lead_here(autojump_clock):
    routes = "start > a, b, c; a > b > c; b > end; c > end if output.action == 'on'; c < b else"
    activities = {"a": special("c"), "b": human() | {"join": "ALL"}, "c": human("on", "back") | {"join": 1}}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", "SPECIAL_SEND", target="c")
        await run.answer("c", action="back")
        assert (await run.task("b")).return_targets == ["a"]


@pytest.mark.parametrize("returns", [1, 2])
async def test_a_race_cancels_the_same_work_in_every_round(autojump_clock, returns):
    activities = {"a": human(), "b": human(), "c": human() | {"join": 2}}
    async with started(flow("start > a, b, c; a > b, c; b > c > end", activities)) as (run, _):
        for _ in range(returns):
            await run.answer("a")
            await run.answer("c", "RETURN", target="a")
        await run.answer("a", "WITHDRAW")
        assert await open_tasks(run) == ["b"]


async def test_going_back_to_a_skipped_join_lets_a_match_that_waits_there_take_its_routes(autojump_clock):
    activities = {"listen": LISTEN, "b": human(), "join": human() | {"join": "ALL"}, "last": human()}
    async with started(flow("start > listen, b > join > last > end", activities)) as (run, _):
        await run.answer("b")
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        await run.signal("order")
        await run.answer("last", "RETURN", target="join")
        assert [(task.activity_id, task.escalation) for task in (await run.state()).tasks] == [("join", None)]


async def test_rework_in_a_match_wins_no_race_that_the_pass_around_it_had_started(autojump_clock):
    activities = {"listen": LISTEN, "b": special("last") | {"join": 1}, "last": human()}
    routes = "start > listen, b, join; listen > b > join > last > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order")
        latest = (await run.state()).tasks[-1]
        await run.operate("SPECIAL_SEND", confirm_id=latest.confirm_id, target="last")
        await run.answer("last", "RETURN", target="b")
        assert await open_tasks(run) == ["b", "b"]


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


async def test_going_back_to_a_target_at_which_a_match_is_working_does_not_start_it_beside_that(
    autojump_clock,
):
    routes = """start > listen, last; listen > check > last
        last < check if output.action == 'back'; last > end else"""
    activities = {"listen": LISTEN, "check": human(), "last": human("back", "on") | {"join": "ARRIVING"}}
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order")
        await run.answer("last", action="back")
        assert await open_tasks(run) == ["check"]
