"""Blocking database calls, made from trio."""

from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

import trio

T = TypeVar("T")


async def run_at_once(call: Callable[[], T]) -> T:
    """Run `call` on a cached thread and wait for it, even if cancelled.

    `trio.to_thread` first lets every other ready task run, which would keep the disk idle for as long as
    they take. It also shares its limit with skills, and slow skills must not hold up commits.
    """
    task = trio.lowlevel.current_task()
    token = trio.lowlevel.current_trio_token()
    begun: SimpleQueue[None] = SimpleQueue()

    def work() -> T:
        begun.put(None)
        return call()

    def deliver(result: Any) -> None:
        token.run_sync_soon(trio.lowlevel.reschedule, task, result)

    # With a name, the thread would give up the interpreter lock twice more, to set it and to reset it.
    trio.lowlevel.start_thread_soon(work, deliver)
    # Otherwise a busy event loop keeps the interpreter lock, and the thread from beginning, for milliseconds.
    begun.get()
    result: T = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
    return result
