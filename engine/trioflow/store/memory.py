"""A store that lasts as long as the process, for tests, one-off runs and the simulator.

It uses no threads and iterates over no sets, so the same calls always give the same answers. A commit
appends to a list; the orderings that queries need are sorted lists, touched only when a row changes.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import groupby, islice, takewhile
from operator import attrgetter
from typing import Any, get_args

from trioflow.events.contract import ReasonCode
from trioflow.store.facets import FRAGMENT, MIN_FRAGMENT_CHARS, Term
from trioflow.store.interface import FamilyRow, IndexChanges, StoredFamily, TaskRow, Write
from trioflow.store.memory_outbox import MemoryOutbox
from trioflow.store.memory_turns import MemoryTurns

_Name = tuple[str, ...] | Term
"""Names one ordering, such as `("status", "paused")`."""


class _Orderings:
    """Sorted lists of distinct items, by name."""

    def __init__(self) -> None:
        self._lists: dict[_Name, list[Any]] = {}

    def __getitem__(self, name: _Name) -> list[Any]:
        return self._lists.get(name, [])

    def add(self, name: _Name, item: Any) -> None:
        insort(self._lists.setdefault(name, []), item)

    def remove(self, name: _Name, item: Any) -> None:
        items = self._lists[name]
        del items[bisect_left(items, item)]
        if not items:
            del self._lists[name]

    def holds(self, name: _Name, item: Any) -> bool:
        items = self[name]
        index = bisect_left(items, item)
        return index < len(items) and items[index] == item

    def falling(self, name: _Name, before: str | None) -> Iterator[str]:
        items = self[name]
        end = len(items) if before is None else bisect_left(items, before)
        return (items[index] for index in reversed(range(end)))


class _Family:
    __slots__ = (
        "entries",
        "links",
        "receipts",
        "row",
        "signals",
        "snapshot",
        "snapshot_number",
        "tasks",
        "terms",
    )

    def __init__(self) -> None:
        self.entries: list[tuple[int, bytes, bytes]] = []
        """`last_seq`, facts and events."""
        self.row: FamilyRow | None = None
        self.snapshot: bytes | None = None
        self.snapshot_number = 0
        self.tasks: dict[str, TaskRow] = {}
        self.signals: dict[str, None] = {}
        self.terms: dict[str, list[Term]] = {}
        self.receipts: list[str] = []
        self.links: dict[_Name, None] = {}
        """The orderings that hold this root for as long as the family exists."""


def _row_places(row: FamilyRow | None) -> list[tuple[_Name, object]]:
    if row is None:
        return []
    places: list[tuple[_Name, object]] = [(("status", row.status), row.root)]
    if row.executing:
        places.append((("executing",), row.root))
    if row.wake_at_ms is not None:
        places.append((("alarms",), (row.wake_at_ms, row.root)))
    if row.ended_at_ms is not None:
        places.append((("ended",), (row.ended_at_ms, row.root)))
    return places


def _task_places(task: TaskRow) -> list[tuple[_Name, object]]:
    item = (task.opened_at_ms, task.confirm_id, task.root)
    names: list[_Name] = [("tasks",), *(("tasks", name) for name in dict.fromkeys(task.assignees))]
    names += [("escalations", task.reason)] if task.reason else []
    return [(name, item) for name in names]


def _term_places(root: str, terms: list[Term]) -> list[tuple[_Name, object]]:
    return [
        ((FRAGMENT, term.value[:MIN_FRAGMENT_CHARS]), (term.value, root))
        if term.field == FRAGMENT
        else (term, root)
        for term in terms
    ]


class MemoryStore(MemoryOutbox, MemoryTurns):
    def __init__(self) -> None:
        super().__init__()
        self._families: dict[str, _Family] = {}
        self._orderings = _Orderings()
        self._receipts: dict[str, bytes] = {}
        self._records: dict[str, dict[str, bytes]] = {}

    async def commit(self, writes: Sequence[Write]) -> Sequence[str]:
        left_out = []
        for write in writes:
            family = self._families.get(write.root)
            indexes = write.indexes
            if write.number != (1 if family is None else len(family.entries) + 1) or (
                indexes is not None and self._is_taken(indexes, is_new=family is None)
            ):
                left_out.append(write.root)
                continue
            if family is None:
                family = self._families[write.root] = _Family()
            family.entries.append((write.last_seq, write.facts, write.events))
            if write.snapshot is not None:
                family.snapshot, family.snapshot_number = write.snapshot, write.number
            if write.row is not None:
                if family.row is None:
                    for name in ("all",), ("flow", write.row.flow_id), ("viewer", write.row.started_by):
                        self._link(write.root, family, name)
                self._move(_row_places(family.row), _row_places(write.row))
                family.row = write.row
            if indexes is not None:
                self._change_indexes(write.root, family, indexes)
        return left_out

    def _is_taken(self, changes: IndexChanges, *, is_new: bool) -> bool:
        if is_new and changes.turn is not None and self._is_out_of_turn(changes.turn):
            return True
        return any(key in self._receipts for key, _ in changes.receipts)

    def _link(self, root: str, family: _Family, name: _Name) -> None:
        if name not in family.links:
            family.links[name] = None
            self._orderings.add(name, root)

    def _move(self, old: list[tuple[_Name, object]], new: list[tuple[_Name, object]]) -> None:
        for place in old:
            self._orderings.remove(*place)
        for place in new:
            self._orderings.add(*place)

    def _change_indexes(self, root: str, family: _Family, changes: IndexChanges) -> None:
        for task in changes.opened_tasks:
            earlier, family.tasks[task.confirm_id] = family.tasks.get(task.confirm_id), task
            self._move(_task_places(earlier) if earlier else [], _task_places(task))
            for name in () if task.in_child else task.assignees:
                self._link(root, family, ("viewer", name))
        for confirm_id in changes.closed_tasks:
            if closed := family.tasks.pop(confirm_id, None):
                self._move(_task_places(closed), [])
        if changes.subscriptions is not None:
            signals = dict.fromkeys(changes.subscriptions)
            self._move(
                [(("signal", name), root) for name in family.signals],
                [(("signal", name), root) for name in signals],
            )
            family.signals = signals
        for name in changes.more_subscriptions:
            if name not in family.signals:
                family.signals[name] = None
                self._move([], [(("signal", name), root)])
        for group, terms in changes.terms.items():
            self._move(_term_places(root, family.terms.get(group, [])), _term_places(root, terms))
            family.terms[group] = terms
        for key, reply in changes.receipts:
            self._receipts[key] = reply
            family.receipts.append(key)
        for key in changes.uploads:
            self._link(root, family, ("upload", key))
        for row in changes.outbox:
            self._queue(row.hook).put(row)
        if changes.turn is not None:
            self._put_turn(changes.turn)

    async def load(self, root: str, *, whole_log: bool = False) -> StoredFamily | None:
        family = self._families.get(root)
        if family is None:
            return None
        snapshot, start = (None, 0) if whole_log else (family.snapshot, family.snapshot_number)
        tail = [facts for _, facts, _ in family.entries[start:]]
        return StoredFamily(snapshot, tail, len(family.entries), family.entries[-1][0])

    async def read_events(self, root: str, after_seq: int, max_bytes: int) -> list[tuple[int, bytes]]:
        entries = self._families[root].entries if root in self._families else []
        page = []
        for index in range(bisect_left(entries, (after_seq + 1,)), len(entries)):
            last_seq, _, events = entries[index]
            if events:
                page.append((last_seq, events))
                max_bytes -= len(events)
                if max_bytes < 0:
                    break
        return page

    async def family(self, root: str) -> tuple[FamilyRow, int] | None:
        family = self._families.get(root)
        return None if family is None or family.row is None else (family.row, family.entries[-1][0])

    async def families(
        self,
        *,
        status: str | None = None,
        flow_id: str | None = None,
        visible_to: Sequence[str] | None = None,
        terms: Sequence[Term] = (),
        among: Sequence[str] | None = None,
        before: str | None = None,
        limit: int,
    ) -> list[FamilyRow]:
        orderings = self._orderings
        # A family must be in one ordering of each of these lists.
        conditions: list[list[_Name]] = [[("all",) if flow_id is None else ("flow", flow_id)]]
        conditions += [[term] for term in terms]
        if status is not None:
            conditions.append([("status", status)])
        if visible_to is not None:
            conditions.append([("viewer", name) for name in visible_to])
        roots: Iterable[str]
        if among is None:
            rarest = min(conditions, key=lambda names: sum(len(orderings[name]) for name in names))
            roots = merge(*(orderings.falling(name, before) for name in rarest), reverse=True)
        else:
            roots = sorted((root for root in among if before is None or root < before), reverse=True)
        rows = (
            self._families[root].row
            for root, _ in groupby(roots)
            if all(any(orderings.holds(name, root) for name in names) for names in conditions)
        )
        return list(islice(filter(None, rows), limit))

    async def roots_by_fragment(self, beginnings: Sequence[str], limit: int) -> list[str]:
        roots = []
        for beginning in beginnings:
            items = self._orderings[FRAGMENT, beginning[:MIN_FRAGMENT_CHARS]]
            start = bisect_left(items, (beginning,))
            for text, root in items[start : start + limit]:
                if not text.startswith(beginning):
                    break
                roots.append(root)
        return roots[:limit]

    async def executing(self) -> list[str]:
        return list(self._orderings["executing",])

    async def alarms(self, limit: int) -> list[tuple[int, str]]:
        return self._orderings["alarms",][:limit]

    async def tasks(
        self,
        *,
        assigned_to: Sequence[str] | None = None,
        among: Sequence[str] | None = None,
        after: tuple[int, str] | None = None,
        limit: int,
    ) -> list[TaskRow]:
        if among is not None:
            wanted = (
                task
                for root in among
                if root in self._families
                for task in self._families[root].tasks.values()
                if (assigned_to is None or any(name in task.assignees for name in assigned_to))
                and (after is None or (task.opened_at_ms, task.confirm_id) > after)
            )
            return sorted(wanted, key=attrgetter("opened_at_ms", "confirm_id"))[:limit]
        names: list[_Name] = (
            [("tasks",)] if assigned_to is None else [("tasks", name) for name in assigned_to]
        )
        found = {}
        for name in names:
            items = self._orderings[name]
            start = 0 if after is None else bisect_right(items, after, key=lambda item: item[:2])
            for _, confirm_id, root in items[start : start + limit]:
                found[confirm_id] = self._families[root].tasks[confirm_id]
        return sorted(found.values(), key=attrgetter("opened_at_ms", "confirm_id"))[:limit]

    async def count_open_tasks(self) -> tuple[int, dict[str, int]]:
        counts = {reason: len(self._orderings["escalations", reason]) for reason in get_args(ReasonCode)}
        return len(self._orderings["tasks",]), {reason: count for reason, count in counts.items() if count}

    async def task_ids(self, root: str) -> list[str]:
        return sorted(self._families[root].tasks) if root in self._families else []

    async def subscribers(self, signal_name: str) -> list[str]:
        return list(self._orderings["signal", signal_name])

    async def receipt(self, key: str) -> bytes | None:
        return self._receipts.get(key)

    async def record(self, kind: str, key: str) -> bytes | None:
        return self._records.get(kind, {}).get(key)

    async def records(self, kind: str) -> dict[str, bytes]:
        return dict(sorted(self._records.get(kind, {}).items()))

    async def record_keys(self, kind: str) -> list[str]:
        return sorted(self._records.get(kind, ()))

    async def put_record(self, kind: str, key: str, value: bytes, *, replace: bool = True) -> bytes:
        records = self._records.setdefault(kind, {})
        if replace or key not in records:
            records[key] = value
        return records[key]

    async def swap_record(self, kind: str, key: str, expected: bytes | None, value: bytes) -> bool:
        records = self._records.setdefault(kind, {})
        if records.get(key) != expected:
            return False
        records[key] = value
        return True

    async def delete_record(self, kind: str, key: str) -> None:
        self._records.get(kind, {}).pop(key, None)

    async def kept_uploads(self, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if self._orderings["upload", key]]

    async def prune(self, ended_before_ms: int, limit: int) -> list[str]:
        old = takewhile(lambda ended: ended[0] < ended_before_ms, self._orderings["ended",])
        roots = list(islice((root for _, root in old if not self._is_kept_for_chat(root)), limit))
        await self.delete_families(roots)
        return roots

    async def delete_families(self, roots: list[str]) -> None:
        for root in roots:
            if (family := self._families.pop(root, None)) is None:
                continue
            self._remove_turn(root)
            no_terms: dict[str, list[Term]] = {group: [] for group in family.terms}
            self._change_indexes(
                root, family, IndexChanges(closed_tasks=list(family.tasks), subscriptions=[], terms=no_terms)
            )
            self._move([*_row_places(family.row), *((name, root) for name in family.links)], [])
            for key in family.receipts:
                self._receipts.pop(key, None)
