"""From what a case has decided to the next entry of its log, with the index rows that go along."""

from trioflow.core.case import Case
from trioflow.core.log import encode_facts, encode_snapshot
from trioflow.core.state import Family
from trioflow.events.encoding import encode_events
from trioflow.store.interface import FamilyRow, IndexChanges, StoredFamily, TaskRow, Write

MIN_TAIL_BYTES = 16 * 1024


def row_of(family: Family) -> FamilyRow:
    root, origin = family.instances[0], family.origin
    return FamilyRow(
        origin.root,
        root.flow_id,
        root.status,
        root.paused_reason,
        origin.user,
        origin.started_at_ms,
        root.ended_at_ms,
        bool(family.jobs),
        family.wake_at_ms(),
    )


def _signal_names(family: Family) -> list[str]:
    return sorted({subscription.event for subscription in family.subscriptions.values()})


class Journal:
    """What the store already holds of one family."""

    def __init__(self, stored: StoredFamily | None = None, family: Family | None = None) -> None:
        self.number = stored.number if stored else 0
        self.row = row_of(family) if family else None
        self._snapshot_bytes = len(stored.snapshot or b"") if stored else 0
        self._tail_bytes = sum(map(len, stored.facts)) if stored else 0
        self._tasks = list(family.tasks) if family else []
        self._signal_names = _signal_names(family) if family else []

    @property
    def is_large(self) -> bool:
        return self._snapshot_bytes > 0

    def next_write(self, case: Case, receipts: dict[str, bytes]) -> Write:
        """If its commit fails, this journal and the case are both spent."""
        family = case.family
        facts, events, uploads = case.drain()
        self.number += 1
        write = Write(family.origin.root, self.number, case.seq, encode_facts(facts), encode_events(events))
        if (row := row_of(family)) != self.row:
            write.row = self.row = row
        if receipts or uploads or family.tasks or self._tasks or family.subscriptions or self._signal_names:
            write.indexes = self._index_changes(
                family, IndexChanges(receipts=list(receipts.items()), uploads=uploads)
            )
        # A snapshot waits until the tail is as large as the last one, so all of them cost linear time.
        self._tail_bytes += len(write.facts)
        if self._tail_bytes > MIN_TAIL_BYTES and self._tail_bytes > self._snapshot_bytes:
            write.snapshot = encode_snapshot(family)
            self._snapshot_bytes, self._tail_bytes = len(write.snapshot), 0
        return write

    def _index_changes(self, family: Family, changes: IndexChanges) -> IndexChanges:
        if (tasks := list(family.tasks)) != self._tasks:
            known, root = set(self._tasks), family.origin.root
            changes.opened_tasks = [
                TaskRow(task.confirm_id, root, task.assignees, task.opened_at_ms, task.instance != 0)
                for task in family.tasks.values()
                if task.confirm_id not in known
            ]
            changes.closed_tasks = [
                confirm_id for confirm_id in self._tasks if confirm_id not in family.tasks
            ]
            self._tasks = tasks
        if (names := _signal_names(family)) != self._signal_names:
            changes.subscriptions = self._signal_names = names
        return changes
