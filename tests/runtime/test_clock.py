"""A wall clock that is wrong for a while."""

import time

import pytest
import trio

from tests.support import event, flow, human, started, status
from trioflow.runtime.process.wall_clock import WallClock

DAY_MS = 86_400_000


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_timer_takes_its_own_time_after_the_clock_was_ahead(autojump_clock, restarts):
    error_ms = 0
    activities = {"one": human(), "two": human(), "nap": event("TIMER", duration=5)}

    def now_ms():
        return 1_800_000_000_000 + round(trio.current_time() * 1000) + error_ms

    async with started(flow("start > one > two > nap > end", activities), now_ms=now_ms) as (run, _):
        error_ms = 30 * DAY_MS
        await run.answer("one")
        error_ms = 0
        if restarts:
            await run.lab.crash()
        await run.answer("two")
        await trio.sleep(4.9)
        assert await status(run) == "running"
        await trio.sleep(0.2)
        assert await status(run) == "completed"
        assert min(each.duration or 0 for each in await run.log("flow_step")) == 0


@pytest.mark.parametrize("jump_ms", [30 * DAY_MS, -30 * DAY_MS])
def test_a_jump_of_the_systems_clock_is_followed_only_once_it_has_lasted(monkeypatch, jump_ms):
    steady_ms, offset_ms = 0, 1_800_000_000_000
    monkeypatch.setattr(time, "clock_gettime_ns", lambda _: steady_ms * 1_000_000)
    monkeypatch.setattr(time, "time_ns", lambda: (steady_ms + offset_ms + error_ms) * 1_000_000)
    error_ms, errors_shown = 0, []
    clock = WallClock()
    for reading in [(1, jump_ms), (5, 0), (20_000, jump_ms), (29_000, jump_ms), (31_000, jump_ms)]:
        steady_ms, error_ms = reading
        errors_shown.append(clock.now_ms() - steady_ms - offset_ms)
    assert errors_shown == [0, 0, 0, 0, jump_ms]
