"""Waking one known task, more cheaply than with a `trio.Event`. The `actor` package has the measurement."""

from typing import Any

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled


class Waker:
    """A wake-up that nobody waits for is lost, so the waiter looks for work before it waits."""

    __slots__ = ("_task",)

    def __init__(self) -> None:
        self._task: Task | None = None

    @property
    def is_awaited(self) -> bool:
        return self._task is not None

    def wake(self) -> None:
        if (task := self._task) is not None:
            self._task = None
            reschedule(task)

    def wait(self) -> Any:
        """Returns an awaitable, which saves making a coroutine."""
        self._task = current_task()
        return wait_task_rescheduled(self._abort)

    def _abort(self, _: object) -> Abort:
        self._task = None
        return Abort.SUCCEEDED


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
        if self._error is not None:
            raise self._error
        return self._value
