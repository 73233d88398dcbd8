"""Skills on the shared asyncio loop."""

import asyncio
import contextvars
import threading
import time
from functools import partial

import pytest
import trio

import trioflow
from tests.activities.flows import chain, result_of, spoken, task, until
from trioflow.activities.skills.skill import Skill
from trioflow.testing import check_chaos, open_lab, record_effect

TWICE = {"retry": {"attempts": 2, "backoff": "1ms"}}


def on_asyncio(function, **traits):
    return Skill(function, loop="asyncio", **traits)


async def failure_of(skill, **fields):
    async with open_lab(chain(task(skill.name) | fields), skills=[skill]) as lab:
        [escalation] = await until(run := await lab.start("main"), "guard_escalation")
        return escalation.message, await run.instance().history(skill.name)


@pytest.mark.parametrize("virtual", [False, True])
def test_the_whole_context_works_and_keeps_its_order(virtual):
    @on_asyncio
    async def work(ctx, count: int):
        for number in range(count):
            await ctx.token(f"{number} ")
        await asyncio.gather(ctx.progress(50), ctx.note(summary="fine"), ctx.write_file("a.txt", "text"))
        with pytest.raises(trioflow.InvalidInput, match="from 0 to 100"):
            await ctx.progress(101)
        await asyncio.sleep(0.01)
        record_effect("paid", key=ctx.idempotency_key, by=ctx.user)
        await ctx.token("end")
        return [ctx.attempt, ctx.list_files(), (await ctx.read_file("a.txt")).decode()]

    async def main():
        async with open_lab(chain(task("work", count=600)), skills=[work]) as lab:
            lab.crash_after_effect("paid")
            run = await lab.start("main")
            with trio.fail_after(30):
                while not lab.crashes:
                    await trio.sleep(0.01)
            await lab.settle()
            assert await run.result() == [2, ["a.txt"], "text"]
            assert spoken(await run.log("flow_token")) == "".join(f"{each} " for each in range(600)) + "end"
            assert (await run.instance().history("work"))["summary"] == "fine"
            assert len(lab.ledger["paid"]) == 1

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0) if virtual else None)


async def test_all_share_one_loop_and_none_sees_anothers_context_variables():
    barrier, seen = asyncio.Barrier(20), contextvars.ContextVar("seen", default=0)

    @on_asyncio
    async def meet():
        seen.set(seen.get() + 1)
        await barrier.wait()
        return [id(asyncio.get_running_loop()), seen.get()]

    async with open_lab(chain(task("meet")), skills=[meet]) as lab:
        results = [await result_of(run) for run in [await lab.start("main") for _ in range(20)]]
    assert results == [[results[0][0], 1]] * 20


async def test_a_time_out_cancels_the_skill_and_the_retry_waits_for_its_cleanup():
    story = []

    @on_asyncio
    async def slow(ctx):
        story.append(f"began {ctx.attempt}")
        try:
            if ctx.attempt == 1:
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.7)
            with pytest.raises(asyncio.CancelledError):
                await ctx.token("too late")
            story.append("cleaned up")

    async with open_lab(chain(task("slow") | TWICE | {"timeout": "500ms"}), skills=[slow]) as lab:
        await result_of(run := await lab.start("main"))
        assert await run.log("flow_token") == []
    assert story == ["began 1", "cleaned up", "began 2"]


async def test_terminating_cancels_the_skill_and_one_that_goes_on_holds_nothing_up():
    cancelled, released = threading.Event(), threading.Event()

    @on_asyncio
    async def stubborn(ctx):
        try:
            await ctx.step("waiting")
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.to_thread(released.wait, 30)

    async with open_lab(chain(task("stubborn")), skills=[stubborn]) as lab:
        await until(run := await lab.start("main"), "step")
        await run.operate("TERMINATE")
        assert await trio.to_thread.run_sync(cancelled.wait, 30)
    released.set()


@pytest.mark.parametrize(
    "error", [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), OSError("no")]
)
@pytest.mark.parametrize("in_a_task", [False, True])
async def test_whatever_it_raises_fails_only_its_attempt(error, in_a_task):
    async def fail():
        asyncio.get_running_loop().stop()
        raise error

    @on_asyncio
    async def broken():
        await (asyncio.create_task(fail()) if in_a_task else fail())

    _, history = await failure_of(broken, **TWICE)
    chains = [each["chain"][0] for each in history["exceptions"]]
    assert [each["type"] for each in chains] == [type(error).__name__] * 2
    assert chains[0]["frames"][-1].endswith("in fail")


async def test_emitting_without_end_meets_the_limit():
    @on_asyncio
    async def chatter(ctx):
        while True:
            await ctx.token("word ")

    settings = trioflow.Settings(limits=trioflow.Limits(emitted_bytes=100_000))
    async with open_lab(chain(task("chatter")), skills=[chatter], settings=settings) as lab:
        [failed] = await until(await lab.start("main"), "flow_step", phase="failed")
    assert "limits.emitted_bytes" in failed.error


async def test_a_skill_that_blocks_the_loop_is_named_and_the_engine_goes_on(caplog):
    released = threading.Event()

    @on_asyncio
    async def blocker():
        released.wait(30)

    async with trioflow.open_engine(
        [chain(task("blocker")), chain(id="other", result="1")], skills=[blocker]
    ) as engine:
        instance = await engine.start("main")
        with trio.fail_after(20):
            while "has held the asyncio loop" not in caplog.text:
                await (await engine.start("other")).result()
                await trio.sleep(0.2)
        released.set()
        await instance.result()
    assert f"The skill blocker of instance {instance.id} has held the asyncio loop" in caplog.text


@pytest.mark.parametrize(
    ("loop", "call", "mend"),
    [
        ("trio", lambda: asyncio.sleep(1), "asyncio"),
        ("trio", lambda: asyncio.sleep(0), "asyncio"),
        ("asyncio", lambda: trio.sleep(1), "trio"),
    ],
)
async def test_a_call_for_the_other_loop_fails_once_with_the_mend(loop, call, mend):
    async def lost():
        try:
            await call()
        except Exception as error:
            raise ConnectionError("could not connect") from error

    message, history = await failure_of(Skill(lost, loop=loop), **TWICE)
    assert f'@trioflow.skill(loop="{mend}")' in message and len(history["exceptions"]) == 1


def test_a_loop_that_cannot_apply_is_refused():
    with pytest.raises(TypeError, match="must be an `async def`"):
        trioflow.skill(loop="asyncio")(lambda: time.sleep(0))
    with pytest.raises(TypeError, match="Choose 'trio' or 'asyncio'"):
        trioflow.skill(loop="uvloop")(asyncio.sleep)


@pytest.mark.parametrize("virtual", [False, True])
def test_it_can_be_a_source_of_signals(virtual):
    @on_asyncio
    async def feed(ctx):
        for price in range(1, 1000):
            await ctx.signal(price, key=price)

    wait = {
        "id": "wait",
        "type": "AGENT_EVENT",
        "config": {"event": "price", "source": "feed", "filter": "payload == 3"},
    }

    async def main():
        async with open_lab(chain(wait), skills=[feed]) as lab:
            return await result_of(await lab.start("main"))

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0) if virtual else None) == 3


def test_chaos_runs_an_asyncio_stand_in_and_finds_its_double_payment(tmp_path):
    async def pay(ctx):
        await asyncio.sleep(0)
        record_effect("paid", key=ctx.idempotency_key if is_careful else None)

    (flow := tmp_path / "main.json").write_text(chain(task("pay")).text)
    run = partial(check_chaos, flow, seeds=60, skills=[on_asyncio(pay)], stand_ins={"pay": on_asyncio(pay)})
    is_careful = True
    run()
    is_careful = False
    with pytest.raises(AssertionError, match="paid"):
        run()
