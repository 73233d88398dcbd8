"""Which calls are effects."""

import pytest
import trio

import trioflow
from tests.core.bank import Bank, banking, pay
from tests.core.work.paying import ENTER, ENTERED, REVIEWED, asks_about, enter, enter_again, question
from tests.support import (
    flow,
    human,
    open_tasks,
)
from trioflow.activities.skills.skill import Skill


async def test_an_async_skill_can_read_its_key_in_a_thread():
    async def in_thread(ctx, amount):
        return await trio.to_thread.run_sync(lambda: ctx.idempotency_key)

    main = flow(REVIEWED, {"enter": ENTER, "pay": pay(ENTERED), "review": human()})
    async with banking(main, skills={"pay": in_thread}) as (run, _):
        await enter(run, 1)
        while not await open_tasks(run):
            await trio.sleep(0.01)
        await enter_again(run, 2)
        assert await question(run) == asks_about(1, 2)


async def chatter(ctx, amount):
    await ctx.token("Working")
    await trio.sleep(10)


@pytest.mark.parametrize("interruption", ["none", "crash", "cancelled"])
async def test_a_skill_that_never_reads_its_key_simply_runs_again(autojump_clock, interruption):
    activities = {"enter": ENTER, "pay": pay(ENTERED), "review": human()}
    main = flow("start > enter > pay, review > end", activities)
    async with banking(main, skills={"pay": chatter}) as (run, _):
        await enter(run, 1)
        if interruption == "crash":
            await run.lab.crash()
        if interruption != "cancelled":
            await trio.sleep(60)
        await enter_again(run, 2)
        assert await open_tasks(run) == ["review"]


@pytest.mark.parametrize("is_committed", [True, False])
async def test_a_crash_does_not_hide_that_a_skill_read_its_key(autojump_clock, is_committed):
    async def careful(ctx, amount):
        if ctx.attempt == 1:
            key = ctx.idempotency_key
            await trio.sleep(is_committed)
            trioflow.testing.record_effect("payment", key=key)
            await trio.sleep_forever()
        elif not is_committed:
            raise ValueError("This attempt fails before it reads the key.")

    main = flow(f"{REVIEWED}; pay ! review", {"enter": ENTER, "pay": pay(ENTERED), "review": human()})
    async with banking(main, skills={"pay": careful}) as (run, _):
        run.lab.crash_after_effect("payment")
        await enter(run, 1)
        await trio.sleep(60)
        await enter_again(run, 2)
        assert (run.lab.crashes, await question(run)) == (1, asks_about(1, 2))


@pytest.mark.parametrize(
    ("declared", "written", "reads_key", "asks"),
    [
        ({"effect": True}, {}, False, True),
        ({"effect": False}, {}, True, False),
        ({"effect": False}, {"effect": True}, False, True),
        ({"effect": False}, {"idempotent": False}, False, True),
        ({"idempotent": False}, {"effect": False}, False, False),
    ],
)
async def test_effect_overrides_what_the_engine_would_infer(
    autojump_clock, declared, written, reads_key, asks
):
    async def silent(amount): ...

    activity = pay(ENTERED)
    activity["config"] |= written
    main = flow(REVIEWED, {"enter": ENTER, "pay": activity, "review": human()})
    skill = Skill(Bank().pay if reads_key else silent, "pay", **declared)
    async with banking(main, skills={"pay": skill}) as (run, _):
        await enter(run, 1)
        await enter_again(run, 2)
        assert await open_tasks(run) == ["pay" if asks else "review"]


def test_a_skill_cannot_be_both_unrepeatable_and_no_effect():
    with pytest.raises(TypeError, match="effect=False"):
        trioflow.skill(idempotent=False, effect=False)(chatter)
