"""Calling skills: an async one on its event loop, a plain one in a thread."""

import inspect
import logging
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import trio

from trioflow.activities.skills.context import Context, ThreadContext
from trioflow.activities.skills.lifespans import Resources
from trioflow.activities.skills.loops import blame_loop
from trioflow.activities.skills.skill import Skill
from trioflow.activities.work import Work
from trioflow.core.limits import Limits

if TYPE_CHECKING:
    from trioflow.activities.skills.asyncio_loop import Call

_logger = logging.getLogger("trioflow")


class NoThread(Exception):
    """A plain skill was never called, since it could not have a thread."""


class SkillRunner:
    def __init__(self, limits: Limits, resources: Mapping[str, Any] | None = None) -> None:
        self._resources = MappingProxyType(Resources(resources or {}))
        self._cancelled: dict[tuple[str, str], Call] = {}
        """For each piece of work, an asyncio skill that was cancelled and may not have ended yet."""
        self._max_abandoned = limits.abandoned_threads
        self._limiter = trio.CapacityLimiter(limits.skill_threads)
        self._threads: dict[tuple[str, str], trio.Event] = {}
        """For each piece of work that has a thread, the end of that thread."""
        self.abandoned_threads = 0
        """Threads that still run, although their attempt has timed out or was cancelled."""

    async def run(self, called: Skill[..., Any], work: Work, given: dict[str, Any]) -> Any:
        arguments = called.checked(given)
        context = None
        if called.context_parameter is not None:
            context = Context(work, self._resources)
            arguments[called.context_parameter] = context if called.is_async else ThreadContext(context)
        try:
            if called.loop == "asyncio":
                output = await self._run_on_asyncio(called, work, arguments)
            elif called.is_async:
                output = await called.function(**arguments)
            else:
                output = await self._run_in_thread(work, partial(called.function, **arguments))
        except Exception as error:
            if called.is_async:
                blame_loop(error, called.loop, "skill", called.name)
            raise
        finally:
            if context is not None:
                context._is_over = True
        if context is not None:
            await context._end()
        return called.checked_result(output)

    async def _run_on_asyncio(self, called: Skill[..., Any], work: Work, arguments: dict[str, Any]) -> Any:
        """An asyncio skill can ignore its cancellation. The attempt ends at once, and a later one waits."""
        from trioflow.activities.skills import asyncio_context, asyncio_loop

        slot = (work.root_id, work.job.key)
        if (earlier := self._cancelled.get(slot)) is not None:
            work.stop_timeout()
            await earlier.ended()
            work.start_timeout()
        call = asyncio_loop.Call(f"The skill {called.name} of instance {work.instance_id}")
        if (name := called.context_parameter) is not None:
            arguments[name] = asyncio_context.AsyncioContext(arguments[name], call)
        try:
            return await call.run(partial(called.function, **arguments))
        finally:
            if not call.has_ended:
                self._cancelled[slot] = call
                trio.lowlevel.spawn_system_task(self._forget_when_ended, slot, call)

    async def _forget_when_ended(self, slot: tuple[str, str], call: "Call") -> None:
        await call.ended()
        if self._cancelled.get(slot) is call:
            del self._cancelled[slot]

    async def wait_for_cancelled(self) -> None:
        """Cancelled asyncio skills may still be giving back what they took from a lifespan."""
        for call in list(self._cancelled.values()):
            await call.ended()

    async def _run_in_thread(self, work: Work, call: Callable[[], Any]) -> Any:
        """A thread cannot be cancelled. It gives up its place, and a later attempt waits for its end."""
        slot = (work.root_id, work.job.key)
        work.stop_timeout()
        while slot in self._threads:
            await self._threads[slot].wait()
        async with self._limiter:
            if self.abandoned_threads >= self._max_abandoned:
                raise NoThread(
                    f"The skill was not called: {self.abandoned_threads:,} abandoned threads still run "
                    "(limits.abandoned_threads)."
                )
            thread = _Thread(self, slot)
            work.start_timeout()
            try:
                return await thread.run(call)
            finally:
                if thread.is_alive:
                    thread.is_abandoned = True
                    self.abandoned_threads += 1
                    message = "The skill %s of instance %s was given up, and still runs in its thread."
                    _logger.warning(message, work.job.name, work.instance_id)


class _Thread:
    """One call. It poses as trio's limiter, which is released when the thread really ends."""

    def __init__(self, runner: SkillRunner, slot: tuple[str, str]) -> None:
        self._runner, self._slot = runner, slot
        self._has_begun = self.is_alive = self.is_abandoned = False

    async def run(self, call: Callable[[], Any]) -> Any:
        def begin() -> Any:
            self._has_begun = True
            if inspect.iscoroutine(output := call()):
                output.close()
                raise TypeError("The skill returned a coroutine. Make it, and any wrapper, an `async def`.")
            return output

        limiter: Any = self
        try:
            return await trio.to_thread.run_sync(begin, abandon_on_cancel=True, limiter=limiter)
        except RuntimeError as error:
            if self._has_begun:
                raise
            raise NoThread(f"The skill was not called: {error}.") from None

    async def acquire_on_behalf_of(self, borrower: object) -> None:
        self.is_alive = True
        self._runner._threads[self._slot] = trio.Event()

    def release_on_behalf_of(self, borrower: object) -> None:
        self.is_alive = False
        self._runner.abandoned_threads -= self.is_abandoned
        self._runner._threads.pop(self._slot).set()
