"""The matches of a LISTEN: what going back does to them, and how they meet the pass around them."""

import pytest

import trioflow
from tests.core.flow.support import CHECKED, LISTEN, ORDERS, TOTAL, prompts
from tests.support import (
    assert_well_formed,
    child,
    flow,
    group,
    human,
    open_tasks,
    sets,
    special,
    started,
    work,
)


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


async def test_going_back_to_a_skipped_join_lets_a_match_that_waits_there_take_its_routes(autojump_clock):
    activities = {"listen": LISTEN, "b": human(), "join": human() | {"join": "ALL"}, "last": human()}
    async with started(flow("start > listen, b > join > last > end", activities)) as (run, _):
        await run.answer("b")
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        await run.signal("order")
        await run.answer("last", "RETURN", target="join")
        assert [(task.activity_id, task.escalation) for task in (await run.state()).tasks] == [("join", None)]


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


async def test_the_oldest_match_has_the_first_pick_even_against_one_in_a_further_pass(autojump_clock):
    routes = "start > h, gate, listen; gate > listen; listen, h > join > end"
    activities = {"h": human(), "gate": human(), "listen": LISTEN | {"join": "EACH"}}
    activities["join"] = human(prompt="{{ outputs.listen }}") | {"join": "ALL"}
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order", "old")
        await run.answer("gate")
        await run.signal("order", "new")
        await run.answer("h")
        assert [task.config["prompt"] for task in (await run.state()).tasks if not task.escalation] == ["old"]


async def test_a_match_whose_own_race_was_reworked_leaves_the_state_too(autojump_clock):
    routes = """start > listen, hold; listen > quick, slow > first; hold > end
        first < quick if not returned; first > end else"""
    activities = {"listen": LISTEN, "hold": human(), "slow": human(), "first": {"join": 1}}
    guards = {"maxBackward": 99, "maxGlobalBackward": 99}
    async with started(flow(routes, activities, guards=guards)) as (run, calls):
        for _ in range(10):
            await run.signal("order")
        assert calls.names.count("first") == 20
        assert await run.lab.engine.host.inspect(run.id, lambda decision: len(decision.family.root.runs)) < 15


async def test_a_match_takes_no_outer_arrival_for_an_input_that_a_pass_within_it_can_reach(autojump_clock):
    routes = "start > listen, each, hold; listen > each, check, last; check > each > last > end; hold > end"
    each = human(prompt="{{ outputs.check.by | default('first') }}") | {"join": "EACH"}
    activities = {"listen": LISTEN, "hold": human(), "check": human(), "each": each}
    async with started(flow(routes, activities | {"last": human() | {"join": "ALL"}})) as (run, _):
        await run.signal("order")
        await run.answer("check")
        outer, first, further = [task for task in (await run.state()).tasks if task.activity_id == "each"]
        await run.operate("WITHDRAW", confirm_id=first.confirm_id)
        await run.operate("SEND", confirm_id=outer.confirm_id)
        assert await open_tasks(run) == ["each", "hold"]
        await run.operate("SEND", confirm_id=further.confirm_id)
        last = [task for task in (await run.state()).tasks if task.activity_id == "last"]
        assert ["check" in task.return_targets for task in last if not task.escalation] == [True]


async def test_going_back_starts_a_target_whose_arrival_a_match_has_taken(autojump_clock):
    routes = """start > first > listen, both, side; listen > both > last; side > last
        last > end if output.action == 'on'; last < both else; start > hold > end"""
    activities = {name: human() for name in ("first", "side", "hold")} | {"listen": LISTEN}
    activities |= {"both": human() | {"join": "ALL"}, "last": human("on", "back") | {"join": "EACH"}}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("first")
        await run.signal("order")
        await run.answer("both", "WITHDRAW")
        await run.answer("side")
        await run.answer("last", action="back")
        await run.lab.crash()
        assert (await run.task("both")).escalation is None
        await run.answer("both", "RETURN", target="first")
        assert await open_tasks(run) == ["first", "hold"]


async def test_a_match_escalates_only_when_the_others_have_taken_their_arrivals(autojump_clock):
    activities = CHECKED | {"outer": human(), "join": human()}
    routes = "start > listen, outer; listen > check, join; check, outer > join > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order")
        await run.answer("check", "WITHDRAW")
        await run.signal("order")
        await run.answer("check")
        await run.answer("outer")
        tasks = (await run.state()).tasks
        assert [task.return_targets for task in tasks if task.escalation] == [["check"]]


async def test_an_outer_jump_is_an_arrival_in_a_matchs_race(autojump_clock):
    routes = "start > listen, h; listen > first; h > first > middle > two; first > two > end"
    activities = {"listen": LISTEN, "h": special("two"), "two": human() | {"join": 2}}
    activities |= {"first": human() | {"join": "EACH"}, "middle": human()}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("h", "SPECIAL_SEND", target="two")
        await run.signal("order")
        await run.answer("first")
        await run.answer("middle", "WITHDRAW")
        assert (await run.task("two")).escalation is None


async def test_going_back_to_a_race_that_a_match_won_keeps_the_outer_late_arrival(autojump_clock):
    routes = "start > a, listen, two; listen, a > two > last > end; a > end"
    activities = {"listen": LISTEN, "a": human(), "two": human() | {"join": 2}, "last": human()}
    async with started(flow(routes, activities)) as (run, _):
        await run.signal("order")
        await run.answer("two")
        await run.signal("order")
        await run.answer("a")
        await run.answer("last", "RETURN", target="two")
        assert [task.return_targets for task in (await run.state()).tasks if task.escalation] == [[]]


async def test_a_matchs_escalation_stays_open_when_another_match_takes_what_it_lacks(autojump_clock):
    activities = CHECKED | {"join": human() | {"join": "ALL"}, "last": human()}
    routes = "start > listen, join; listen > check, join; check > join > last > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        await run.signal("order")
        [first] = [task for task in (await run.state()).tasks if task.escalation]
        await run.signal("order")
        newer = [task for task in (await run.state()).tasks if task.activity_id == "check"][-1]
        await run.operate("SEND", confirm_id=newer.confirm_id)
        await run.answer("last", "RETURN", target="join")
        assert await open_tasks(run) == ["check", "join", "join"]
        assert [task.confirm_id for task in (await run.state()).tasks if task.escalation] == [
            first.confirm_id
        ]


@pytest.mark.parametrize(
    "last", [human(), group("start2 > ask > end2", {"ask": human()})], ids=["task", "group"]
)
async def test_going_back_to_a_join_takes_back_the_outer_jump_past_it_too(autojump_clock, last):
    activities = {"listen": LISTEN, "hold": human(), "join": human() | {"join": "ALL"}, "last": last}
    routes = "start > listen, join; listen > join, hold; join > last > end; hold > end"
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        await run.signal("order")
        await run.answer("join", "INTERVENE_EXCEPTION", target="last")
        *_, inner = (await run.state()).tasks
        await run.operate("RETURN", confirm_id=inner.confirm_id, target="join")
        assert await open_tasks(run) == ["hold", "join"]
