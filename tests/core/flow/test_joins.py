import pytest
import trio

import trioflow
from tests.support import (
    PASS,
    assert_well_formed,
    event,
    flow,
    gives,
    group,
    human,
    open_tasks,
    reason,
    started,
    status,
    work,
)

REVIEW = human("approve", "reject")
APPROVED = "output.action == 'approve'"
TWO_REVIEWS = f"""start > legal, finance; legal > sign if {APPROVED}; legal > end2 else
    finance > sign > end"""


async def test_a_join_waits_for_a_slow_branch_with_a_condition_in_it(autojump_clock):
    routes = (
        "start > fast > join; start > slow; slow > x if output == 'slow'; slow > y else; x, y > join > end"
    )
    activities = {"slow": work(seconds=5), "end": gives("{{ outputs.fast }} {{ outputs.x }}")}
    async with started(flow(routes, activities)) as (run, calls):
        assert await run.result() == "fast x"
        assert calls.names.count("join") == 1


@pytest.mark.parametrize("join", [None, "ALL"])
async def test_an_error_route_that_bypasses_the_join(autojump_clock, join):
    activities = {"b": work(seconds=1, fails=1), "join": {"join": join}}
    async with started(flow("start > a, b > join > end; b ! end2", activities)) as (run, calls):
        assert "join" not in calls.names
        await trio.sleep(2)
        if join == "ALL":
            assert await reason(run, "join") == "join_unreachable"
            with pytest.raises(trioflow.Conflict, match="SEND starts it"):
                await run.answer("join", "RESUME")
            await run.answer("join")
        await run.result()
        assert calls.names.count("join") == 1
        assert_well_formed(await run.log())


async def test_going_back_to_before_the_fork_clears_the_other_arrival(autojump_clock):
    routes = f"""start > draft > legal, finance; finance > sign > end
        legal > sign if {APPROVED}; legal << draft else"""
    async with started(flow(routes, {"legal": REVIEW, "finance": human()})) as (run, calls):
        await run.answer("finance")
        assert calls.names == ["draft"]
        await run.answer("legal", action="reject")
        await run.answer("legal", action="approve")
        assert (calls.names, await open_tasks(run)) == (["draft", "draft"], ["finance"])
        await run.answer("finance")
        assert calls.names == ["draft", "draft", "sign"]


@pytest.mark.parametrize("legal_first", [True, False])
@pytest.mark.parametrize("answer", [{"operation": "SEND", "action": "reject"}, {"operation": "WITHDRAW"}])
async def test_a_rejection_does_not_let_the_other_approval_through(autojump_clock, answer, legal_first):
    async with started(flow(TWO_REVIEWS, {"legal": REVIEW, "finance": human()})) as (run, calls):
        for activity, given in [("legal", answer), ("finance", {})][:: 1 if legal_first else -1]:
            await run.answer(activity, **given)
        assert (calls, await reason(run, "sign")) == ([], "join_unreachable")
        await run.answer("sign", "INTERVENE_EXCEPTION", target="legal")
        await run.answer("legal", action="approve")
        assert (calls.names, await status(run)) == (["sign"], "completed")


async def test_writing_arriving_allows_it(autojump_clock):
    activities = {"legal": REVIEW, "finance": human(), "sign": {"join": "ARRIVING"}}
    async with started(flow(TWO_REVIEWS, activities)) as (run, calls):
        await run.answer("legal", action="reject")
        await run.answer("finance")
        assert calls.names == ["sign"]


async def test_a_person_choosing_between_two_paths_is_not_a_rejection(autojump_clock):
    routes = f"start > h, other; h > x if {APPROVED}; h > y else; x, y, other > join > end"
    async with started(flow(routes, {"h": REVIEW})) as (run, calls):
        await run.answer("h", action="reject")
        assert calls.names == ["other", "y", "join"]


async def test_two_joins_after_a_skipped_branch_that_can_be_gone_back_into(autojump_clock):
    routes = f"""start > fork > a, c; fork > optional if false
        a, optional > first; first, c > second > check
        check << optional if not {APPROVED}; check > end else"""
    async with started(flow(routes, {"fork": PASS, "check": REVIEW})) as (run, calls):
        assert calls.names[-2:] == ["first", "second"]
        await run.answer("check", action="reject")
        assert calls.names[4:] == ["optional", "first", "second"]
        await run.answer("check", action="approve")
        assert await status(run) == "completed"


async def test_a_backward_route_that_could_fill_an_input_holds_the_join(autojump_clock):
    routes = f"""start > a, b; a > join > end; b > join if returned; b > h else
        h << b if {APPROVED}; h > end2 else"""
    async with started(flow(routes, {"h": REVIEW})) as (run, calls):
        assert "join" not in calls.names
        await run.answer("h", action="approve")
        assert calls.names.count("join") == 1


async def test_each_starts_for_every_arrival(autojump_clock):
    async with started(flow("start > a, b, c > join > end", {"join": {"join": "EACH"}})) as (run, calls):
        assert len(set(calls.keys("join"))) == 3
        assert await status(run) == "completed"


async def test_a_number_cancels_only_the_work_that_could_only_have_led_here(autojump_clock):
    routes = "start > a, b, loser, useful > join > end; useful > end2"
    activities = {
        "b": work(seconds=1),
        "loser": work(seconds=5),
        "useful": work(seconds=5),
        "join": {"join": 2},
    }
    async with started(flow(routes, activities)) as (run, calls):
        await run.result()
        assert calls.finished == ["a", "b", "join", "useful"]
        assert_well_formed(await run.log())


async def test_a_number_that_cannot_be_reached_escalates(autojump_clock):
    activities = {"b": work(fails=1), "c": work(fails=1), "join": {"join": 2}}
    async with started(flow("start > a, b, c > join > end; b, c ! end2", activities)) as (run, _):
        assert await reason(run, "join") == "join_unreachable"


async def test_a_join_that_was_started_by_hand_does_not_start_again_for_a_late_arrival(autojump_clock):
    activities = {"b": work(fails=1), "late": human(), "join": {"join": "ALL"}}
    async with started(flow("start > a, b, late > join > end; b ! end2; late > end2", activities)) as (
        run,
        calls,
    ):
        await run.answer("join")
        await run.answer("late")
        assert (calls.names.count("join"), await status(run)) == (1, "completed")


async def test_an_escalated_activity_is_live_work(autojump_clock):
    async with started(flow("start > a, b > join > end", {"b": work(fails=1)})) as (run, calls):
        assert (await open_tasks(run), "join" in calls.names) == (["b"], False)
        await run.answer("b", "RESUME")
        assert calls.names.count("join") == 1


async def test_matches_of_a_listen_never_pair_and_go_back_apart(autojump_clock):
    routes = "start > stay > end; start > listen > quick, prepare; prepare > ask; quick, ask > join > end2"
    activities = {
        "stay": human(),
        "listen": event("LISTEN", event="order"),
        "ask": human(prompt="{{ outputs.listen }}"),
        "join": work(value="{{ outputs.listen }}")
        | {"set": [{"variable": "done", "op": "append", "value": "{{ output }}"}]},
    }
    async with started(flow(routes, activities, variables={"done": {"default": []}})) as (run, calls):

        async def asks():
            return {
                t.config["prompt"]: t.confirm_id for t in (await run.state()).tasks if t.activity_id == "ask"
            }

        await run.signal("order", "one")
        await run.signal("order", "two")
        before = await asks()
        await run.operate("RETURN", confirm_id=before["two"], target="prepare")
        after = await asks()
        assert (after["one"] == before["one"], after["two"] == before["two"]) == (True, False)
        await run.operate("SEND", confirm_id=after["two"])
        state = await run.operate("SEND", confirm_id=after["one"])
        assert state.variables["done"] == ["two", "one"]
        assert (calls.names.count("quick"), calls.names.count("prepare")) == (2, 3)


async def test_a_quorum_that_a_match_reached_absorbs_the_main_lines_late_arrival(autojump_clock):
    routes = """
        start > listen, slow, join; listen > slow, join; slow > join, end
        join < join if output.action == 'again'; join > end else
    """
    activities = {"listen": event("LISTEN", event="ping"), "slow": human()}
    async with started(flow(routes, activities | {"join": human("again", "on") | {"join": 2}})) as (run, _):
        await run.signal("ping")
        asked = await run.task("join")
        main, matched = [each for each in (await run.state()).tasks if each.activity_id == "slow"]
        for each in (matched, main):
            await run.operate("SEND", confirm_id=each.confirm_id)
        assert [each.type for each in (await run.state()).tasks] == ["CHOICE"]
        await run.operate("SEND", confirm_id=asked.confirm_id, action="again")
        assert [each.type for each in (await run.state()).tasks] == ["CHOICE"]


async def test_hundreds_of_matches_that_come_at_once_each_join_their_own_work(autojump_clock):
    routes = "start > gate > listen, hold; listen > a, b > join > end; hold > end"
    activities = {
        "gate": human(),
        "hold": human(),
        "listen": event("LISTEN", event="ping"),
        "a": work(value="{{ outputs.listen }}", seconds="{{ outputs.listen % 7 }}"),
        "b": work(value="{{ outputs.listen }}", seconds="{{ outputs.listen % 5 }}"),
        "join": work(skill="pair", a="{{ outputs.a }}", b="{{ outputs.b }}"),
    }
    pairs = []

    async def pair(a, b):
        pairs.append((a, b))

    async with started(flow(routes, activities), skills={"pair": pair}) as (run, _):
        for number in range(300):
            await run.signal("ping", number)
        await run.answer("gate")
        await trio.sleep(10)
        assert sorted(pairs) == [(number, number) for number in range(300)]


async def test_a_deadlock_in_a_group_is_escalated_there_and_not_at_the_join_after_it(autojump_clock):
    routes = """
        start2 > listen, a, b; listen > a, b; a, b > end2
        a !< listen; b !< listen
    """
    inner = group(routes, {"listen": event("LISTEN", event="ping")})
    activities = {"g": inner, "last": human()}
    async with started(flow("start > g, join; g > join > c > last > end", activities)) as (run, _):
        [stuck] = await open_tasks(run)
        assert stuck in ("a", "b") and await reason(run, stuck) == "join_unreachable"
        await run.operate("SEND", confirm_id=(await run.task(stuck)).confirm_id)
        assert await open_tasks(run) == ["last"]


async def test_a_match_that_completes_a_stuck_join_closes_its_escalation(autojump_clock):
    activities = {"listen": event("LISTEN", event="go"), "join": {"join": "ALL"}}
    async with started(flow("start > listen, join; listen > join > end", activities)) as (run, calls):
        assert await reason(run, "join") == "join_unreachable"
        await run.signal("go")
        assert (calls.names, await status(run)) == (["join"], "completed")


async def test_a_late_branch_that_is_recalled_and_sent_again_does_not_start_the_join_again(autojump_clock):
    activities = {"h": human(), "stay": human(), "join": {"join": 1}}
    async with started(flow("start > a, h > join > end; h > stay > end", activities)) as (run, calls):
        sent = (await run.task("h")).confirm_id
        await run.answer("h")
        await run.operate("WITHDRAW", confirm_id=sent, recall=True)
        await run.answer("h")
        assert calls.names == ["a", "join"]
