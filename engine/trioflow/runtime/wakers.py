"""Waking one known task. `trio.Event` would do, at several times the cost, and these are on every step."""

from typing import Any

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled


class Waker:
    """A ring that nobody waits for is lost, so the waiter looks for work before it waits."""

    __slots__ = ("_task",)

    def __init__(self) -> None:
        self._task: Task | None = None

    @property
    def is_awaited(self) -> bool:
        return self._task is not None

    def ring(self) -> None:
        if (task := self._task) is not None:
            self._task = None
            reschedule(task)

    def wait(self) -> Any:
        """Await the result."""
        self._task = current_task()
        return wait_task_rescheduled(self._abort)

    def _abort(self, _: object) -> Abort:
        self._task = None
        return Abort.SUCCEEDED


class Reply(Waker):
    """One value or error, for a caller who may have left by the time it comes."""

    __slots__ = ("_error", "_value", "is_given")

    def __init__(self) -> None:
        self._task = None
        self.is_given = False

    def give(self, value: Any = None, error: Exception | None = None) -> None:
        self._value, self._error, self.is_given = value, error, True
        self.ring()

    async def take(self) -> Any:
        if not self.is_given:
            await self.wait()
        if self._error is not None:
            raise self._error
        return self._value
