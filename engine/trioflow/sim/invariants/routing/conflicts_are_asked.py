"""No branch overwrites what a parallel one has assigned, unless the variable's `merge` allows it."""

from trioflow.core.state.facts.instances import VariablesChanged
from trioflow.core.state.facts.routing import Finished
from trioflow.core.state.facts.runs import Produced
from trioflow.core.state.facts.work import TaskOpened
from trioflow.core.state.lineage import descends
from trioflow.sim.harness.trace import Trace, on
from trioflow.sim.invariants.base import Invariant


class ConflictsAreAsked(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._updating = 0
        """The run whose updates come next. Any other change is a person's, or a reversal."""
        self._assigners: dict[tuple[int, str], int] = {}

    @on(Produced, Finished, TaskOpened)
    def note_updating(self, fact: Produced | Finished | TaskOpened) -> None:
        self._updating = fact.run if isinstance(fact, Produced) and fact.updated else 0

    @on(VariablesChanged)
    def check(self, changed: VariablesChanged) -> None:
        instance = self.trace.family.instances[changed.instance]
        graph, run = self.world.plan.program.graphs[instance.flow_id], instance.runs.get(self._updating)
        self._updating = 0
        for name, value in changed.assigned.items():
            other = instance.runs.get(self._assigners.pop((instance.key, name), 0))
            if run is None:
                continue
            operators = {
                each.op for each in graph.nodes[run.activity].definition.set if each.variable == name
            }
            if operators <= {"assign", "clear"} and graph.flow.variables[name].merge != "LAST":
                self._assigners[instance.key, name] = run.id
                if (
                    other is not None
                    and not descends(run, other)
                    and self._differ(value, instance.variables[name])
                ):
                    self.broken(
                        f"{run.activity} overwrote the {name!r} of {other.activity}, and no guard tripped."
                    )

    def _differ(self, one: object, other: object) -> bool:
        unseal = self.trace.decision().secrets.unseal
        return bool(unseal(one) != unseal(other))
