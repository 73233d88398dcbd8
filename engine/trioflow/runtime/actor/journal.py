"""From what the core has decided to the next entry of its log, with the index rows that go along."""

from collections import Counter

import msgspec

from trioflow.core.chats.records import record_of
from trioflow.core.decision import Decision
from trioflow.core.indexes.alarms import Alarms
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.versions import Migrated
from trioflow.core.state.facts.work import Subscribed, TaskClosed, TaskOpened, Unsubscribed
from trioflow.core.state.family import Family, Origin
from trioflow.core.state.log import encode_facts, encode_snapshot
from trioflow.core.state.tasks import Task
from trioflow.events.encoding import encode_events
from trioflow.indexing import FacetTracker, task_row
from trioflow.store.facets import NO_FACETS, Facets, changed_terms
from trioflow.store.interface import FamilyRow, IndexChanges, StoredFamily, TurnRow, TurnState, Write

MIN_TAIL_BYTES = 16 * 1024
MANY_TIMERS = 32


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
        self._plain_origin: Origin | None = None
        """The family's origin, while it has no label and waits for nothing. A step then changes no facet."""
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
        if self._alarms is not None:
            self._alarms.note(facts)
        elif family.timers and len(family.timers) >= MANY_TIMERS:
            self._alarms = Alarms(family)
        earlier = self.row
        if family.origin is not self._plain_origin or family.tasks or family.subscriptions or family.timers:
            self._follow(decision, facts)
        if (facts or earlier is None) and (row := row_of(family, self._facets, self._alarms)) != earlier:
            if row.ended_at_ms is not None and family.root.reason_code:
                self._follow(decision, [])
                row = row_of(family, self._facets, self._alarms)
            write.row = self.row = row
        if (
            receipts
            or uploads
            or family.tasks
            or self._has_tasks
            or family.subscriptions
            or self._signal_names
        ):
            write.indexes = self._index_changes(
                family, facts, IndexChanges(receipts=list(receipts.items()), uploads=uploads)
            )
        if write.row is not None and (earlier is None or earlier.facets != self._facets):
            write.indexes = write.indexes or IndexChanges()
            old = earlier.facets if earlier else None
            write.indexes.terms = changed_terms(write.root, family.origin.user, old, self._facets)
        if family.turn is not None and (state := _turn_state(family)) and state != self._turn_state:
            write.indexes = write.indexes or IndexChanges()
            write.indexes.turn, self._turn_state = _turn_row(decision, state), state
        # A snapshot waits until the tail is as large as the last one, so all of them cost linear time.
        self._tail_bytes += len(write.facts)
        if self._tail_bytes > MIN_TAIL_BYTES and self._tail_bytes > self._snapshot_bytes:
            write.snapshot = encode_snapshot(family)
            self._snapshot_bytes, self._tail_bytes = len(write.snapshot), 0
        return write

    def _follow(self, decision: Decision, facts: list[Fact]) -> None:
        origin = decision.family.origin
        if self._tracker is None or self._tracker.origin is not origin:
            self._tracker = FacetTracker(decision)
        else:
            self._tracker.note(decision, facts)
        self._facets = self._tracker.facets(decision)
        self._plain_origin = None if self._tracker.has_labels or self._facets.activities else origin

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
        resubscribed = False
        for fact in facts:
            if type(fact) is TaskOpened:
                opened[fact.task.confirm_id] = fact.task
            elif type(fact) is TaskClosed and opened.pop(fact.confirm_id, None) is None:
                changes.closed_tasks.append(fact.confirm_id)
            elif type(fact) is Migrated and fact.renames:
                opened |= family.tasks  # A task's row names its activity.
            elif type(fact) is Subscribed or type(fact) is Unsubscribed:
                resubscribed = True
                if self._counted_names is not None:
                    self._counted_names.note(fact)
        changes.opened_tasks = [task_row(family, task) for task in opened.values()]
        self._has_tasks = bool(family.tasks)
        if resubscribed:
            self._counted_names = self._counted_names or _SignalNames(family)
            if (names := sorted(self._counted_names.counts)) != self._signal_names:
                changes.subscriptions = self._signal_names = names
        return changes
