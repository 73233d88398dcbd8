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

BOARD = flow(
    "start > legal, finance > director > end", dict.fromkeys(["legal", "finance", "director"], human())
)
AMOUNT = human(fields={"amount": {"type": "number"}})


@pytest.mark.parametrize("crash", [False, True])
async def test_returning_into_one_branch_leaves_the_other_standing(autojump_clock, crash):
    async with started(BOARD) as (run, _):
        await run.answer("legal")
        await run.answer("finance")
        await run.answer("director", "RETURN", target="legal", comment="clause 3")
        if crash:
            await run.lab.crash()
        assert await open_tasks(run) == ["legal"]
        await run.answer("legal")
        assert await open_tasks(run) == ["director"]
        await run.answer("director")
        asked = [each.activity_id for each in await run.log("human_confirm")]
        assert asked == ["legal", "finance", "director", "legal", "director"]
        [earlier] = (await run.history("director"))["runs"]
        assert (earlier["undone"], earlier["operations"][0]["comment"]) == (True, "clause 3")
        assert "RETURNED" in [each.route_action for each in await run.log("flow_route")]
        assert_well_formed(await run.log())


async def test_only_standing_runs_are_return_targets(autojump_clock):
    routes = "start > one; one > three if output.action == 'three'; one > two else; two, three > four > end"
    activities = {"one": human("two", "three"), "two": human(), "three": human(), "four": human()}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("one", action="three")
        await run.answer("three")
        await run.answer("four", "RETURN", target="one")
        await run.answer("one", action="two")
        await run.answer("two")
        assert (await run.task("four")).return_targets == ["one", "two"]
        with pytest.raises(trioflow.Conflict, match="targets are: one, two"):
            await run.answer("four", "RETURN", target="three")
        await run.answer("four", "RETURN")
        assert await open_tasks(run) == ["two"]


async def test_a_payment_keeps_its_key_unless_its_input_changes(autojump_clock):
    activities = {"approve": AMOUNT, "pay": work(value="{{ outputs.approve.data.amount }}"), "check": human()}
    async with started(flow("start > approve > pay > check > end", activities)) as (run, calls):
        for amount in (10, 10):
            await run.answer("approve", data={"amount": amount})
            await run.answer("check", "RETURN", target="approve")
        await run.answer("approve", data={"amount": 20})
        assert await reason(run, "pay") == "repeated_effect"
        await run.answer("pay", "RESUME")
        first, same, changed = calls.keys("pay")
        assert first == same != changed


async def test_a_backward_route_gives_each_round_its_own_key_and_says_where_it_came_from(autojump_clock):
    activities = {
        "a": work(value="{{ returned }}") | sets("n", 1, "add"),
        "b": work(value=7),
        "end": gives("{{ outputs.a }}"),
    }
    main = flow("start > a > b; b < a if n < 3; b > end else", activities, variables={"n": {"default": 0}})
    async with started(main) as (run, calls):
        assert await run.result() == {"from": "b", "by": None, "comment": None, "output": 7}
        assert len(set(calls.keys("b"))) == 3


async def test_work_that_is_not_idempotent_is_not_repeated_after_a_return(autojump_clock):
    activities = {"approve": human(), "pay": work(idempotent=False), "check": human()}
    async with started(flow("start > approve > pay > check > end", activities)) as (run, calls):
        await run.answer("approve")
        await run.answer("check", "RETURN")
        await run.answer("approve")
        assert (await reason(run, "pay"), calls.names) == ("outcome_unknown", ["pay"])
        await run.answer("pay", data="paid before")
        assert ((await run.state()).outputs["pay"], calls.names) == ("paid before", ["pay"])


async def test_going_back_cancels_live_work_children_and_timers(autojump_clock):
    activities = {
        "draft": human(),
        "slow": work(seconds=9),
        "sub": child(),
        "wait": event("TIMER", duration=9),
        "h": human(),
    }
    main = flow("start > draft > slow, sub, wait, h > end", activities)
    async with started(main, flow("start > inner > end", {"inner": human()}, id="child")) as (run, calls):
        await run.answer("draft")
        state = await run.answer("h", "RETURN")
        await trio.sleep(20)
        assert ([each.activity_id for each in (await run.state()).activities], calls.finished) == (
            ["draft"],
            [],
        )
        assert [each.status for each in state.children] == ["terminated"]


async def test_returning_into_and_out_of_a_group(autojump_clock):
    inner = group("start2 > x, y > end2", {"x": human(), "y": human()})
    async with started(
        flow("start > first > g > last > end", {"first": human(), "g": inner, "last": human()})
    ) as (run, _):
        await run.answer("first")
        await run.answer("x", "RETURN", target="first")
        assert await open_tasks(run) == ["first"]
        for activity in ("first", "x", "y"):
            await run.answer(activity)
        await run.answer("last", "RETURN", target="x")
        assert await open_tasks(run) == ["x"]
        await run.answer("x")
        await run.answer("last", "RETURN", target="g")
        assert await open_tasks(run) == ["x", "y"]
        for activity in ("x", "y", "last"):
            await run.answer(activity)
        assert_well_formed(await run.log())


async def test_a_childs_work_keeps_its_keys_when_the_parent_goes_back(autojump_clock):
    main = flow(
        "start > h > sub > check > end",
        {"h": human(), "sub": child("EACH", items=[1, 1, 2]), "check": human()},
    )
    async with started(main, flow("start > pay > end", id="child")) as (run, calls):
        await run.answer("h")
        await run.answer("check", "RETURN", target="h")
        await run.answer("h")
        keys = calls.keys("pay")
        assert (len(set(keys[:3])), set(keys[:3])) == (3, set(keys[3:]))


async def test_a_jump_to_a_join_counts_as_this_branchs_arrival(autojump_clock):
    activities = {"h": special("join"), "other": human(), "join": {"join": "ALL"}}
    async with started(flow("start > h > skipped > join; start > other > join > end", activities)) as (
        run,
        calls,
    ):
        await run.answer("h", "SPECIAL_SEND", target="join")
        assert calls == []
        await run.answer("other")
        assert (calls.names, await status(run)) == (["join"], "completed")


async def test_a_jump_past_a_join_cancels_the_other_branch_and_a_return_brings_it_back(autojump_clock):
    activities = {"h": special("last"), "other": human(), "last": human()}
    async with started(flow("start > h, other > join > last > end", activities)) as (run, calls):
        with pytest.raises(trioflow.InvalidInput, match="one of: last"):
            await run.answer("h", "SPECIAL_SEND", target="join")
        await run.answer("h", "SPECIAL_SEND", target="last")
        assert (await open_tasks(run), calls) == (["last"], [])
        await run.answer("last", "RETURN")
        assert await open_tasks(run) == ["h", "other"]


async def test_recall_undoes_the_updates_and_reopens_the_task(autojump_clock):
    updates = {
        "set": [
            {"variable": "amount", "value": "{{ output.data.amount }}"},
            {"variable": "total", "op": "add", "value": 5},
            {"variable": "notes", "op": "append", "value": "finance"},
        ]
    }
    legal = human() | {
        "set": [
            {"variable": "total", "op": "add", "value": 1},
            {"variable": "notes", "op": "append", "value": "legal"},
        ]
    }
    variables = {"amount": {"default": 0}, "total": {"default": 0}, "notes": {"default": []}}
    activities = {"finance": AMOUNT | updates, "legal": legal, "director": human()}
    async with started(flow("start > finance, legal > director > end", activities, variables=variables)) as (
        run,
        _,
    ):
        sent = (await run.task("finance")).confirm_id
        await run.answer("finance", data={"amount": 9})
        state = await run.answer("legal")
        assert sent in [each.confirm_id for each in state.recallable]
        await run.lab.crash()
        state = await run.operate("WITHDRAW", confirm_id=sent, recall=True)
        assert state.variables == {"amount": 0, "total": 1, "notes": ["legal"]}
        assert [(task.activity_id, task.confirm_id == sent) for task in state.tasks] == [("finance", False)]
        again = state.tasks[0].confirm_id
        await run.answer("finance", data={"amount": 8})
        assert await open_tasks(run) == ["director"]
        with pytest.raises(trioflow.Conflict, match="cannot be recalled"):
            await run.operate("WITHDRAW", confirm_id=sent, recall=True)
        assert again in [each.confirm_id for each in (await run.state()).recallable]


@pytest.mark.parametrize("following", [work(), work(seconds=9)])
async def test_recall_is_too_late_once_a_skill_has_started(autojump_clock, following):
    async with started(
        flow("start > h > p > a > stay > end", {"h": human(), "p": PASS, "a": following, "stay": human()})
    ) as (run, _):
        sent = (await run.task("h")).confirm_id
        assert (await run.answer("h")).recallable == []
        with pytest.raises(trioflow.Conflict, match=r"too late.*'a'"):
            await run.operate("WITHDRAW", confirm_id=sent, recall=True)


@pytest.mark.parametrize("routes", ["start > pay", "start > slow > pay"])
async def test_going_back_to_a_target_on_another_branch_does_not_run_it_twice_at_once(autojump_clock, routes):
    routes += "; start, pay > h; h << pay if output.action == 'back'; h > end else"
    activities = {
        "slow": work(seconds=5),
        "pay": work(seconds=5),
        "h": human("back", "on") | {"join": "EACH"},
    }
    async with started(flow(routes, activities)) as (run, calls):
        await run.answer("h", action="back")
        await trio.sleep(60)
        assert calls.finished.count("pay") == 1


async def test_going_back_to_what_a_jump_passed_over_opens_its_destination_once(autojump_clock):
    routes = "start > h > middle > last; last < middle if output.action == 'back'; last > end else"
    activities = {"h": special("last"), "middle": human(), "last": human("back", "on")}
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("h", "SPECIAL_SEND", target="last")
        await run.answer("last", action="back")
        assert await open_tasks(run) == ["middle"]
        await run.answer("middle")
        assert await open_tasks(run) == ["last"]


async def test_going_back_to_a_parked_join_that_was_jumped_starts_it_once(autojump_clock):
    routes = "start > a, b, c > join > d > end"
    activities = {"c": human(), "join": {**work(value="{{ outputs.a }}{{ outputs.b }}"), "join": "ALL"}}
    async with started(flow(routes, activities | {"d": human()})) as (run, calls):
        await run.operate("WITHDRAW", confirm_id=(await run.task("c")).confirm_id)
        parked = await run.task("join")
        await run.operate("INTERVENE_EXCEPTION", confirm_id=parked.confirm_id, target="d")
        await run.operate("RETURN", confirm_id=(await run.task("d")).confirm_id, target="join")
        assert await open_tasks(run) == ["d"]
        assert calls.names.count("join") == 1
        assert (await run.state()).outputs["join"] == "ab"


async def test_a_recall_at_an_early_join_leaves_the_race_as_it_ended(autojump_clock):
    activities = {"slow": work(seconds=60), "late": work(seconds=5), "first": {**human(), "join": 1}}
    routes = "start > fast, slow, late > first > next > end; late > end"
    async with started(flow(routes, activities | {"next": human()})) as (run, calls):
        answered = await run.task("first")
        await run.answer("first")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await trio.sleep(100)
        assert await open_tasks(run) == ["first"]
        assert calls.names.count("slow") == 1


async def test_a_new_route_to_a_join_that_has_started_does_not_pay_twice(autojump_clock):
    routes = """
        start > order, check; order > pay > end; check > review > end
        check > pay if returned
    """
    async with started(flow(routes, {"review": human()})) as (run, calls):
        await run.operate("RETURN", confirm_id=(await run.task("review")).confirm_id, target="check")
        await run.answer("review")
        assert await status(run) == "completed"
        assert len(set(calls.keys("pay"))) == 1
        assert calls.names.count("order") == 1


async def test_going_back_into_a_group_subscribes_its_listener_once(autojump_clock):
    inner = group(
        "start2 > a, listen; a > listen > heard > end2; a > end2",
        {"listen": event("LISTEN", event="ping"), "a": human()},
    )
    async with started(flow("start > g > review > end", {"g": inner, "review": human()})) as (run, _):
        await run.answer("a")
        await run.operate("RETURN", confirm_id=(await run.task("review")).confirm_id, target="a")
        await run.answer("a")
        events = await run.log()
        assert [each.stage for each in events if each.event_type == "flow_hook"] == ["onRegistered"] * 2


async def test_a_step_that_was_jumped_to_does_not_run_beside_itself_when_its_route_is_taken(autojump_clock):
    routes = "start > a, b; a, b > join > last > end"
    activities = {"a": human(), "b": special("last"), "last": human()}
    async with started(flow(routes, activities | {"join": {"join": "ALL"}})) as (run, _):
        answered = await run.task("a")
        await run.answer("a")
        await run.operate("SPECIAL_SEND", confirm_id=(await run.task("b")).confirm_id, target="last")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await run.answer("a")
        await run.answer("join")
        assert await open_tasks(run) == ["last"]


async def test_going_back_to_a_jumped_join_that_has_since_run_undoes_that_run(autojump_clock):
    routes = """
        start > a, b; a > join if returned; a > review else; b > join > after > end
        join ! repair; review, repair > end
    """
    activities = {"join": {"join": "ALL"}} | {name: human() for name in ("review", "after", "repair")}
    async with started(flow(routes, activities)) as (run, _):
        parked = await run.task("join")
        await run.operate("INTERVENE_EXCEPTION", confirm_id=parked.confirm_id, target="repair")
        await run.operate("RETURN", confirm_id=(await run.task("review")).confirm_id, target="a")
        await run.answer("join")
        assert await open_tasks(run) == ["after", "repair"]
        await run.operate("RETURN", confirm_id=(await run.task("repair")).confirm_id, target="join")
        assert await open_tasks(run) == ["after"]


async def test_a_parked_join_that_was_jumped_and_then_runs_opens_what_follows_once(autojump_clock):
    routes = "start > a, b; a > join if returned; a > review else; b > join > after > end; review > end"
    activities = {"join": {"join": "ALL"}, "review": human(), "after": human()}
    async with started(flow(routes, activities)) as (run, _):
        parked = await run.task("join")
        await run.operate("INTERVENE_EXCEPTION", confirm_id=parked.confirm_id, target="after")
        await run.operate("RETURN", confirm_id=(await run.task("review")).confirm_id, target="a")
        await run.answer("join")
        assert await open_tasks(run) == ["after"]


async def test_a_match_gives_back_the_main_lines_arrival_when_its_own_comes(autojump_clock):
    routes = """
        start, listen > a, b; start > listen; b > join > hold > end
        a > review if output.action == 'off'; a > join else; review > end
    """
    activities = {
        "listen": event("LISTEN", event="ping"),
        "a": human("main", "match", "off"),
        "b": human("main", "match"),
        "review": human(),
        "join": PASS | {"join": "ALL"},
        "hold": human(prompt="{{ outputs.a.action }} and {{ outputs.b.action }}"),
    }
    async with started(flow(routes, activities)) as (run, _):
        await run.answer("a", action="main")
        await run.signal("ping")
        await run.answer("a", action="off")
        [match_b] = [each for each in (await run.state()).tasks if each.activity_id == "b"][1:]
        await run.operate("SEND", confirm_id=match_b.confirm_id, action="match")
        await run.answer("b", action="main")
        await run.operate("RETURN", confirm_id=(await run.task("review")).confirm_id, target="a")
        await run.answer("a", action="match")
        prompts = sorted(each.config["prompt"] for each in (await run.state()).tasks)
        assert prompts == ["main and main", "match and match"]


async def test_a_restart_that_a_pause_holds_is_not_added_again(autojump_clock):
    inner = group(
        "start2 > listen, h; listen > h; h < listen if output.action == 'back'; h > end2 else",
        {"listen": event("LISTEN", event="ping"), "h": human("back", "on") | {"join": "EACH"}},
    )
    async with started(flow("start > g > review > end", {"g": inner, "review": human()})) as (run, _):
        answered = await run.task("h")
        await run.answer("h", action="on")
        await run.operate("PAUSE")
        await run.operate("WITHDRAW", confirm_id=answered.confirm_id, recall=True)
        await run.answer("h", action="back")
        await run.operate("RESUME")
        await run.signal("ping")
        assert await open_tasks(run) == ["h", "h"]


async def test_a_task_that_a_recalled_jump_had_cancelled_does_not_count_as_gone_elsewhere(autojump_clock):
    routes = "start > a, b; a, b, extra > join > last > end; a > extra if output.action == 'more'"
    activities = {"a": human("on", "more"), "b": special("last"), "last": human()}
    async with started(flow(routes, activities)) as (run, _):
        jumper = await run.task("b")
        await run.operate("SPECIAL_SEND", confirm_id=jumper.confirm_id, target="last")
        await run.operate("WITHDRAW", confirm_id=jumper.confirm_id, recall=True)
        await run.answer("a", action="on")
        await run.answer("b")
        assert await open_tasks(run) == ["last"]


async def test_a_jump_over_a_join_that_started_before_a_move_back_opens_its_target_once(autojump_clock):
    routes = """
        start > a, join; a > b if returned; a > review else; b > join > last > end; review > end
    """
    activities = {"b": special("last"), "join": {"join": "ARRIVING"}, "review": human(), "last": human()}
    async with started(flow(routes, activities)) as (run, _):
        await run.operate("RETURN", confirm_id=(await run.task("review")).confirm_id, target="a")
        await run.answer("b", "SPECIAL_SEND", target="last")
        assert await open_tasks(run) == ["last"]


async def test_undoing_a_jump_does_not_restart_what_another_move_back_has_restarted(autojump_clock):
    routes = """
        start > a, b, c; a, b > join > last > end; b, c > review > end
    """
    activities = {"a": special("last"), "b": human(), "last": human(), "review": human()}
    async with started(flow(routes, activities)) as (run, _):
        jumper = await run.task("a")
        await run.operate("SPECIAL_SEND", confirm_id=jumper.confirm_id, target="last")
        stuck = await run.task("review")
        await run.operate("INTERVENE_EXCEPTION", confirm_id=stuck.confirm_id, target="b")
        await run.operate("WITHDRAW", confirm_id=jumper.confirm_id, recall=True)
        assert await open_tasks(run) == ["a", "b"]
