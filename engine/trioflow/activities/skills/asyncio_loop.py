"""The asyncio loop that asyncio skills and lifespans share. Its thread lasts as long as the process.

A trio task starts a `Call` there and waits. Meanwhile it runs what the call asks to have done on trio, so
that those requests keep their order and are cancelled with it.
"""

import asyncio
import logging
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from typing import Any

import trio

Request = Callable[[], Awaitable[Any]]
_CLEANUP_SECONDS = 10
_logger = logging.getLogger("trioflow")


class _Batches:
    """Callbacks for another thread. Waking it is a system call, so one waking serves all that are waiting."""

    def __init__(self, call_soon: Callable[[Callable[[], None]], object]) -> None:
        self._call_soon = call_soon
        self._waiting: deque[Callable[[], object]] = deque()
        self._is_due = False

    def post(self, callback: Callable[[], object]) -> None:
        self._waiting.append(callback)
        if not self._is_due:
            self._is_due = True
            with suppress(trio.RunFinishedError):
                self._call_soon(self._run)

    def _run(self) -> None:
        self._is_due = False
        while self._waiting:
            self._waiting.popleft()()


class SharedLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.post = _Batches(self.loop.call_soon_threadsafe).post
        self.tasks: set[asyncio.Task[None]] = set()
        """asyncio itself keeps no task alive."""
        self.thread = threading.Thread(target=self._run, name="trioflow asyncio", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        """A skill can stop the loop, and so can `SystemExit` in a task that it starts. The others go on."""
        asyncio.set_event_loop(self.loop)
        while not self.loop.is_closed():
            try:
                self.loop.run_forever()
            except BaseException as error:
                _logger.error("A task on the asyncio loop raised %s.", type(error).__name__)


shared_loop = cache(SharedLoop)
os.register_at_fork(after_in_child=shared_loop.cache_clear)
_TO_TRIO: trio.lowlevel.RunVar[_Batches] = trio.lowlevel.RunVar("callbacks from asyncio")


def _to_trio() -> _Batches:
    try:
        return _TO_TRIO.get()
    except LookupError:
        _TO_TRIO.set(batches := _Batches(trio.lowlevel.current_trio_token().run_sync_soon))
        return batches


class Call:
    """One coroutine on the shared loop. `title` names it in the log."""

    def __init__(self, title: str) -> None:
        self.requests: deque[tuple[Request, Future[Any] | None]] = deque()
        self.is_over = False
        """Whether the coroutine has ended, or its trio task has left. No more requests are taken."""
        self._title = title
        self._shared = shared_loop()
        self._post_to_trio = _to_trio().post
        self._has_ended = False
        self._value: Any = None
        self._error: BaseException | None = None
        self._news = trio.lowlevel.ParkingLot()

    async def run(self, function: Request) -> Any:
        """If this is cancelled, so is the coroutine, which may take longer to end: see `ended`."""
        self._function, self._context = function, copy_context()
        self._shared.post(self._start)
        try:
            while True:
                has_ended = self._has_ended
                while self.requests:
                    await self._serve(*self.requests[0])
                    self.requests.popleft()
                if has_ended:
                    break
                if not self._has_ended:
                    await self._wait()
        except BaseException:
            self.is_over = True
            self._shared.post(self._cancel)
            for _, future in list(self.requests):
                if future is not None:
                    future.cancel()
            raise
        if self._error is not None:
            raise self._error
        return self._value

    @property
    def has_ended(self) -> bool:
        return self._has_ended

    async def ended(self) -> None:
        while not self._has_ended:
            await self._news.park()

    def _wait(self) -> Awaitable[None]:
        return self._news.park()

    def _notify(self) -> None:
        self._post_to_trio(self._news.unpark_all)

    async def _serve(self, request: Request, future: Future[Any] | None) -> None:
        if future is None:
            await request()
        elif not future.cancelled():
            with suppress(InvalidStateError):  # Whoever asked has stopped waiting.
                try:
                    value = await request()
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(value)

    def ask(self, request: Request) -> Future[Any]:
        """From any thread but trio's. The future is cancelled if the call is over."""
        future: Future[Any] = Future()
        self.requests.append((request, future))
        if self.is_over:
            future.cancel()
        self._notify()
        return future

    def tell(self, request: Request) -> None:
        """As `ask`, with no reply. An error ends the call."""
        self.requests.append((request, None))
        self._notify()

    def _start(self) -> None:
        self._task = self._shared.loop.create_task(self._main(), name=self._title, context=self._context)
        self._shared.tasks.add(self._task)
        self._task.add_done_callback(self._end)

    async def _main(self) -> None:
        try:
            self._value = await self._function()
        except BaseException as error:
            self._error = error

    def _end(self, task: asyncio.Task[None]) -> None:
        """A callback, since a task that is cancelled before its first step never runs."""
        self._shared.tasks.discard(task)
        if task.cancelled():
            self._error = asyncio.CancelledError()
        self.is_over = self._has_ended = True
        self._notify()

    def _cancel(self) -> None:
        if self._task.cancel():
            self._shared.loop.call_later(_CLEANUP_SECONDS, self._warn_if_alive)

    def _warn_if_alive(self) -> None:
        if not self._has_ended:
            _logger.warning("%s was cancelled %d s ago, and still runs.", self._title, _CLEANUP_SECONDS)
