"""Blocking database calls, made from trio."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import trio

T = TypeVar("T")

_LONGEST_HEAD_START_SECONDS = 0.002


async def run_at_once(call: Callable[[Callable[[], None]], T]) -> T:
    """Run `call` on a cached thread and wait for it, even if cancelled.

    `trio.to_thread` first lets every other ready task run, which would keep the disk idle for as long as
    they take. It also shares its limit with skills, and slow skills must not hold up commits.

    A busy event loop keeps the interpreter lock for milliseconds, and `call` needs that lock between any two
    statements. So the loop stands still for a moment, until `call` says that its long statement comes next
    by calling its argument.
    """
    task = trio.lowlevel.current_task()
    token = trio.lowlevel.current_trio_token()
    begun: SimpleQueue[None] = SimpleQueue()

    def deliver(result: Any) -> None:
        token.run_sync_soon(trio.lowlevel.reschedule, task, result)

    # With a name, the thread would give up the interpreter lock twice more, to set it and to reset it.
    trio.lowlevel.start_thread_soon(partial(call, partial(begun.put, None)), deliver)
    with suppress(Empty):
        begun.get(timeout=_LONGEST_HEAD_START_SECONDS)
    result: T = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
    return result
