"""Making one stream of tasks out of several, each of which begins with all that is open."""

from collections.abc import Iterator

from trioflow.runtime.operating.task_stream import TaskClosedEvent, TaskEvent, TaskOpenedEvent


class KnownTasks:
    def __init__(self) -> None:
        self._activities: dict[str, str] = {}
        self._unlisted: set[str] = set()

    def begin_again(self) -> None:
        self._unlisted = set(self._activities)

    def news_in(self, events: list[TaskEvent]) -> Iterator[TaskEvent]:
        for event in events:
            if isinstance(event, TaskOpenedEvent):
                task = event.task
                self._unlisted.discard(task.confirm_id)
                if self._activities.get(task.confirm_id) == task.activity_id:
                    continue
                self._activities[task.confirm_id] = task.activity_id
            elif isinstance(event, TaskClosedEvent):
                self._activities.pop(event.confirm_id, None)
            else:
                for confirm_id in sorted(self._unlisted):
                    del self._activities[confirm_id]
                    yield TaskClosedEvent(confirm_id)
                self._unlisted.clear()
            yield event
