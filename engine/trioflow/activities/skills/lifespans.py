"""Lifespans: what skills share for as long as an engine runs, such as a pool of connections."""

import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, update_wrapper
from typing import Any, overload

import trio

from trioflow.activities.skills.loops import Loop, WrongLoop, blame_loop, check_loop
from trioflow.errors import InvalidInput
from trioflow.user_code import text_of

CLOSING_SECONDS = 30.0
Generator = Callable[[], AsyncIterator[Mapping[str, Any]]]
_logger = logging.getLogger("trioflow")


class Resources(dict[str, Any]):
    """What the lifespans have yielded, together."""

    def __missing__(self, key: str) -> Any:
        raise InvalidInput(
            f"No lifespan has yielded the resource {key!r}, among {list(self)}. "
            "Define or import the lifespan in the skill's module. A simulation enters no lifespan, so there "
            "give the skill a stand-in."
        )


class Lifespan:
    def __init__(self, function: Generator, loop: Loop = "trio") -> None:
        self.function = function
        self.name = function.__name__
        self.loop = loop
        if not inspect.isasyncgenfunction(function):
            raise TypeError(f"The lifespan {self.name} must be an `async def` that yields a dict once.")
        check_loop(function, loop, f"The lifespan {self.name}")
        update_wrapper(self, function)

    def __call__(self) -> AsyncIterator[Mapping[str, Any]]:
        return self.function()

    @property
    def title(self) -> str:
        code = inspect.unwrap(self.function).__code__
        return f"{code.co_filename}:{code.co_firstlineno}: the lifespan {self.name}"


@overload
def lifespan(function: Generator, /) -> Lifespan: ...
@overload
def lifespan(*, loop: Loop = "trio") -> Callable[[Generator], Lifespan]: ...
def lifespan(function: Any = None, /, *, loop: Loop = "trio") -> Any:
    """Declare an async generator that yields a dict, which skills read as `ctx.resources`."""
    return partial(lifespan, loop=loop) if function is None else Lifespan(function, loop)


@asynccontextmanager
async def open_resources(
    lifespans: Iterable[Lifespan], closing_seconds: float = CLOSING_SECONDS
) -> AsyncIterator[Resources]:
    """They are entered in order, and left in reverse."""
    resources = Resources()
    async with AsyncExitStack() as stack:
        for each in lifespans:
            yielded = await stack.enter_async_context(_entered(each, closing_seconds))
            if not isinstance(yielded, Mapping):
                raise InvalidInput(f"{each.title} must yield a dict, and not {type(yielded).__name__}.")
            if taken := [key for key in yielded if key in resources]:
                raise InvalidInput(f"{each.title} yields {taken[0]!r}, as an earlier lifespan does.")
            resources.update(yielded)
        yield resources


@asynccontextmanager
async def _entered(entered: Lifespan, closing_seconds: float) -> AsyncIterator[Any]:
    """The generator has its own task, so it is left normally however the engine ends."""
    holder = _Holder(entered)
    raised: BaseException | None = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(holder.run, nursery.cancel_scope)
        try:
            await holder.is_open.wait()
            yield holder.yielded
        except trio.Cancelled:
            raise
        except BaseException as error:
            # The caller's own exception is raised as it is, and not inside this nursery's group.
            raised = error
        finally:
            holder.close(closing_seconds)
    if raised := holder.failure or raised:
        raise raised


class _Holder:
    def __init__(self, held: Lifespan) -> None:
        self.is_open = trio.Event()
        self.yielded: Any = None
        self.failure: Exception | None = None
        self._held = held
        self._scope = trio.CancelScope(shield=True)
        self._wake: Callable[[], object] = lambda: None
        self._is_closing = False

    def close(self, seconds: float) -> None:
        self._is_closing = True
        self._scope.relative_deadline = seconds if self.is_open.is_set() else 0
        self._wake()

    async def run(self, engine_scope: trio.CancelScope) -> None:
        with self._scope:
            try:
                await (self._on_asyncio() if self._held.loop == "asyncio" else self._on_trio())
            except BaseException as error:
                await trio.lowlevel.checkpoint_if_cancelled()
                if self._is_closing:
                    _logger.exception("%s failed while closing.", self._held.title)
                else:
                    self.failure = self._explained(error)
                    engine_scope.cancel()
        if self._scope.cancelled_caught and self.is_open.is_set():
            _logger.warning("%s took too long to close, and was cancelled.", self._held.title)

    def _explained(self, error: BaseException) -> Exception:
        first = error
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        try:
            blame_loop(error, self._held.loop, "lifespan", self._held.name)
        except WrongLoop as wrong:
            return wrong
        failure = InvalidInput(f"{self._held.title} failed: {type(first).__name__}: {text_of(first)}")
        failure.__cause__ = error
        return failure

    async def _opened(self, yielded: Any) -> None:
        self.yielded = yielded
        self.is_open.set()

    async def _hold(
        self, report: Callable[[Any], Awaitable[None]], closing: Callable[[], Awaitable[Any]]
    ) -> None:
        async with asynccontextmanager(self._held.function)() as yielded:
            await report(yielded)
            await closing()

    async def _on_trio(self) -> None:
        closing = trio.Event()
        self._wake = closing.set
        await self._hold(self._opened, closing.wait)

    async def _on_asyncio(self) -> None:
        import asyncio

        from trioflow.activities.skills.asyncio_loop import Call, shared_loop

        async def report(yielded: Any) -> None:
            call.tell(partial(self._opened, yielded))

        closing, call = asyncio.Event(), Call(f"The lifespan {self._held.name}")
        self._wake = partial(shared_loop().post, closing.set)
        await call.run(partial(self._hold, report, closing.wait))
