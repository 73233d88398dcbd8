"""Waking one known task, more cheaply than with a `trio.Event`. The `actor` package has the measurement.

`wait_task_rescheduled` makes a message for the scheduler, and `reschedule` an outcome for the task, each
time. Neither says anything here, so one message serves every wait, and a plain wake-up has no outcome.
"""

from collections.abc import Generator
from types import coroutine
from typing import Any

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled

_SLEEP = wait_task_rescheduled(lambda _: Abort.SUCCEEDED).send(None)
_WOKEN: Any = None


class Waker:
    """A wake-up that nobody waits for is lost, so the waiter looks for work before it waits."""

    __slots__ = ("_task",)

    def __init__(self) -> None:
        self._task: Task | None = None

    def is_awaited(self) -> bool:
        # trio clears `custom_sleep_data` when it reschedules the task, which it also does to cancel it.
        return self._task is not None and self._task.custom_sleep_data is self

    def wake(self) -> None:
        if (task := self._task) is not None:
            self._task = None
            if task.custom_sleep_data is self:
                reschedule(task, _WOKEN)

    @coroutine
    def wait(self) -> Generator[Any, Any, None]:
        task = self._task = current_task()
        task.custom_sleep_data = self
        if (cancellation := (yield _SLEEP)) is not _WOKEN:
            self._task = None
            try:
                cancellation.unwrap()
            finally:
                del cancellation  # Its traceback holds this frame, which would make a cycle.


class Future(Waker):
    """One value or error, for one waiter, who may have left by the time it comes."""

    __slots__ = ("_error", "_value", "is_done")
    _error: Exception | None

    def __init__(self) -> None:
        self._task = None
        self.is_done = False

    def set_result(self, value: Any) -> None:
        self._value, self._error, self.is_done = value, None, True
        self.wake()

    def set_exception(self, error: Exception) -> None:
        self._error, self.is_done = error, True
        self.wake()

    async def result(self) -> Any:
        if not self.is_done:
            await self.wait()
        return self.outcome()

    def outcome(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value
