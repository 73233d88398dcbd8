"""Calling skills: an async one on the event loop, a plain one in a thread."""

import logging
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from trioflow.activities.context import Context, ThreadContext
from trioflow.activities.skills import Skill
from trioflow.activities.work import Work

MAX_THREADS = 64
_logger = logging.getLogger("trioflow")


class SkillRunner:
    def __init__(self) -> None:
        self._threads = trio.CapacityLimiter(MAX_THREADS)
        self._in_thread: dict[tuple[str, str], trio.Event] = {}

    async def run(self, called: Skill[..., Any], work: Work, given: dict[str, Any]) -> Any:
        arguments = called.checked(given)
        context = None
        if called.context_parameter is not None:
            context = Context(work)
            arguments[called.context_parameter] = context if called.is_async else ThreadContext(context)
        try:
            if called.is_async:
                output = await called.function(**arguments)
            else:
                output = await self._run_in_thread(work, partial(called.function, **arguments))
        except Exception as error:
            _log_failure(called, work, error)
            raise
        finally:
            if context is not None:
                context._is_over = True
        if context is not None:
            await context._end()
        return output

    async def _run_in_thread(self, work: Work, call: Callable[[], Any]) -> Any:
        """A thread cannot be cancelled, so a later attempt at the same work waits until it has ended."""
        slot = (work.case.family.origin.root, work.job.slot)
        while slot in self._in_thread:
            await self._in_thread[slot].wait()
        seat: Any = _Seat(self._threads, self._in_thread, slot)
        return await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=seat)


def _log_failure(called: Skill[..., Any], work: Work, error: Exception) -> None:
    """The frames alone: an exception's text may hold a password, and history has it masked."""
    if _logger.isEnabledFor(logging.INFO):
        frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
        kind = type(error).__name__
        _logger.info(
            "The skill %s of instance %s raised %s:\n%s", called.name, work.instance_id, kind, frames
        )


class _Seat:
    """A limiter for one call. trio releases it when the thread really ends, however long after a time-out."""

    def __init__(self, threads: trio.CapacityLimiter, taken: dict[Any, trio.Event], slot: object) -> None:
        self._threads, self._taken, self._slot = threads, taken, slot

    async def acquire_on_behalf_of(self, borrower: object) -> None:
        await self._threads.acquire_on_behalf_of(borrower)
        self._taken[self._slot] = trio.Event()

    def release_on_behalf_of(self, borrower: object) -> None:
        self._threads.release_on_behalf_of(borrower)
        self._taken.pop(self._slot).set()
