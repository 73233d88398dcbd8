"""Plain skills that hang. The clock moves only when a test says so, and the threads are real."""

import threading
import time

import pytest
import trio

import trioflow
from tests.support import flow, reason, status, work
from trioflow.core.limits import Limits
from trioflow.testing import open_lab


class Threads:
    def __init__(self):
        self.release, self.hung, self.paid = threading.Event(), [], []

    def hang(self, ctx):
        self.hung.append(ctx.attempt)
        self.release.wait()

    def pay(self):
        self.paid.append(1)

    def lab(self, hang=None, **limits):
        pay = work(skill="pay", idempotent=False) | {"timeout": 5, "retry": {"attempts": 2, "backoff": 60}}
        flows = [
            flow("start > a > end", {"a": work(skill="hang") | (hang or {})}, id="hang"),
            flow("start > a > end", {"a": pay}, id="pay"),
        ]
        settings = trioflow.Settings(limits=Limits(**limits))
        return open_lab(flows, skills={"hang": self.hang, "pay": self.pay}, settings=settings)


@pytest.fixture
def threads():
    yield (made := Threads())
    made.release.set()


async def until(check):
    give_up_at = time.monotonic() + 30
    while not check():
        assert time.monotonic() < give_up_at
        await trio.to_thread.run_sync(time.sleep, 0.005)


async def test_work_that_waits_for_a_thread_does_not_time_out_and_gets_an_abandoned_seat(mock_clock, threads):
    async with threads.lab() as lab:
        hanging = [await lab.start("hang") for _ in range(64)]
        await until(lambda: len(threads.hung) == 64)
        waiting = await lab.start("pay")
        mock_clock.jump(100)
        await lab.settle()
        assert (await status(waiting), threads.paid) == ("running", [])
        for run in hanging:
            await run.operate("TERMINATE")
        await waiting.result()
        assert ((await waiting.history("a"))["attempt"], threads.paid) == (1, [1])


async def test_a_retry_does_not_time_out_while_it_waits_for_the_earlier_attempt(mock_clock, threads):
    async with threads.lab({"timeout": 10, "retry": {"attempts": 2, "backoff": 0}}) as lab:
        run = await lab.start("hang")
        await until(lambda: threads.hung)
        for _ in range(5):
            mock_clock.jump(11)
            await lab.settle()
        assert (await status(run), threads.hung) == ("running", [1])
        threads.release.set()
        await run.result()
        assert threads.hung == [1, 2]


async def test_past_the_limit_of_abandoned_threads_a_call_is_refused_and_not_in_doubt(mock_clock, threads):
    async with threads.lab({"timeout": 10}, abandoned_threads=2) as lab:
        hanging = [await lab.start("hang") for _ in range(2)]
        await until(lambda: len(threads.hung) == 2)
        mock_clock.jump(11)
        await lab.settle()
        assert [await reason(run, "a") for run in hanging] == ["activity_failed"] * 2
        refused = await lab.start("pay")
        [failed] = (await refused.history("a"))["failedAttempts"]
        assert "2 abandoned threads still run (limits.abandoned_threads)" in failed["error"]
        threads.release.set()
        await until(lambda: not lab.engine.host.executor.runner.abandoned_threads)
        mock_clock.jump(61)
        await refused.result()
        assert threads.paid == [1]


@pytest.mark.parametrize("timeout", [0.5, 2, 2.5, 100])
@pytest.mark.parametrize("heartbeat_seconds", [0.1, 3600])
async def test_a_time_out_is_exact_whatever_the_heartbeat(autojump_clock, timeout, heartbeat_seconds):
    main = flow("start > a > b > end", {"b": work(skill="hang") | {"timeout": timeout}})
    skills = {"work": trio.lowlevel.checkpoint, "hang": trio.sleep_forever}
    settings = trioflow.Settings(heartbeat_seconds=heartbeat_seconds)
    async with open_lab(main, skills=skills, settings=settings) as lab:
        run = await lab.start("main")
        await trio.sleep(200)
        first, *_, last = await run.log()
        assert await reason(run, "b") == "activity_failed"
        assert last.timestamp - first.timestamp == timeout * 1000
