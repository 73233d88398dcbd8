"""Whatever users' code raises, returns or leaves behind, only its own activity fails."""

import asyncio
import json
import signal
import sys
from dataclasses import dataclass

import pytest
import trio

import trioflow
from tests.support import flow, reason, started, status, work
from trioflow.core.limits import Limits

ONE_STEP = flow("start > a > end", {"a": work(skill="odd")})


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class NotText(Exception):
    def __str__(self):
        return 5


def stale_cancellation():
    async def catch():
        with trio.move_on_after(0):
            try:
                await trio.sleep_forever()
            except trio.Cancelled as error:
                return error

    return trio.run(catch)


STALE = stale_cancellation()
ODD_ERRORS = {
    "CancelledError": asyncio.CancelledError,
    "GeneratorExit": GeneratorExit,
    "KeyboardInterrupt": KeyboardInterrupt,
    "SystemExit": lambda: BaseExceptionGroup("many", [SystemExit(3), ValueError()]),
    "Cancelled": lambda: STALE,
    "Unprintable": Unprintable,
    "NotText": NotText,
    "ValueError": lambda: ValueError("half of \ud83d"),
}
odd_errors = pytest.mark.parametrize("kind", ODD_ERRORS)


@odd_errors
@pytest.mark.parametrize("is_async", [True, False])
async def test_any_exception_of_a_skill_fails_its_activity(kind, is_async):
    def plain():
        raise ODD_ERRORS[kind]()

    async def on_the_loop():
        plain()

    async with trioflow.open_engine(ONE_STEP, skills={"odd": on_the_loop if is_async else plain}) as engine:
        instance = await engine.start("main")
        async for event in instance.events():
            if event.event_type == "guard_escalation":
                break
        assert event.reason_code == "activity_failed"
        [failed] = (await instance.history("a"))["exceptions"]
        assert kind in [each["type"] for each in failed["chain"]]


@odd_errors
async def test_a_result_that_raises_when_it_is_read_fails_its_activity(autojump_clock, kind):
    class Amount(int):
        def __int__(self):
            raise ODD_ERRORS[kind]()

    @dataclass
    class Invoice:
        amount: int

    async def odd():
        return Invoice(Amount(1))

    async with started(ONE_STEP, skills={"odd": odd}) as (run, _):
        assert await reason(run, "a") == "activity_failed"
        assert "Its output cannot be kept" in (await run.history("a"))["error"]


@odd_errors
async def test_a_listener_stops_nothing(autojump_clock, kind):
    heard = []

    def listen(event):
        raise ODD_ERRORS[kind]()

    async with started(flow("start > a > end"), listeners=[listen, heard.append]) as (run, _):
        assert heard == await run.log()
        assert await status(run) == "completed"


@pytest.mark.parametrize("kind", [*ODD_ERRORS, "no mapping"])
async def test_a_provider_fails_only_the_request_that_asked_it(autojump_clock, kind):
    async def provide(subject):
        if subject.user == "admin":
            return {}
        if kind == "no mapping":
            return 5
        raise ODD_ERRORS[kind]()

    async with started(flow("start > a > end"), external=provide) as (run, _):
        with pytest.raises(trioflow.Unavailable, match="A provider of values raised"):
            await run.lab.start("main", caller=trioflow.Caller("dana"))
        assert await status(await run.lab.start("main")) == "completed"


@pytest.mark.parametrize("opening", [lambda: trio.move_on_after(3), trio.CancelScope])
async def test_a_cancel_scope_that_a_skill_leaves_open_cancels_nothing_else(autojump_clock, opening):
    async def odd():
        opening().__enter__()

    main = flow("start > a > b > end", {"a": work(skill="odd"), "b": work(seconds=10)})
    async with started(main, skills={"odd": odd}) as (run, calls):
        await run.result()
        assert calls.finished == ["b"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_lands_in_a_skill_still_stops_the_program(number):
    async def odd():
        signal.raise_signal(number)

    async def main():
        async with trioflow.open_engine(ONE_STEP, skills={"odd": odd}) as engine:
            await engine.start("main")
            await trio.sleep(30)

    usual = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)),
    }
    try:
        with pytest.raises(BaseExceptionGroup) as raised:
            trio.run(main)
    finally:
        for each, handler in usual.items():
            signal.signal(each, handler)
    assert raised.group_contains(KeyboardInterrupt if number == signal.SIGINT else SystemExit)


async def test_history_has_the_whole_chain_with_passwords_masked_before_any_cut(autojump_clock):
    password = "correct-horse-" * 8

    async def fetch(key):
        try:
            raise ConnectionError("x" * 1_950 + key)
        except ConnectionError as error:
            raise LookupError("no price") from error

    async def count():
        raise ZeroDivisionError("no items")

    async def odd(key):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch, key)
            nursery.start_soon(count)

    main = flow(
        "start > a > end", {"a": work(skill="odd", key="{{ key }}")}, variables={"key": {"type": "password"}}
    )
    async with started(main, variables={"key": password}, skills={"odd": odd}) as (run, _):
        await run.lab.crash()
        history = await run.history("a")
        chain = {each["type"]: each for each in history["exceptions"][0]["chain"]}
        assert {kind: each["relation"] for kind, each in chain.items()} == {
            "ExceptionGroup": "raised",
            "LookupError": "member",
            "ConnectionError": "cause",
            "ZeroDivisionError": "member",
        }
        line = fetch.__code__.co_firstlineno + 2
        assert chain["ConnectionError"]["frames"] == [f"{__file__}:{line} in fetch"]
        assert chain["ZeroDivisionError"]["message"] == "no items"
        assert "correct-horse" not in json.dumps(history)
        assert b"correct-horse" not in b"".join((await run.lab.engine.store.load(run.id)).facts)


async def tokens(ctx):
    while True:
        await ctx.token("镕" * 100)


async def short_tokens(ctx):
    while True:
        await ctx.token("\x00\x01")


async def notes(ctx):
    while True:
        await ctx.note(summary="x" * 1000)


async def stubborn(ctx):
    for _ in range(1000):
        try:  # noqa: SIM105
            await ctx.progress(1, "x" * 1000)
        except BaseException:
            pass
    return "done"


def in_a_thread(ctx):
    while True:
        ctx.token("x" * 1000)


@pytest.mark.parametrize("endless", [tokens, short_tokens, notes, stubborn, in_a_thread])
async def test_an_attempt_that_emits_too_much_fails_and_nothing_else_does(endless):
    limit, activities = 100_000, {"a": work(skill="odd") | {"retry": {"attempts": 3}}}
    flows = [flow("start > a > end", activities), flow("start > end", id="other")]
    settings = trioflow.Settings(limits=Limits(emitted_bytes=limit))
    async with trioflow.open_engine(flows, skills={"odd": endless}, settings=settings) as engine:
        instance = await engine.start("main")
        async for event in instance.events():
            if event.event_type == "guard_escalation":
                break
        assert "more than 100,000 bytes in one attempt (limits.emitted_bytes)" in event.message
        assert (await instance.history("a"))["attempt"] == 1
        lines = b"".join(lines for _, lines in await engine.store.read_events(instance.id, 0, 10 * limit))
        emitted = [each for each in lines.splitlines() if b"flow_token" in each or b'"progress"' in each]
        assert endless is notes or 0.7 * limit < sum(map(len, emitted)) <= limit
        assert (await engine.start("other")).start_status == "completed"


async def test_an_async_listener_is_refused():
    async def listen(event):
        pass

    with pytest.raises(TypeError, match="never awaited"):
        async with trioflow.open_engine(flow("start > end"), listeners=[listen]):
            pass


async def test_a_plain_skill_that_returns_a_coroutine_is_told_so():
    async with trioflow.open_engine(ONE_STEP, skills={"odd": lambda: trio.sleep(0)}) as engine:
        async for event in (await engine.start("main")).events():
            if event.event_type == "guard_escalation":
                break
        assert "returned a coroutine" in event.message


@odd_errors
async def test_any_exception_of_a_stand_in_fails_its_activity(autojump_clock, kind):
    async def stand_in():
        raise ODD_ERRORS[kind]()

    async with started(ONE_STEP, skills={"odd": lambda: 1}, stand_ins={"odd": stand_in}) as (run, _):
        assert await reason(run, "a") == "activity_failed"


async def test_by_default_an_attempt_may_emit_64_mib(autojump_clock):
    sent = []

    async def odd(ctx):
        while True:
            await ctx.token("x" * 2**20)
            sent.append(1)

    async with started(ONE_STEP, skills={"odd": odd}) as (run, _):
        assert "limits.emitted_bytes" in (await run.task("a")).escalation.message
        assert len(sent) in (63, 64)
