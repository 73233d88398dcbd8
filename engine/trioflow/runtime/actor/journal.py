"""From what the core has decided to the next entry of its log, with the index rows that go along."""

from collections import Counter

import msgspec

from trioflow.core.chats.records import record_of
from trioflow.core.decision import Decision
from trioflow.core.indexes.alarms import Alarms
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.instances import VariablesChanged
from trioflow.core.state.facts.routing import Finished, Started
from trioflow.core.state.facts.runs import Produced
from trioflow.core.state.facts.versions import Migrated
from trioflow.core.state.facts.work import (
    JobAdded,
    JobEnded,
    Subscribed,
    TaskClosed,
    TaskOpened,
    Unsubscribed,
)
from trioflow.core.state.family import Family
from trioflow.core.state.log import encode_facts, encode_snapshot
from trioflow.core.state.tasks import Task
from trioflow.events.encoding import encode_events
from trioflow.indexing import FacetTracker, task_row
from trioflow.store.facets import NO_FACETS, Facets, changed_terms
from trioflow.store.interface import FamilyRow, IndexChanges, StoredFamily, TurnRow, TurnState, Write

MIN_TAIL_BYTES = 16 * 1024
MANY_TIMERS = 32
MANY_SIGNAL_NAMES = 32
_STEP_FACTS = frozenset((JobEnded, Produced, VariablesChanged, Finished, Started, JobAdded))
"""Those of a step from one job to the next. An entry with no others changes no index row."""


def row_of(family: Family, facets: Facets, alarms: Alarms | None = None) -> FamilyRow:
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
        (alarms or family).wake_at_ms(),
        facets,
    )


class _SignalNames:
    """The names that a family listens for, counted from its facts."""

    def __init__(self, family: Family) -> None:
        self._by_run = {run: subscription.event for run, subscription in family.subscriptions.items()}
        self.counts = Counter(self._by_run.values())

    def note(self, fact: Subscribed | Unsubscribed) -> None:
        if (name := self._by_run.pop(fact.run, None)) is not None:
            self.counts[name] -= 1
            if not self.counts[name]:
                del self.counts[name]
        if isinstance(fact, Subscribed):
            self._by_run[fact.run] = fact.event
            self.counts[fact.event] += 1


def _signal_names(family: Family) -> list[str]:
    return sorted({subscription.event for subscription in family.subscriptions.values()})


def _turn_state(family: Family) -> TurnState | None:
    if (turn := family.turn) is None:
        return None
    if family.root.ended_at_ms is None:
        return turn.stage
    return "ended" if turn.stage == "begun" else "dropped"


def _turn_row(decision: Decision, state: TurnState) -> TurnRow:
    family, origin = decision.family, decision.family.origin
    assert family.turn is not None and origin.chat_id is not None
    place = (origin.chat_id, family.turn.number, origin.root, family.root.flow_id)
    return TurnRow(*place, origin.user, origin.started_at_ms, state, msgspec.json.encode(record_of(decision)))


class Journal:
    """What the store already holds of one family."""

    def __init__(self, stored: StoredFamily | None = None, decision: Decision | None = None) -> None:
        family = decision.family if decision else None
        self.number = stored.number if stored else 0
        self._tracker: FacetTracker | None = None
        self._facets = NO_FACETS
        self._steps_are_plain = False
        """The last entry left a job under way, and no label follows the variables."""
        if decision:
            self._follow(decision, [])
        self.row = row_of(family, self._facets) if family else None
        self._snapshot_bytes = len(stored.snapshot or b"") if stored else 0
        self._tail_bytes = sum(map(len, stored.facts)) if stored else 0
        self._has_tasks = bool(family and family.tasks)
        self._signal_names = _signal_names(family) if family else []
        self._turn_state = _turn_state(family) if family else None
        self._counted_names: _SignalNames | None = None
        self._alarms: Alarms | None = None

    @property
    def is_large(self) -> bool:
        return self._snapshot_bytes > 0

    def next_write(self, decision: Decision, receipts: dict[str, bytes]) -> Write:
        """If the commit fails, neither this journal nor the decision can be used again."""
        family = decision.family
        facts, events, uploads = decision.drain()
        self.number += 1
        write = Write(
            family.origin.root, self.number, decision.seq, encode_facts(facts), encode_events(events)
        )
        is_plain_step = self._steps_are_plain and family.jobs and _STEP_FACTS.issuperset(map(type, facts))
        if receipts or uploads or not is_plain_step:
            self._add_rows(write, decision, facts, receipts, uploads)
        # A snapshot waits until the tail is as large as the last one, so all of them cost linear time.
        self._tail_bytes += len(write.facts)
        if self._tail_bytes > MIN_TAIL_BYTES and self._tail_bytes > self._snapshot_bytes:
            write.snapshot = encode_snapshot(family)
            self._snapshot_bytes, self._tail_bytes = len(write.snapshot), 0
        return write

    def _add_rows(
        self,
        write: Write,
        decision: Decision,
        facts: list[Fact],
        receipts: dict[str, bytes],
        uploads: list[str],
    ) -> None:
        family, earlier = decision.family, self.row
        if self._alarms is not None:
            self._alarms.note(facts)
        elif len(family.timers) >= MANY_TIMERS:
            self._alarms = Alarms(family)
        tracker = self._follow(decision, facts)
        if (facts or earlier is None) and (row := row_of(family, self._facets, self._alarms)) != earlier:
            write.row = self.row = row
        self._steps_are_plain = bool(family.jobs) and not tracker.has_labels
        had_waits = self._has_tasks or self._signal_names
        if receipts or uploads or family.tasks or family.subscriptions or had_waits:
            write.indexes = self._index_changes(
                family, facts, IndexChanges(receipts=list(receipts.items()), uploads=uploads)
            )
        if write.row is not None and (earlier is None or earlier.facets != self._facets):
            write.indexes = write.indexes or IndexChanges()
            old = earlier.facets if earlier else NO_FACETS if write.number == 1 else None
            write.indexes.terms = changed_terms(write.root, family.origin.user, old, self._facets)
        if family.turn is not None and (state := _turn_state(family)) and state != self._turn_state:
            write.indexes = write.indexes or IndexChanges()
            write.indexes.turn, self._turn_state = _turn_row(decision, state), state

    def _follow(self, decision: Decision, facts: list[Fact]) -> FacetTracker:
        if self._tracker is None or self._tracker.origin is not decision.family.origin:
            self._tracker = FacetTracker(decision)
        else:
            self._tracker.note(decision, facts)
        self._facets = self._tracker.facets(decision)
        return self._tracker

    def rewrite(self, decision: Decision) -> Write:
        """The next entry, with a row for every task and subscription, for a store that has dropped them."""
        write, family = self.next_write(decision, {}), decision.family
        rows = [task_row(family, task) for task in family.tasks.values()]
        kept = write.indexes or IndexChanges()
        write.indexes = IndexChanges(
            opened_tasks=rows, subscriptions=_signal_names(family), turn=kept.turn, terms=kept.terms
        )
        return write

    def _index_changes(self, family: Family, facts: list[Fact], changes: IndexChanges) -> IndexChanges:
        """The changes are read from the facts, so that the cost does not grow with what stays open."""
        opened: dict[str, Task] = {}
        resubscribed: list[Subscribed | Unsubscribed] = []
        for fact in facts:
            if type(fact) is TaskOpened:
                opened[fact.task.confirm_id] = fact.task
            elif type(fact) is TaskClosed and opened.pop(fact.confirm_id, None) is None:
                changes.closed_tasks.append(fact.confirm_id)
            elif type(fact) is Migrated and fact.renames:
                opened |= family.tasks  # A task's row names its activity.
            elif type(fact) is Subscribed or type(fact) is Unsubscribed:
                resubscribed.append(fact)
        changes.opened_tasks = [task_row(family, task) for task in opened.values()]
        self._has_tasks = bool(family.tasks)
        if resubscribed:
            self._index_signal_names(family, resubscribed, changes)
        return changes

    def _index_signal_names(
        self, family: Family, facts: list[Subscribed | Unsubscribed], changes: IndexChanges
    ) -> None:
        """Of many names, old ones stay until they are half. Such a name only costs a broadcast a look."""
        if (counted := self._counted_names) is None:
            counted = self._counted_names = _SignalNames(family)
        else:
            for fact in facts:
                counted.note(fact)
            if len(counted.counts) >= max(MANY_SIGNAL_NAMES, len(self._signal_names) / 2):
                changes.more_subscriptions = [fact.event for fact in facts if type(fact) is Subscribed]
                self._signal_names += changes.more_subscriptions
                return
        if (names := sorted(counted.counts)) != self._signal_names:
            changes.subscriptions, self._signal_names = names, names.copy()
