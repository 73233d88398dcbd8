"""The part of the memory store that holds the events which wait for a webhook."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from heapq import nsmallest
from itertools import islice

from msgspec.structs import replace

from trioflow.store.interface import Backlog, OutboxRow


class _Queue:
    def __init__(self) -> None:
        self.rows: dict[str, OutboxRow] = {}
        self.by_due: list[tuple[int, str]] = []

    def put(self, row: OutboxRow) -> None:
        self.remove(row.id)
        self.rows[row.id] = row
        if row.due_ms is not None:
            insort(self.by_due, (row.due_ms, row.id))

    def remove(self, row_id: str) -> None:
        if (row := self.rows.pop(row_id, None)) and row.due_ms is not None:
            del self.by_due[bisect_left(self.by_due, (row.due_ms, row_id))]


class MemoryOutbox:
    def __init__(self) -> None:
        super().__init__()
        self._queues: dict[str, _Queue] = {}

    def _queue(self, hook: str) -> _Queue:
        if hook not in self._queues:
            self._queues[hook] = _Queue()
        return self._queues[hook]

    async def next_in_outbox(self, hook: str, without: Sequence[str], limit: int) -> list[OutboxRow]:
        queue = self._queue(hook)
        return list(islice((queue.rows[each] for _, each in queue.by_due if each not in without), limit))

    async def oldest_in_outbox(self, hook: str, limit: int) -> list[OutboxRow]:
        rows = nsmallest(limit, self._queue(hook).rows.values(), key=lambda row: (row.at_ms, row.id))
        return [replace(row, event=b"") for row in rows]

    async def backlogs(self) -> dict[str, Backlog]:
        return {
            hook: Backlog(
                len(queue.by_due),
                len(queue.rows) - len(queue.by_due),
                min((queue.rows[each].at_ms for _, each in queue.by_due), default=None),
            )
            for hook, queue in self._queues.items()
            if queue.rows
        }

    async def note_attempt(self, row: OutboxRow) -> None:
        if row.id in (queue := self._queue(row.hook)).rows:
            queue.put(row)

    async def restart_outbox(self, hook: str, due_ms: int) -> None:
        queue = self._queue(hook)
        for row in [row for row in queue.rows.values() if row.attempts]:
            queue.put(replace(row, due_ms=due_ms, attempts=0))

    async def remove_from_outbox(self, hook: str, ids: Sequence[str]) -> None:
        for each in ids:
            self._queue(hook).remove(each)

    async def remove_given_up(self, hook: str, before_ms: int) -> None:
        rows = self._queue(hook).rows.values()
        await self.remove_from_outbox(
            hook, [row.id for row in rows if row.due_ms is None and row.at_ms < before_ms]
        )
