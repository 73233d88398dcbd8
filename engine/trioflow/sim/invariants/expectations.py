"""The scenario's own `expect` conditions hold for every root instance once it has ended."""

from collections import defaultdict

from trioflow.core.queries.views import view_instance
from trioflow.core.state.callers import ADMIN
from trioflow.definition.expressions.compiling import ExpressionError
from trioflow.events.contract import GuardEscalation, HumanOperation
from trioflow.sim.harness.trace import Settled, Trace, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.properties import values_read


class Expectations(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._escalations: list[str] = []
        self._operations: list[str] = []

    @on(GuardEscalation)
    def note_escalation(self, event: GuardEscalation) -> None:
        self._escalations.append(event.reason_code)

    @on(HumanOperation)
    def note_operation(self, event: HumanOperation) -> None:
        self._operations.append(event.operation)

    @on(Settled)
    def check(self, _: Settled) -> None:
        for message in self.unmet().values():
            self.broken(message)

    def unmet(self) -> dict[str, str]:
        """Each condition that the ended instance does not meet, with the reason in words."""
        trace, unmet = self.trace, dict[str, str]()
        if not self.world.plan.expectations:
            return unmet
        view = view_instance(trace.decision(), trace.family.root, ADMIN)
        scope = {
            "status": view.status,
            "result": view.result,
            "error": view.error,
            "inputs": trace.inputs,
            "variables": view.variables,
            "outputs": view.outputs,
            "effects": trace.effects,
            "escalations": self._escalations,
            "operations": self._operations,
        }
        for text, holds in self.world.plan.expectations.items():
            try:
                if holds(scope):
                    continue
                problem = f"`{text}` does not hold for an instance that is {view.status}."
            except ExpressionError as error:
                problem = f"An expectation cannot be checked for an instance that is {view.status}, {error}."
            mask = trace.decision().secrets.mask
            shown = {name: mask(value) for name, value in scope.items()}
            shown["effects"] = defaultdict(list, shown["effects"])
            unmet[text] = mask(problem) + values_read(text, shown)
        return unmet
