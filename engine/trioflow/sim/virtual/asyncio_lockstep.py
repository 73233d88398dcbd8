"""An asyncio skill on virtual time. The engine stands still while it runs, as it does for a plain `def`."""

import threading
from functools import partial, wraps
from typing import Any

import trio

from trioflow.activities.skills.asyncio_context import AsyncioContext
from trioflow.activities.skills.asyncio_loop import Call
from trioflow.activities.skills.skill import Skill
from trioflow.sim.virtual.ledger import Recorder, recorder

_ONE_AT_A_TIME: trio.lowlevel.RunVar[trio.Lock] = trio.lowlevel.RunVar("asyncio skill")
"""Recording an effect blocks the asyncio loop until trio answers, so no other skill may be blocking trio."""


class _BlockingCall(Call):
    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._signal = threading.Semaphore(0)

    async def _wait(self) -> None:
        self._signal.acquire()

    def _notify(self) -> None:
        self._signal.release()

    def record(self, original: Recorder, *effect: Any) -> Any:
        async def on_trio() -> bool:
            return original(*effect)

        return self.ask(on_trio).result()


class _WaitingContext(AsyncioContext):
    async def token(self, text: str, *, meta: Any = None) -> None:
        """A skill that ran ahead of its tokens would make the run depend on the threads' timing."""
        await self._on_trio(self._context.token, text, meta=meta)


def on_asyncio_in_lockstep(called: Skill[..., Any]) -> Skill[..., Any]:
    @wraps(called.function)
    async def function(**arguments: Any) -> Any:
        call, original = _BlockingCall(f"The skill {called.name}"), recorder.get()
        if (name := called.context_parameter) is not None:
            arguments[name] = _WaitingContext(arguments[name], call)

        async def begin() -> Any:
            recorder.set(original and partial(call.record, original))
            return await called.function(**arguments)

        try:
            lock = _ONE_AT_A_TIME.get()
        except LookupError:
            _ONE_AT_A_TIME.set(lock := trio.Lock())
        async with lock:
            return await call.run(begin)

    return Skill(function, called.name, called.idempotent, called.effect)
