"""From a family's state to the rows by which a store finds it. The engine and a migration write them."""

from trioflow.core.decision import Decision
from trioflow.core.indexes.waits import OpenWaits
from trioflow.core.queries.labels import labels_of
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.instances import SecretsKept, VariablesChanged
from trioflow.core.state.family import Family
from trioflow.core.state.tasks import Task
from trioflow.store.facets import Facets
from trioflow.store.interface import TaskRow


def task_row(family: Family, task: Task) -> TaskRow:
    instance = family.instances[task.instance]
    return TaskRow(
        task.confirm_id,
        family.origin.root,
        task.assignees,
        task.opened_at_ms,
        task.instance != 0,
        instance.flow_id,
        instance.runs[task.run].activity,
        task.trip.reason if task.trip else None,
    )


class FacetTracker:
    """Follows one family for as long as its origin, and so its version, stays the same."""

    def __init__(self, decision: Decision) -> None:
        self.origin = decision.family.origin
        self.has_labels = bool(self.origin.labels or decision.program.root.flow.labels)
        self._waits = OpenWaits(decision.family)
        self._labels = labels_of(decision) if self.has_labels else {}

    def note(self, decision: Decision, facts: list[Fact]) -> None:
        self._waits.note(decision.family, facts)
        if self.has_labels and any(
            fact.instance == 0 and isinstance(fact, VariablesChanged | SecretsKept) for fact in facts
        ):
            self._labels = labels_of(decision)

    def facets(self, decision: Decision) -> Facets:
        waits = self._waits
        return Facets(
            self.origin.version,
            decision.program.root.process_def_id,
            self.origin.chat_id,
            self._labels,
            waits.values("activity"),
            waits.values("flow"),
            waits.values("reason"),
            decision.family.root.reason_code,
            waits.values("escalated"),
        )
