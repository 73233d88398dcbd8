"""Rework gives a call its earlier key, a loop gives a new one, and the guard asks when that is unclear."""

import pytest
import trio

from tests.core.bank import banking, pay
from tests.core.explored_flows import explorer_of
from tests.core.work.paying import (
    COUNTER,
    ENTER,
    ENTERED,
    LOST,
    REVIEWED,
    asks_about,
    both_ways,
    enter,
    enter_again,
    idempotent_or_not,
    question,
    with_rework,
)
from tests.support import (
    PASS,
    child,
    event,
    flow,
    group,
    human,
    open_tasks,
    reason,
    sets,
    special,
    work,
)
from trioflow.sim.verify import Budget
from trioflow.sim.verify.bank import Bank

INSTALMENTS = {"reset": PASS | sets("n", 0), "count": PASS | sets("n", 1, "add"), "review": human()}


@both_ways
@pytest.mark.parametrize(("amount", "paid"), [("{{ n }}", [1, 2, 3]), (5, [5, 5, 5])])
async def test_rework_to_before_a_loop_finds_every_round(autojump_clock, restarts, amount, paid):
    routes = "start > reset > count > pay; pay < count if n < 3; pay > review else; review > end"
    main = flow(routes, INSTALMENTS | {"pay": pay(amount)}, variables=COUNTER, guards={"maxBackward": 9})
    async with banking(main, restarts=restarts) as (run, bank):
        for _ in range(2):
            await run.answer("review", "RETURN", target="reset")
        assert (bank.paid, bank.keys) == (paid, bank.keys[:3] * 3)


@both_ways
async def test_rework_inside_a_round_leaves_the_earlier_rounds_alone(autojump_clock, restarts):
    routes = "start > pay > review; review < pay if n < 3; review > end else"
    main = flow(routes, {"pay": pay(5), "review": human() | sets("n", 1, "add")}, variables=COUNTER)
    async with banking(with_rework(main, False), restarts=restarts) as (run, bank):
        await run.answer("review")
        await run.answer("review", "RETURN", target="pay")
        await run.answer("review")
        first, second, second_again, third = bank.keys
        assert (bank.paid, second) == ([5, 5, 5], second_again) and len({first, second, third}) == 3


@both_ways
@idempotent_or_not
async def test_an_error_route_back_to_a_payment_with_a_lost_reply_pays_once(
    autojump_clock, restarts, idempotent
):
    main = flow("start > go > pay > end; pay !< pay", {"go": human(), "pay": pay()})
    async with banking(main, faults=[LOST], idempotent=idempotent, restarts=restarts) as (run, bank):
        await run.answer("go")
        if not idempotent:
            assert (await reason(run, "pay"), len(bank.keys)) == ("outcome_unknown", 1)
            await run.answer("pay", "RESUME")
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([100], 2)


REDO = flow(
    "start > enter > pay > review; review < enter if output.action == 'redo'; review > end else",
    {"enter": ENTER, "pay": pay(ENTERED), "review": human("redo", "fine")},
)


@both_ways
@pytest.mark.parametrize(("answer", "paid"), [("SEND", [100]), ("RESUME", [100, 100])])
async def test_a_backward_route_that_undoes_an_answer_and_does_not_say_why_asks(
    autojump_clock, restarts, answer, paid
):
    async with banking(REDO, restarts=restarts) as (run, bank):
        await enter(run, 100)
        await run.answer("review", action="redo")
        await enter(run, 100)
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])
        assert "`rework: true`" in (await run.task("pay")).escalation.message
        await run.answer("pay", answer)
        assert (bank.paid, (await run.state()).outputs["pay"]) == (paid, "paid 100")


@pytest.mark.parametrize(("rework", "paid"), [(True, [100]), (False, [100, 100])])
async def test_a_backward_route_that_says_why_asks_nobody(autojump_clock, rework, paid):
    async with banking(with_rework(REDO, rework)) as (run, bank):
        await enter(run, 100)
        await run.answer("review", action="redo")
        await enter(run, 100)
        assert (bank.paid, await open_tasks(run)) == (paid, ["review"])


async def test_an_answer_inside_a_child_makes_a_backward_route_unclear_too(autojump_clock):
    main = flow("start > pay > sub; sub < pay if true; sub > end else", {"pay": pay(), "sub": child()})
    async with banking(main, flow("start > ask > end", {"ask": human()}, id="child")) as (run, _):
        await run.answer("ask")
        assert await question(run) == asks_about(100, 100)


TOTAL = {"add": PASS | sets("n", 100, "add"), "pay": pay("{{ n }}"), "review": human()}


@both_ways
async def test_a_total_that_grew_in_rework_asks(autojump_clock, restarts):
    main = flow("start > add > pay > review > end", TOTAL, variables=COUNTER)
    async with banking(main, restarts=restarts) as (run, bank):
        await run.answer("review", "RETURN", target="add")
        assert (await question(run), bank.paid) == (asks_about(100, 200), [100])
        [noted] = (await run.history("pay"))["escalations"]
        assert (noted["earlierInput"], noted["input"]) == ({"amount": 100}, {"amount": 200})
        await run.answer("pay", "INTERVENE_EXCEPTION", variables={"n": 100})
        assert (bank.paid, await open_tasks(run)) == ([100], ["review"])


@both_ways
async def test_a_total_inside_a_group_that_retries_is_paid_once(autojump_clock, restarts):
    inner = group("start1 > add > pay > review > end1", TOTAL) | {"timeout": 60, "retry": {"attempts": 2}}
    async with banking(flow("start > g > end", {"g": inner}, variables=COUNTER)) as (run, bank):
        if restarts:
            await run.lab.crash()
        await trio.sleep(70)
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([100], 2, ["review"])


@both_ways
async def test_a_groups_retry_finds_every_round_of_a_loop_inside_it(autojump_clock, restarts):
    routes = "start1 > count > pay; pay < start1 if n % 2 == 1; pay > slow else; slow > end1"
    inner = group(routes, {"count": PASS | sets("n", 1, "add"), "pay": pay(5), "slow": human()})
    main = flow(
        "start > g > end", {"g": inner | {"timeout": 60, "retry": {"attempts": 2}}}, variables=COUNTER
    )
    async with banking(main, restarts=restarts) as (run, bank):
        await run.operate("PAUSE")
        await run.operate("RESUME")
        await trio.sleep(70)
        assert (bank.paid, len(bank.keys)) == ([5, 5], 4)


async def test_each_undone_call_is_asked_about_once_and_keeps_its_key(autojump_clock):
    main = flow(REVIEWED, {"enter": ENTER, "pay": pay(ENTERED), "review": human()}, guards={"maxBackward": 9})
    async with banking(main) as (run, bank):
        await enter(run, 100)
        await enter_again(run, 200)
        await run.answer("pay", "RESUME")
        await enter_again(run, 300)
        assert await question(run) == asks_about(200, 300)
        await run.answer("pay")
        await enter_again(run, 400)
        assert await question(run) == asks_about(200, 400)
        await run.answer("pay", "INTERVENE_EXCEPTION", target="enter")
        await enter(run, 100)
        assert (bank.paid, await open_tasks(run)) == ([100, 200], ["review"])


@pytest.mark.parametrize("kind", ["group", "child"])
async def test_work_that_a_jump_cancelled_after_it_paid_pays_once(autojump_clock, kind):
    inner = {"pay": pay(), "hold": human()}
    paying_work = group("start1 > pay > hold > end1", inner) if kind == "group" else child()
    activities = {"boss": special("review"), "w": paying_work, "j": PASS, "review": human()}
    flows = (
        flow("start > boss, w > j > review > end", activities),
        flow("start > pay > hold > end", inner, id="child"),
    )
    async with banking(*flows) as (run, bank):
        await run.answer("boss", "SPECIAL_SEND", target="review")
        await run.answer("review", "RETURN", target="boss")
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([100], 2, ["boss", "hold"])


@pytest.mark.parametrize(
    "failing",
    [work(fails=1), human() | {"timeout": 5}, child() | {"timeout": 5}],
    ids=["skill", "task", "child"],
)
async def test_going_back_some_steps_after_a_failure_asks_before_it_pays_again(autojump_clock, failing):
    activities = {"pay": pay(), "ship": failing, "wait": event("TIMER", duration=60)}
    main = flow("start > pay > ship > end; ship ! wait < pay", activities)
    async with banking(main, flow("start > ask > end", {"ask": human()}, id="child")) as (run, bank):
        await trio.sleep(600)
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])


async def test_a_lost_reply_that_goes_back_by_way_of_a_timer_asks_nobody(autojump_clock):
    main = flow("start > pay > end; pay ! wait < pay", {"pay": pay(), "wait": event("TIMER", duration=60)})
    async with banking(main, faults=[LOST]) as (run, bank):
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([100], 2)


async def test_a_wait_that_rework_undid_takes_a_new_signal(autojump_clock):
    activities = {"enter": ENTER, "signed": event("WAIT", event="signed"), "pay": pay(), "review": human()}
    async with banking(flow("start > enter > signed > pay > review > end", activities)) as (run, bank):
        await enter(run, 1)
        await run.signal("signed")
        await enter_again(run, 2)
        assert await open_tasks(run) == []
        await run.signal("signed")
        assert (bank.paid, await open_tasks(run)) == ([100], ["review"])


@both_ways
@pytest.mark.parametrize("rework", [False, None])
async def test_the_next_instalment_does_not_take_the_key_of_one_whose_outcome_is_unknown(
    autojump_clock, restarts, rework
):
    routes = "start > go > pay > review; pay ! review; review < pay if n < 3; review > end else"
    activities = {"go": human(), "pay": pay(5), "review": human() | sets("n", 1, "add")}
    main = flow(routes, activities, variables=COUNTER)
    main = main if rework is None else with_rework(main, rework)
    async with banking(main, faults=[LOST], restarts=restarts) as (run, bank):
        await run.answer("go")
        await run.answer("review")
        assert (await question(run), len(bank.keys)) == (asks_about(5, 5), 1)
        await run.answer("pay", "RESUME")
        if rework is False:
            await run.answer("review")
            assert (bank.paid, await open_tasks(run)) == ([5, 5, 5], ["review"])
            await run.answer("review", "RETURN", target="go")
            await run.answer("go")
            assert (bank.paid, await open_tasks(run)) == ([5, 5, 5], ["review"])
        else:
            assert bank.paid == [5, 5]


async def test_the_next_instalment_does_not_take_the_key_of_one_that_rework_left_behind(autojump_clock):
    routes = (
        "start > round > enter > pay if output.data.amount; enter > review else; pay > review;"
        "review < round if true; review > end else"
    )
    main = flow(routes, {"round": PASS, "enter": ENTER, "pay": pay(5), "review": human()})
    async with banking(with_rework(main, False)) as (run, bank):
        await enter(run, 1)
        await enter_again(run, 0)
        await run.answer("review")
        await enter(run, 1)
        assert (await question(run), len(bank.keys)) == (asks_about(5, 5), 1)


def test_every_short_story_of_a_loop_with_two_ways_to_pay_satisfies_the_bank():
    routes = (
        "start > enter > card if output.action == 'a'; enter > wire else; card, wire > more; card ! more;"
        "more < enter if output.action == 'a'; more > end else"
    )
    activities = dict.fromkeys(("enter", "more"), human("a", "b", operations=["RETURN"]))
    activities |= {"card": work(skill="pay"), "wire": work(skill="send")}
    budget = Budget(moves_back=2, detours=0, retries=0, depth=8, states=4_000)
    result = explorer_of([with_rework(flow(routes, activities), False)], budget, observers=[Bank()]).explore()
    assert not result.findings, str(result)


async def test_a_backward_route_that_undoes_a_delegates_answer_asks(autojump_clock):
    async def judge():
        return "redo"

    review = human("ok", "redo", operations=["DELEGATE_H2T"], delegateSkill="judge")
    routes = "start > pay > review; review > end if output.action == 'ok'; review < pay else"
    async with banking(flow(routes, {"pay": pay(), "review": review}), skills={"judge": judge}) as (
        run,
        bank,
    ):
        await run.answer("review", "DELEGATE_H2T")
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])
