"""An answer to the guard decides the call that it was about, and no other."""

import pytest

from tests.core.bank import PlannedModel, agent, banking, pay
from tests.core.work.paying import (
    ENTER,
    ENTERED,
    LOST,
    PAYING_CHILD,
    asks_about,
    both_ways,
    enter,
    enter_again,
    question,
    with_rework,
)
from tests.support import child, flow, human, open_tasks

REVIEWED_AGENT = flow("start > a > review > end", {"a": agent(), "review": human()})
INSTALMENTS = with_rework(
    flow(
        "start > plan > enter > pay > review; review > end if output.action == 'done'; review < enter else",
        {"plan": human(), "enter": ENTER, "pay": pay(ENTERED), "review": human("done", "next")},
        guards={"maxBackward": 9},
    ),
    False,
)


def paying_to(account, amount):
    return [("pay", {"amount": amount, "account": account})]


@both_ways
async def test_skipping_one_payee_gives_another_no_new_key(autojump_clock, restarts):
    model = PlannedModel(paying_to("Ann", 100), paying_to("Bob", 50), paying_to("Ann", 100), [])
    main = flow("start > a > end", {"a": agent()})
    async with banking(main, model=model, faults=[LOST], restarts=restarts) as (run, bank):
        await run.answer("a", "SEND")
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([(100, "Ann")], 2)


@both_ways
async def test_skipping_a_new_round_gives_the_old_one_no_new_key(autojump_clock, restarts):
    items = "outputs.enter.data.amount"
    loop = child(
        "LOOP", until=f"index + 1 == {items} | length", input={"amount": f"{{{{ {items}[index] }}}}"}
    )
    main = flow("start > enter > loop > review > end", {"enter": ENTER, "loop": loop, "review": human()})
    async with banking(main, PAYING_CHILD, restarts=restarts) as (run, bank):
        await enter(run, [100])
        await enter_again(run, [50, 100])
        await run.answer("pay", "SEND")
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])


async def test_the_question_shows_the_most_alike_call_and_names_the_others(autojump_clock):
    first = [*paying_to("Ann", 100), *paying_to("Bob", 50), *paying_to("Cy", 70)]
    async with banking(REVIEWED_AGENT, model=PlannedModel(first, [], paying_to("Bob", 55))) as (run, _):
        await run.answer("review", "RETURN", target="a")
        escalation = (await run.task("a")).escalation
        assert escalation.earlier_call.input == {"amount": 50, "account": "Bob"}
        assert "Ann" in escalation.message and "Cy" in escalation.message


@both_ways
@pytest.mark.parametrize(
    ("answer", "payee", "amount", "asks"),
    [
        ("RESUME", "Ann", 12, True),
        ("RESUME", "Cy", 10, False),
        ("RESUME", "Cy", 12, False),
        ("SEND", "Ann", 12, True),
        ("SEND", "Bob", 10, True),
        ("SEND", "Cy", 12, True),
    ],
)
async def test_an_answer_about_one_payee_does_not_cover_another(
    autojump_clock, restarts, answer, payee, amount, asks
):
    model = PlannedModel(paying_to("Ann", 10), [], paying_to("Bob", 10), paying_to(payee, amount), [])
    async with banking(REVIEWED_AGENT, model=model, restarts=restarts) as (run, bank):
        await run.answer("review", "RETURN", target="a")
        await run.answer("a", answer)
        assert await open_tasks(run) == ["a" if asks else "review"]
        assert ((amount, payee) in bank.paid) != asks


@both_ways
@pytest.mark.parametrize("answer", ["RESUME", "SEND"])
async def test_a_later_instalment_does_not_take_the_key_of_a_corrected_one(autojump_clock, restarts, answer):
    async with banking(INSTALMENTS, restarts=restarts) as (run, bank):
        await run.answer("plan")
        await enter(run, 10)
        await enter_again(run, 12)
        await run.answer("pay", answer)
        for amount in (12, 10):
            await run.answer("review", action="next")
            await enter(run, amount)
        assert await question(run) == asks_about(10, 10)
        await run.answer("pay", "RESUME")
        await run.answer("review", action="next")
        await enter(run, 10)
        assert bank.paid == [10, *[12] * (1 + (answer == "RESUME")), 10, 10]


@both_ways
async def test_a_round_that_is_sent_back_again_keeps_its_own_key(autojump_clock, restarts):
    async with banking(INSTALMENTS, restarts=restarts) as (run, bank):
        await run.answer("plan")
        await enter(run, 10)
        await run.answer("review", action="next")
        await enter(run, 10)
        await run.answer("review", "RETURN", target="plan")
        await run.answer("plan")
        await enter(run, 10)
        await enter_again(run, 10)
        first, second, *again = bank.keys
        assert first != second and again == [first, first]


async def answered_in_turn(run, activity, *answers):
    for answer in answers:
        assert (await run.task(activity)).escalation.reason_code == "repeated_effect"
        await run.answer(activity, answer)


@both_ways
async def test_allowing_one_payee_does_not_undo_the_skipping_of_another(autojump_clock, restarts):
    again = [paying_to("Ann", 12), paying_to("Bob", 10)]
    model = PlannedModel(paying_to("Ann", 10), [], *again, paying_to("Ann", 12), [], *again)
    async with banking(REVIEWED_AGENT, model=model, restarts=restarts) as (run, bank):
        await run.answer("review", "RETURN", target="a")
        await answered_in_turn(run, "a", "SEND", "RESUME", "SEND")
        await run.answer("review", "RETURN", target="a")
        assert (await run.task("a")).escalation.earlier_call.input == {"amount": 10, "account": "Ann"}
        assert bank.paid == [(10, "Ann"), (10, "Bob")]


async def test_the_very_same_call_asks_however_many_others_were_decided_on(autojump_clock):
    async with banking(INSTALMENTS) as (run, bank):
        await run.answer("plan")
        await enter(run, ["Ann", 10])
        await enter_again(run, ["Bob", 10])
        for answer, later in ("RESUME", ["Ann", 12]), ("SEND", ["Ann", 10]):
            await answered_in_turn(run, "pay", answer)
            await run.answer("review", action="next")
            await enter(run, later)
        assert await question(run) == asks_about(["Ann", 10], ["Ann", 10])
        assert bank.paid == [["Ann", 10], ["Bob", 10]]
