"""Telling streams of tasks which tasks have opened and closed. A change reaches only those that it concerns.

A change is a hint, which can be lost when a commit's outcome is unknown or a node fails. Whoever suspects a
loss calls `doubt`, and every stream then compares what it knows with the store's index.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet, WeakValueDictionary

from trioflow.core.state.callers import Caller
from trioflow.runtime.process.wakers import Waker
from trioflow.store.interface import IndexChanges, TaskRow

_ADMINS = None


class RemoteWatches(Protocol):
    """In a cluster, a task's stream may be on another node than its actor."""

    def watch_opened(self) -> None: ...

    def pass_on(self, opened: Sequence[TaskRow], closed: Sequence[str], is_certain: bool) -> None: ...


class TaskWatch:
    """What one stream has been told, and has yet to be. Unread, it grows only with the open tasks."""

    def __init__(self, groups: list["WeakSet[TaskWatch]"]) -> None:
        self._groups = groups
        """A group lasts as long as one of its watches."""
        self.known: dict[str, str] = {}
        """The activity of each open task that the stream has told of. A migration can rename it."""
        self.opened: dict[str, TaskRow] = {}
        self.closed: list[str] = []
        self.unlisted: set[str] = set()
        """During a comparison with the index, the known tasks that it has not shown yet."""
        self.is_in_doubt = True
        self.waker = Waker()

    def note_open(self, task: TaskRow) -> None:
        self.unlisted.discard(task.confirm_id)
        if self.known.get(task.confirm_id) != task.activity:
            self.opened[task.confirm_id] = task
            self.waker.wake()

    def note_closed(self, confirm_id: str) -> None:
        self.opened.pop(confirm_id, None)
        if self.known.pop(confirm_id, None) is not None:
            self.closed.append(confirm_id)
            self.waker.wake()


class TaskChanges:
    """It holds watches weakly, so a stream needs no closing."""

    def __init__(self) -> None:
        self.remote: RemoteWatches | None = None
        self.is_closed = False
        self._groups: WeakValueDictionary[str | None, WeakSet[TaskWatch]] = WeakValueDictionary()
        self._assignees: dict[str, tuple[str, ...]] = {}
        """Of the tasks that some watch has heard of, since a closing names only the task."""
        self._closings: list[list[str]] = []

    @property
    def is_watched(self) -> bool:
        return bool(self._groups)

    def watch(self, caller: Caller) -> TaskWatch:
        if not self.is_watched and self.remote is not None:
            self.remote.watch_opened()
        names: Sequence[str | None] = [_ADMINS] if caller.is_admin else caller.names
        groups = [self._groups.setdefault(name, WeakSet()) for name in names]
        watch = TaskWatch(groups)
        for group in groups:
            group.add(watch)
        return watch

    def committed(self, changes: IndexChanges, is_certain: bool) -> None:
        if changes.opened_tasks or changes.closed_tasks:
            if is_certain:
                self.apply(changes.opened_tasks, changes.closed_tasks)
            else:
                self.doubt()
            if self.remote is not None:
                self.remote.pass_on(changes.opened_tasks, changes.closed_tasks, is_certain)

    def apply(self, opened: Sequence[TaskRow], closed: Sequence[str]) -> None:
        if not self.is_watched:
            self._assignees.clear()
            return
        for task in opened:
            for watch in self._watches((_ADMINS, *task.assignees)):
                self.follow(task)
                watch.note_open(task)
        for closings in self._closings:
            closings += closed
        for confirm_id in closed:
            if (assignees := self._assignees.pop(confirm_id, None)) is not None:
                for watch in self._watches((_ADMINS, *assignees)):
                    watch.note_closed(confirm_id)

    def follow(self, task: TaskRow) -> None:
        self._assignees[task.confirm_id] = task.assignees

    @contextmanager
    def closings(self) -> Iterator[list[str]]:
        """The tasks that close during a read of the index, which may still show them."""
        closed: list[str] = []
        self._closings.append(closed)
        try:
            yield closed
        finally:
            self._closings = [each for each in self._closings if each is not closed]

    def doubt(self) -> None:
        for watch in self._watches(list(self._groups)):
            watch.is_in_doubt = True
            watch.waker.wake()

    def close(self) -> None:
        self.is_closed = True
        self.doubt()

    def _watches(self, names: Sequence[str | None]) -> list[TaskWatch]:
        return [watch for name in names for watch in self._groups.get(name, ())]
