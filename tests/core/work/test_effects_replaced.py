"""No call is made unasked while another that it may replace is left standing."""

import pytest

from tests.core.bank import banking, pay
from tests.core.work.paying import (
    ENTER,
    ENTERED,
    PAYING_CHILD,
    asks_about,
    both_ways,
    enter,
    enter_again,
    question,
)
from tests.support import (
    child,
    flow,
    group,
    human,
    open_tasks,
)

BILL = child(input={"amount": ENTERED})


@both_ways
@pytest.mark.parametrize("payment", [pay(ENTERED), BILL], ids=["task", "child"])
@pytest.mark.parametrize(("answer", "paid"), [("SEND", [100]), ("RESUME", [100, 900])])
async def test_rework_that_reaches_the_same_call_by_another_route_asks(
    autojump_clock, restarts, payment, answer, paid
):
    routes = (
        "start > enter > small if output.data.amount < 500; enter > large else; small, large > review > end"
    )
    main = flow(routes, {"enter": ENTER, "small": payment, "large": payment, "review": human()})
    async with banking(main, PAYING_CHILD, restarts=restarts) as (run, bank):
        await enter(run, 100)
        await enter_again(run, 900)
        asking = "pay" if payment is BILL else "large"
        assert (await question(run, asking), bank.paid) == (asks_about(100, 900), [100])
        assert "another route" in (await run.task(asking)).escalation.message
        await run.answer(asking, answer)
        await enter_again(run, 100)
        assert bank.paid == paid


@pytest.mark.parametrize("usual", [pay(1), group("start1 > inner > end1", {"inner": pay(1)})])
async def test_a_call_that_rework_adds_is_not_asked_about_one_that_is_yet_to_come(autojump_clock, usual):
    routes = "start > enter > extra if output.data.amount; enter > usual else; extra > usual > review > end"
    main = flow(routes, {"enter": ENTER, "extra": pay(2), "usual": usual, "review": human()})
    async with banking(main) as (run, bank):
        await enter(run, 0)
        await enter_again(run, 2)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review"])
