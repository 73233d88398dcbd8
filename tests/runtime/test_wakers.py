"""A `Waker` speaks to trio's scheduler directly, so these hold it to the rules of a trio primitive."""

import gc
import weakref

import trio
from trio.testing import wait_all_tasks_blocked

from trioflow.runtime.process.wakers import Waker


async def test_each_wait_takes_one_wake_up(nursery):
    waker, woken = Waker(), []

    async def sleeper():
        while True:
            woken.append(await waker.wait())

    waker.wake()
    nursery.start_soon(sleeper)
    for count in range(3):
        await wait_all_tasks_blocked()
        assert (len(woken), waker.is_awaited()) == (count, True)
        waker.wake()
        waker.wake()
        assert not waker.is_awaited()


async def test_a_wake_up_after_a_cancellation_is_lost(nursery):
    waker, scope, later, ended = Waker(), trio.CancelScope(), trio.Event(), []

    async def sleeper():
        with scope:
            await waker.wait()
        await later.wait()
        ended.append(scope.cancelled_caught)

    nursery.start_soon(sleeper)
    await wait_all_tasks_blocked()
    scope.cancel()
    assert not waker.is_awaited()
    for _ in range(2):
        waker.wake()
        await wait_all_tasks_blocked()
    assert not ended
    later.set()
    await wait_all_tasks_blocked()
    assert ended == [True]


async def test_a_cancelled_wait_leaves_nothing_for_the_collector():
    class State:
        pass

    async def sleeper(state):
        await Waker().wait()

    gc.disable()
    try:
        held = weakref.ref(state := State())
        with trio.move_on_after(0):
            await sleeper(state)
        del state
        await trio.lowlevel.checkpoint()
        assert held() is None
    finally:
        gc.enable()
