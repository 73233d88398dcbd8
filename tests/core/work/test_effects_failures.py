"""What a failure says about whether a call took effect."""

import httpx2
import pytest
import trio

import trioflow
from tests.core.bank import banking, pay
from tests.core.work.paying import (
    ENTER,
    ENTERED,
    LOST,
    asks_about,
    both_ways,
    enter,
    enter_again,
    question,
)
from tests.support import (
    flow,
    human,
    open_tasks,
    reason,
)
from trioflow.activities.skills.skill import Skill
from trioflow.runtime.opening import Project

RETRIED = flow("start > go > pay > end", {"go": human(), "pay": pay() | {"retry": {"attempts": 3}}})


@both_ways
@pytest.mark.parametrize(
    "error",
    [
        httpx2.ReadTimeout("slow"),
        ConnectionRefusedError(),
        trioflow.InvalidInput("after paying"),
        ExceptionGroup("both", [trioflow.RetryableError(), LOST]),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_any_exception_leaves_work_that_is_not_idempotent_to_a_person(autojump_clock, restarts, error):
    async with banking(RETRIED, faults=[error], idempotent=False, restarts=restarts) as (run, bank):
        await run.answer("go")
        await trio.sleep(60)
        assert (await reason(run, "pay"), len(bank.keys)) == ("outcome_unknown", 1)


async def test_work_that_did_nothing_is_retried_under_its_key(autojump_clock):
    faults = [trioflow.RetryableError("busy")] * 3
    async with banking(RETRIED, faults=faults, idempotent=False) as (run, bank):
        await run.answer("go")
        await trio.sleep(60)
        assert await reason(run, "pay") == "activity_failed"
        await run.answer("pay", "RESUME")
        assert (bank.paid, bank.keys) == ([100], bank.keys[:1] * 4)


async def test_arguments_that_do_not_fit_did_nothing(autojump_clock):
    async def typed(amount: int): ...

    main = flow("start > pay > end", {"pay": pay("{{ 'ten' }}")})
    async with banking(main, skills={"pay": Skill(typed, "pay", idempotent=False)}) as (run, _):
        assert await reason(run, "pay") == "activity_failed"


@pytest.mark.parametrize("routes", ["start > pay > end", "start > pay > end; pay !< pay"])
async def test_a_pass_after_a_refusal_gets_a_new_key(autojump_clock, routes):
    faults = [trioflow.FinalError("declined")]
    async with banking(flow(routes, {"pay": pay()}), faults=faults, idempotent=False) as (run, bank):
        if await open_tasks(run):
            await run.answer("pay", "RESUME")
        assert (bank.paid, len(set(bank.keys))) == ([100], 2)


async def test_a_refusal_does_not_clear_an_earlier_attempt_of_unknown_outcome(autojump_clock):
    async with banking(RETRIED, faults=[LOST, trioflow.FinalError("signed out")]) as (run, bank):
        await run.answer("go")
        await trio.sleep(60)
        await run.answer("pay", "RESUME")
        assert (bank.paid, len(bank.keys)) == ([100], 3)


async def test_a_restored_skill_is_not_idempotent_again(autojump_clock):
    async with banking(RETRIED, faults=["hang"], idempotent=False) as (run, bank):
        await run.lab.crash(project=Project([], {}))
        await run.answer("go")
        assert await reason(run, "pay") == "activity_failed"
        await run.lab.crash(project=Project([], {"pay": Skill(bank.pay, idempotent=False)}))
        await run.answer("pay", "RESUME")
        await run.lab.crash()
        assert (await reason(run, "pay"), len(bank.keys)) == ("outcome_unknown", 1)


async def test_a_payment_that_a_return_cancels_has_an_unknown_outcome(autojump_clock):
    main = flow("start > enter > pay, review > end", {"enter": ENTER, "pay": pay(ENTERED), "review": human()})
    async with banking(main, faults=["hang"]) as (run, _):
        await enter(run, 1)
        await enter_again(run, 2)
        assert await question(run) == asks_about(1, 2)
        assert not (await run.task("pay")).escalation.earlier_call.succeeded


@pytest.mark.parametrize(
    ("faults", "is_in_doubt"),
    [([LOST, LOST], True), ([LOST, trioflow.FinalError("No")], True), ([trioflow.FinalError("No")], False)],
)
async def test_a_failure_says_if_the_call_may_have_taken_effect(autojump_clock, faults, is_in_doubt):
    main = flow("start > pay > end", {"pay": pay() | {"retry": {"attempts": 2}}})
    async with banking(main, faults=faults) as (run, _):
        await trio.sleep(60)
        escalation = (await run.task("pay")).escalation
        assert escalation.reason_code == "activity_failed"
        assert ("outcome is unknown" in escalation.message) == is_in_doubt
