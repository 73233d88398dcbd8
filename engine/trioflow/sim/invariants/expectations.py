"""The scenario's own `expect` conditions hold for every root instance once it has ended."""

from trioflow.core.state import ADMIN
from trioflow.core.viewing import view_instance
from trioflow.definition.expressions import ExpressionError
from trioflow.events.contract import GuardEscalation, HumanOperation
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.story import Settled, Story, on


class Expectations(Invariant):
    def __init__(self, story: Story) -> None:
        super().__init__(story)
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
        story = self.story
        if not self.world.plan.expectations:
            return
        view = view_instance(story.case(), story.family.root, ADMIN)
        scope = {
            "status": view.status,
            "result": view.result,
            "error": view.error,
            "inputs": story.inputs,
            "variables": view.variables,
            "outputs": view.outputs,
            "effects": story.effects,
            "escalations": self._escalations,
            "operations": self._operations,
        }
        for text, holds in self.world.plan.expectations.items():
            try:
                if not holds(scope):
                    self.broken(f"`{text}` does not hold for an instance that is {view.status}.")
            except ExpressionError as error:
                self.broken(
                    f"An expectation cannot be checked for an instance that is {view.status}, {error}"
                )
