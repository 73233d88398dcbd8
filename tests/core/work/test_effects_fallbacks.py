"""A call that may have taken effect is not followed unasked by one that stands in for it."""

import pytest
import trio

from tests.core.bank import Bank, banking, pay
from tests.core.work.paying import LOST, PAYING_CHILD, asks_about, both_ways, call, question, wiring
from tests.support import PASS, child, event, flow, group, human
from trioflow import FinalError, RetryableError

FALLBACK = "start > card > end; card ! wire > end"
CARD_AND_WIRE = {"card": pay(), "wire": call("wire")}
IN_A_GROUP = group("start1 > inner > end1", {"inner": pay()}) | {"timeout": 5}
REVIEWED = "start > enter > card > review > end; card ! wire > review"
WITH_PEOPLE = CARD_AND_WIRE | {"enter": human(), "review": human()}


def compensating(text):
    return text._replace(text=text.text.replace('"onError": true', '"onError": true, "rework": false'))


@both_ways
@pytest.mark.parametrize(("answer", "wired"), [("SEND", []), ("RESUME", [100])])
@pytest.mark.parametrize(
    "routes",
    [
        FALLBACK,
        "start > card > end; card ! x > wire > end",
        "start > card > x; card ! x; x > wire if errors.card is defined; x > end else; wire > end",
    ],
    ids=["at once", "later", "after the routes meet"],
)
async def test_an_error_route_from_an_unknown_outcome_asks_before_it_pays(
    autojump_clock, restarts, routes, answer, wired
):
    main, other = flow(routes, CARD_AND_WIRE | {"x": PASS}), Bank()
    async with banking(main, skills=wiring(other), faults=[LOST], restarts=restarts) as (run, bank):
        assert (await question(run, "wire"), other.paid) == (asks_about(100, 100), [])
        assert "Nobody knows" in (await run.task("wire")).escalation.message
        await run.answer("wire", answer)
        await run.result()
        assert (bank.paid, other.paid) == ([100], wired)


@pytest.mark.parametrize(
    ("main", "fault"),
    [
        (flow(FALLBACK, CARD_AND_WIRE), FinalError("Declined")),
        (flow("start > card > wire > end; card ! wire", CARD_AND_WIRE), LOST),
        (compensating(flow(FALLBACK, CARD_AND_WIRE)), LOST),
        (compensating(flow(FALLBACK, CARD_AND_WIRE | {"card": IN_A_GROUP})), "hang"),
    ],
    ids=["nothing happened", "it follows success too", "it compensates", "it compensates a group"],
)
async def test_an_error_route_that_cannot_pay_twice_asks_nobody(autojump_clock, main, fault):
    other = Bank()
    async with banking(main, skills=wiring(other), faults=[fault]) as (run, _):
        await run.result()
        assert other.paid == [100]


@pytest.mark.parametrize(
    ("routes", "card", "fault"),
    [
        (FALLBACK, child(input={"amount": 100}) | {"timeout": 5}, "hang"),
        (FALLBACK, IN_A_GROUP, "hang"),
        (
            "start > card, late > j; j > wire if outputs.card is undefined; j > end else; wire > end",
            pay(),
            "hang",
        ),
    ],
    ids=["child", "group", "race"],
)
async def test_a_payment_that_was_cut_short_is_not_replaced_unasked(autojump_clock, routes, card, fault):
    activities = CARD_AND_WIRE | {
        "card": card,
        "late": event("TIMER", duration=5),
        "j": PASS | {"join": 1},
    }
    other = Bank()
    async with banking(flow(routes, activities), PAYING_CHILD, skills=wiring(other), faults=[fault]) as (
        run,
        _,
    ):
        await trio.sleep(10)
        assert (await question(run, "wire"), other.paid) == (asks_about(100, 100), [])


@pytest.mark.parametrize("answer", ["SEND", "RESUME"])
async def test_an_answer_about_a_notice_does_not_allow_the_fallback(autojump_clock, answer):
    main = flow("start > card > end; card ! mail > wire > end", CARD_AND_WIRE | {"mail": call("mail", 0)})
    async with banking(main, skills=wiring(Bank()), faults=[LOST]) as (run, _):
        await run.answer("mail", answer)
        assert await question(run, "wire") == asks_about(100, 100)


@both_ways
@pytest.mark.parametrize("fault", [LOST, RetryableError("Busy"), FinalError("Declined")], ids=repr)
async def test_a_payment_that_fails_when_rework_repeats_it_has_still_been_made(
    autojump_clock, restarts, fault
):
    main, other = flow(REVIEWED, WITH_PEOPLE), Bank()
    async with banking(main, skills=wiring(other), faults=[None, fault], restarts=restarts) as (run, bank):
        await run.answer("enter")
        await run.answer("review", "RETURN", target="card")
        assert (bank.paid, other.paid) == ([100], [])
        assert await question(run, "wire") == asks_about(100, 100)


async def test_a_branch_that_is_late_for_the_payment_will_not_repeat_it(autojump_clock):
    routes = "start > first, late; first, late > card > end; late > end; card ! wire > end"
    main, other = flow(routes, CARD_AND_WIRE | {"card": pay() | {"join": 1}, "late": human()}), Bank()
    async with banking(main, skills=wiring(other), faults=[LOST]) as (run, bank):
        assert (bank.paid, other.paid) == ([100], [])
        assert await question(run, "wire") == asks_about(100, 100)


async def test_a_jump_from_an_unknown_outcome_asks_before_it_pays(autojump_clock):
    routes = "start > card > end if output; card > wire else; wire > end"
    other = Bank()
    async with banking(flow(routes, CARD_AND_WIRE), skills=wiring(other), faults=[LOST]) as (run, _):
        await run.answer("card", "INTERVENE_EXCEPTION", target="wire")
        assert (await question(run, "wire"), other.paid) == (asks_about(100, 100), [])


@pytest.mark.parametrize("is_compensating", [False, True])
async def test_a_group_that_paid_and_then_failed_asks_unless_its_route_compensates(
    autojump_clock, is_compensating
):
    card = group("start1 > inner > sign > end1", {"inner": pay(), "sign": human()}) | {"timeout": 5}
    main, other = flow(FALLBACK, CARD_AND_WIRE | {"card": card}), Bank()
    async with banking(compensating(main) if is_compensating else main, skills=wiring(other)) as (_, bank):
        await trio.sleep(10)
        assert (bank.paid, other.paid) == ([100], [100] * is_compensating)


async def test_compensating_a_group_does_not_free_its_payment(autojump_clock):
    main = compensating(flow(REVIEWED, WITH_PEOPLE | {"card": IN_A_GROUP}))
    async with banking(main, skills=wiring(Bank()), faults=["hang"]) as (run, bank):
        await run.answer("enter")
        await trio.sleep(10)
        await run.answer("review", "RETURN", target="card")
        await run.task("review")
        assert (bank.paid, len(bank.keys)) == ([100], 2)
