"""A trio run that never sleeps, and that one seed repeats exactly. All use of trio's private API is here."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import wraps
from queue import SimpleQueue
from typing import Any, TypeVar

import trio
import trio.testing
from trio._core import _run as scheduler

from trioflow.activities.skills.context import Context
from trioflow.activities.skills.skill import Skill
from trioflow.sim.virtual.ledger import record_effect, recorder

T = TypeVar("T")


def run_virtually(main: Callable[[], Awaitable[T]], seed: int) -> T:
    """The seed also picks the order of the tasks that are ready at one moment."""
    was_deterministic, dice = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r.getstate()
    vars(scheduler)["_ALLOW_DETERMINISTIC_SCHEDULING"] = True
    scheduler._r.seed(seed)
    try:
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        vars(scheduler)["_ALLOW_DETERMINISTIC_SCHEDULING"] = was_deterministic
        scheduler._r.setstate(dice)


def in_lockstep(called: Skill[..., Any]) -> Skill[..., Any]:
    """A virtual clock jumps past a running thread. So the engine stands still while a plain `def` runs."""
    if called.loop == "asyncio":
        from trioflow.sim.virtual.asyncio_lockstep import on_asyncio_in_lockstep

        return on_asyncio_in_lockstep(called)
    if called.is_async:
        return called

    @wraps(called.function)
    async def function(**arguments: Any) -> Any:
        if called.context_parameter is None:
            return called.function(**arguments)
        relay = arguments[called.context_parameter] = _Relay(arguments[called.context_parameter])
        return await relay._serve(lambda: called.function(**arguments))

    return Skill(function, called.name, called.idempotent, called.effect)


class _Relay:
    """A context for a thread, which takes turns with the task that awaits its calls for it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._requests: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._replies: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    @property
    def idempotency_key(self) -> Any:
        """Reading it tells the engine, which must happen in the engine's own turn."""

        async def read() -> str:
            return self._context.idempotency_key

        return self._have_awaited(read())

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._context, name)
        if not inspect.iscoroutinefunction(member):
            return member

        return lambda *arguments, **keywords: self._have_awaited(member(*arguments, **keywords))

    def _have_awaited(self, awaitable: Awaitable[Any]) -> Any:
        self._requests.put(("await", awaitable))
        value, error = self._replies.get()
        if error is not None:
            raise error
        return value

    def _work(self, call: Callable[[], Any]) -> None:
        async def record(name: str, key: str | None, details: dict[str, Any]) -> bool:
            return record_effect(name, key=key, **details)

        recorder.set(lambda *effect: self._have_awaited(record(*effect)))
        try:
            self._requests.put(("return", call()))
        except BaseException as error:
            self._requests.put(("raise", error))

    async def _serve(self, call: Callable[[], Any]) -> Any:
        threading.Thread(target=copy_context().run, args=(self._work, call), daemon=True).start()
        while True:
            kind, value = self._requests.get()
            if kind == "return":
                return value
            if kind == "raise":
                raise value
            try:
                self._replies.put((await value, None))
            except BaseException as error:
                self._replies.put((None, error))
