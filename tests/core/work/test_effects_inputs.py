"""When two calls have the same input: passwords, keys and links."""

import pytest
import trio

from tests.core.bank import banking, pay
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
)
from tests.support import (
    flow,
    human,
    open_tasks,
)

ACCOUNT = flow(
    REVIEWED,
    {
        "enter": human(fields={"account": {"type": "password"}}),
        "pay": pay(account="{{ outputs.enter.data.account }}"),
        "review": human(),
    },
)


@both_ways
@pytest.mark.parametrize(("wrong", "right"), [("DE02-1203-0000", "DE02-1203-0001"), ("4821", "4822")])
async def test_a_corrected_password_asks_and_then_gets_a_new_key(autojump_clock, restarts, wrong, right):
    async with banking(ACCOUNT, restarts=restarts) as (run, bank):
        await run.answer("enter", data={"account": wrong})
        await run.answer("review", "RETURN")
        await run.answer("enter", data={"account": right})
        escalation = (await run.task("pay")).escalation
        assert escalation.reason_code == "repeated_effect" and "a different password" in escalation.message
        assert escalation.input == escalation.earlier_call.input == {"amount": 100, "account": "********"}
        assert (await run.history("pay"))["escalations"][0]["earlierInput"] == escalation.input
        await run.answer("pay", "RESUME")
        assert bank.paid == [(100, wrong), (100, right)]


async def test_a_rotated_secret_key_moves_no_idempotency_key(autojump_clock):
    async with banking(ACCOUNT) as (run, bank):
        await run.answer("enter", data={"account": "DE02-1203-0000"})
        run.lab.seams.keys = [bytes(32), *run.lab.seams.keys]
        await run.lab.crash()
        await run.answer("review", "RETURN")
        await run.answer("enter", data={"account": "DE02-1203-0000"})
        assert (len(bank.paid), len(bank.keys)) == (1, 2)


async def test_a_link_that_is_signed_afresh_is_the_same_input(autojump_clock):
    activities = {"enter": human(fields={"scan": {"type": "file"}}), "review": human()}
    async with banking(flow(REVIEWED, activities | {"pay": pay("{{ outputs.enter.data.scan }}")})) as (
        run,
        bank,
    ):
        upload = await run.lab.engine.files.upload("scan.txt", b"An invoice", run.instance().caller)
        await run.answer("enter", data={"scan": [upload]})
        await trio.sleep(7200)
        await run.answer("review", "RETURN", target="pay")
        assert "signature=" in bank.paid[0][0] and (len(bank.paid), len(bank.keys)) == (1, 2)


@idempotent_or_not
async def test_whoever_changes_this_very_calls_input_is_not_asked_again(autojump_clock, idempotent):
    main = flow("start > pay > end", {"pay": pay("{{ n }}")}, variables=COUNTER)
    async with banking(main, faults=[LOST, LOST], idempotent=idempotent) as (run, bank):
        await run.answer("pay", "INTERVENE_EXCEPTION", variables={"n": 0})
        await run.answer("pay", "INTERVENE_EXCEPTION", variables={"n": 7})
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([0, 7], 3)


CORRECTED = flow(REVIEWED, {"enter": ENTER, "pay": pay(ENTERED), "review": human()})


@both_ways
@pytest.mark.parametrize(("first", "second"), [(10, 10.0), (10.0, 10), ({"net": [1e3]}, {"net": [1000]})])
async def test_equal_numbers_are_the_same_input(autojump_clock, restarts, first, second):
    async with banking(CORRECTED, restarts=restarts) as (run, bank):
        await enter(run, first)
        await enter_again(run, second)
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([first], 2, ["review"])


@pytest.mark.parametrize(
    ("first", "second"), [(10, 10.5), (10, "10"), (1, True), (2**53 + 1, 2.0**53), (10**30, 10**30 + 1)]
)
async def test_values_that_are_only_alike_are_another_input(autojump_clock, first, second):
    async with banking(CORRECTED) as (run, _):
        await enter(run, first)
        await enter_again(run, second)
        assert await question(run) == asks_about(first, second)


async def test_a_call_that_was_skipped_can_be_made_after_another_return(autojump_clock):
    async with banking(CORRECTED) as (run, bank):
        await enter(run, 100)
        await enter_again(run, 200)
        await run.answer("pay", "SEND")
        await enter_again(run, 200)
        assert (await question(run), bank.paid) == (asks_about(100, 200), [100])
        await run.answer("pay", "RESUME")
        assert bank.paid == [100, 200]
