import pytest
import trio

import trioflow
from tests.support import event, flow, gives, human, reason, sets, started, status

SEEN = {"seen": {"type": "array", "default": []}}


def listening(**more):
    listen = event("LISTEN", event="item", source="feed", filter="payload > 0") | more
    activities = {"listen": listen | sets("seen", "{{ output }}", "append"), "h": human()}
    return flow("start > listen, h > end", activities, variables=SEEN)


async def test_a_source_lives_as_long_as_its_subscription_and_a_key_is_taken_once(autojump_clock):
    replies, alive = [], []

    async def feed(ctx):
        alive.append(ctx.attempt)
        try:
            replies.append([await ctx.signal(n, key=n) for n in range(ctx.attempt + 2)])
            await trio.sleep_forever()
        finally:
            alive.remove(ctx.attempt)

    async with started(listening(), skills={"feed": feed}) as (run, _):
        for _ in range(4):
            await run.lab.crash()
        assert replies[:2] == [[False, True, True], [False, False, False, True]]
        await trio.sleep(3600)
        assert ((await run.state()).variables["seen"], await status(run), alive) == (
            [1, 2, 3, 4, 5, 6],
            "HUMAN",
            [5],
        )
        assert (await run.answer("h")).status == "completed"
        assert (alive, run.lab.engine.host.actors) == ([], {})


async def test_a_quiet_source_is_not_blamed_for_crashes_that_lie_far_apart(autojump_clock):
    attempts = []

    async def feed(ctx):
        attempts.append(ctx.attempt)
        await trio.sleep_forever()

    async with started(listening(), skills={"feed": feed}) as (run, _):
        for _ in range(4):
            await trio.sleep(100)
            await run.lab.crash()
        assert (attempts, await status(run)) == ([1, 2, 3, 4, 5], "HUMAN")


async def test_the_back_off_grows_until_a_signal_comes(autojump_clock):
    times = []

    async def feed(ctx):
        times.append(round(trio.current_time()))
        if ctx.attempt == 4:
            await ctx.signal(1)
        if ctx.attempt != 6:
            raise ConnectionError("down")

    async with started(listening(retry={"backoff": 10}), skills={"feed": feed}):
        await trio.sleep(115)
    assert [each - times[0] for each in times] == [0, 10, 30, 70, 80, 100, 110]


async def test_a_wait_takes_its_input_one_signal_and_the_four_stages(autojump_clock):
    async def poll(ctx, job):
        await ctx.signal({"job": job, "done": ctx.attempt == 3}, key=job)

    wait = event("WAIT", event="done", source="poll", input={"job": "{{ 6 * 7 }}"}, filter="payload.done")
    main = flow("start > wait > end", {"wait": wait, "end": gives("{{ outputs.wait.job }}")})
    async with started(main, skills={"poll": poll}) as (run, _):
        assert await status(run) == "running"
        assert await run.result() == 42
        stages = [each.stage for each in await run.log("flow_hook")]
        assert stages == ["onRegistered", "onMatched", "onEvent", "onComplete"]


@pytest.mark.parametrize("fault", ["final", "unreadable", "attempts"])
async def test_a_source_that_cannot_go_on_fails_its_activity_and_resume_subscribes_again(
    autojump_clock, fault
):
    is_mended = False

    async def feed(ctx):
        if is_mended or fault == "unreadable":
            await ctx.signal(1 if is_mended else "text")
            await trio.sleep_forever()
        raise trioflow.FinalError("no") if fault == "final" else OSError("no")

    async with started(listening(retry={"attempts": 2}), skills={"feed": feed}) as (run, _):
        await trio.sleep(5)
        assert await reason(run, "listen") == "activity_failed"
        is_mended = True
        assert (await run.answer("listen", "RESUME")).variables["seen"] == [1]


async def test_only_a_source_can_signal(autojump_clock):
    async def work(ctx):
        await ctx.signal(1)

    async with started(flow("start > a > end"), skills={"work": work}) as (run, _):
        assert "Only the `source`" in (await run.task("a")).escalation.message


@pytest.mark.parametrize("repeater", [event("LISTEN", event="item", source="feed"), event("TIMER", every=1)])
async def test_the_step_limit_stops_a_feed_or_a_timer_until_it_is_raised(autojump_clock, repeater):
    async def feed(ctx):
        while True:
            await trio.sleep(1)
            await ctx.signal()

    main = flow("start > r, h > end", {"r": repeater, "h": human()}, guards={"maxSteps": 9})
    async with started(main, skills={"feed": feed}) as (run, _):
        await trio.sleep(100)
        assert [each.activity_id for each in (await run.state()).tasks] == ["h", "end", "r"]
        before = len((await run.history("r"))["runs"])
        await run.answer("r", "RESUME", grant=100)
        await trio.sleep(3.5)
        assert len((await run.history("r"))["runs"]) == before + 3
