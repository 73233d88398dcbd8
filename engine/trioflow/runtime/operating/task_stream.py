"""One caller's tasks as they open and close.

The stream has no log and no cursor. It begins with the tasks that are open, read from the index, so a
reader that comes back on any node after any time is right again.
"""

import logging
import math
from collections import deque
from collections.abc import Callable
from typing import ClassVar, Self

import msgspec
import trio
from msgspec import Struct

from trioflow.core.queries.views import TaskView
from trioflow.core.state.callers import Caller
from trioflow.errors import NotFound, Refused, Unavailable
from trioflow.runtime.host import Host
from trioflow.runtime.operating.search import ids_by_root, view_open_tasks
from trioflow.runtime.queries import MAX_PAGE
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.services.providers import ProviderFailed

_RETRY_SECONDS = 10
_logger = logging.getLogger("trioflow")


class _TaskEvent(Struct, tag_field="eventType", rename="camel"):
    event_type: ClassVar[str]


class TaskOpenedEvent(_TaskEvent, tag="task_opened"):
    event_type = "task_opened"
    task: TaskView


class TaskClosedEvent(_TaskEvent, tag="task_closed"):
    event_type = "task_closed"
    confirm_id: str


class TasksListedEvent(_TaskEvent, tag="tasks_listed"):
    """All that was open when the stream began has been told of."""

    event_type = "tasks_listed"


TaskEvent = TaskOpenedEvent | TaskClosedEvent | TasksListedEvent
decode_task_events: Callable[[bytes], list[TaskEvent]] = msgspec.json.Decoder(TaskEvent).decode_lines
_encoder = msgspec.json.Encoder()


class TaskStream:
    """An async iterator, and a source for the server's streams. A read that is cancelled loses nothing."""

    cursor = 0
    finished = False

    def __init__(self, host: Host, caller: Caller, changes_only: bool) -> None:
        self._host = host
        self._caller = caller
        self._changes = host.task_changes
        self._watch = self._changes.watch(caller)
        self._ready: deque[TaskEvent] = deque()
        self._to_view: deque[tuple[str, list[str]]] = deque()
        """Roots, each with its tasks that are to be told of."""
        self._listed_to: tuple[int, str] | None = None
        """The place in the index, while a comparison with it is under way."""
        self._lists_silently = changes_only
        self._has_listed = False
        self._has_said_listed = False
        self._retry_at = math.inf

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TaskEvent:
        await self._until_ready()
        return self._ready.popleft()

    async def lines(self) -> bytes:
        return _encoder.encode_lines(await self._take())

    async def frames(self) -> bytes:
        return b"".join(
            b"event: %b\ndata: %b\n\n" % (event.event_type.encode(), _encoder.encode(event))
            for event in await self._take()
        )

    async def _take(self) -> list[TaskEvent]:
        await self._until_ready()
        return [self._ready.popleft() for _ in range(min(len(self._ready), MAX_PAGE))]

    async def _until_ready(self) -> None:
        watch = self._watch
        while not self._ready:
            await trio.lowlevel.checkpoint()
            if self._changes.is_closed:
                raise Unavailable("The engine has stopped.")
            if watch.closed:
                self._tell_of_closed()
            elif self._to_view:
                await self._tell_of_opened(*self._to_view[0])
                self._to_view.popleft()
            elif self._has_listed and not self._has_said_listed:
                self._has_said_listed = True
                self._ready.append(TasksListedEvent())
            elif self._listed_to is not None or watch.is_in_doubt:
                await self._compare_page()
                self._group_opened()
            elif watch.opened:
                self._group_opened()
            else:
                with trio.move_on_at(self._retry_at) as waiting:
                    await watch.waker.wait()
                if waiting.cancelled_caught:
                    self._retry_at, watch.is_in_doubt = math.inf, True

    def _tell_of_closed(self) -> None:
        self._ready += map(TaskClosedEvent, self._watch.closed)
        self._watch.closed.clear()

    def _group_opened(self) -> None:
        self._to_view += ids_by_root(self._watch.opened.values()).items()

    async def _tell_of_opened(self, root: str, ids: list[str]) -> None:
        watch, views = self._watch, None
        if not (ids := [each for each in ids if each in watch.opened]):
            return
        try:
            views = await view_open_tasks(self._host, root, ids, self._caller)
        except NotFound:
            views = {}
        except (Refused, ProviderFailed) as error:
            _logger.error("The tasks of instance %s cannot be shown: %s", root, error)
            self._retry_at = min(self._retry_at, trio.current_time() + _RETRY_SECONDS)
        if views is not None:
            self._changes.apply((), [each for each in ids if each not in views])
        self._tell_of_closed()
        for confirm_id in ids:
            if watch.opened.pop(confirm_id, None) and views and (view := views.get(confirm_id)):
                watch.known[confirm_id] = view.activity_id
                self._ready.append(TaskOpenedEvent(view))

    async def _compare_page(self) -> None:
        watch, caller = self._watch, self._caller
        if self._listed_to is None:
            self._listed_to, watch.unlisted, watch.is_in_doubt = (-1, ""), set(watch.known), False
        with store_needed(), self._changes.closings() as closings:
            rows = await self._host.store.tasks(
                assigned_to=None if caller.is_admin else caller.names, after=self._listed_to, limit=MAX_PAGE
            )
        closed = set(closings)
        for row in (row for row in rows if row.confirm_id not in closed):
            self._changes.follow(row)
            if self._lists_silently and row.confirm_id not in watch.opened:
                watch.known[row.confirm_id] = row.activity
            watch.note_open(row)
        if len(rows) == MAX_PAGE:
            self._listed_to = rows[-1].opened_at_ms, rows[-1].confirm_id
            return
        self._changes.apply((), sorted(watch.unlisted))
        self._listed_to, self._has_listed, self._lists_silently = None, True, False
