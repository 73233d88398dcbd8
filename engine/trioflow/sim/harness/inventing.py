"""What the simulated world gives a flow where the scenario says nothing."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from random import Random
from typing import Any

from trioflow.definition.graph import Node
from trioflow.definition.structs import VariableDefinition
from trioflow.sim.scenario.plan import Plan
from trioflow.sim.scenario.shapes import Shape
from trioflow.sim.values import Slot, Values
from trioflow.sim.values.drawing import draw


class OrdinaryValues:
    """For capacity runs: every default is kept, and every other input and key is given."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def inputs(self, dice: Random, given: Mapping[str, Any]) -> dict[str, Any]:
        """Without those that are `given`. A file that is to be uploaded is None.

        A flow with a schedule gets what that gives it, and no more.
        """
        plan = self._plan
        if (schedule := plan.program.root.flow.schedule) is not None:
            return {name: value for name, value in schedule.variables.items() if name not in given}
        return _record(plan.program.root.flow.variables, plan.shapes.variables[plan.flow_id], given, dice)

    def form(self, flow_id: str, node: Node, dice: Random, given: Mapping[str, Any]) -> dict[str, Any]:
        data = self._plan.shapes.outputs[flow_id].key(node.id).key("data")
        return _record(node.config.fields, data, given, dice)

    def output(self, flow_id: str, node: Node, dice: Random, quote: str = "") -> Any:
        """Or a signal's payload. Free text may have `quote` in it."""
        return self._plan.shapes.outputs[flow_id].key(node.id).invent(dice, quote)

    def arguments(self, flow_id: str, node: Node, tool: str, dice: Random, quote: str) -> Any:
        """None if any that fit the tool's schema will do."""
        return None


class BoundaryValues(OrdinaryValues):
    """For chaos: the values that `verify` tries, and those at which the scenario's expectations turn."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._values = _values_of(plan)

    def inputs(self, dice: Random, given: Mapping[str, Any]) -> dict[str, Any]:
        flow = self._plan.program.root.flow
        if flow.schedule is not None and dice.random() < 0.5:  # People can start it too, with any values.
            return super().inputs(dice, given)
        return self._record(flow.variables, self._values.inputs[flow.id], given, dice)

    def form(self, flow_id: str, node: Node, dice: Random, given: Mapping[str, Any]) -> dict[str, Any]:
        return self._record(node.config.fields, self._values.outputs[self._own(flow_id, node)], given, dice)

    def output(self, flow_id: str, node: Node, dice: Random, quote: str = "") -> Any:
        if (slot := self._values.outputs.get(self._own(flow_id, node))) is None:
            return super().output(flow_id, node, dice, quote)
        return draw(self._values, slot, dice, quote)

    def arguments(self, flow_id: str, node: Node, tool: str, dice: Random, quote: str) -> Any:
        for index, each in enumerate(node.config.tools):
            is_read = each.flow is not None or isinstance(each.confirm, str)
            if is_read and tool in (each.flow, each.skill, each.tool):
                return draw(
                    self._values, self._values.arguments[self._own(flow_id, node), index], dice, quote
                )
        return None

    def _own(self, flow_id: str, node: Node) -> Node:
        """The engine builds a graph of its own."""
        return self._plan.nodes[flow_id, node.id]

    def _record(
        self, declared: Mapping[str, VariableDefinition], slot: Slot, given: Mapping[str, Any], dice: Random
    ) -> dict[str, Any]:
        drawn = {name: value for name, value in draw(self._values, slot, dice).items() if name not in given}
        for name, each in declared.items():
            if each.type == "file" and drawn.get(name):
                drawn[name] = [None] * len(drawn[name])
        return drawn


@lru_cache(maxsize=4)
def _values_of(plan: Plan) -> Values:
    """Every candidate is made now, since their order numbers the slots, and no seed may depend on another."""
    values = Values(plan.program, plan.project.skills, tuple(plan.expectations))
    for slot in (*values.inputs.values(), *values.outputs.values(), *values.arguments.values()):
        values.of(slot, again=True)
        for element in _elements_within(slot):
            values.of(element, again=True)
    return values


def _elements_within(slot: Slot) -> Iterator[Slot]:
    for part in (*slot.keys.values(), *filter(None, [slot.item])):
        if part is slot.item:
            yield part
        yield from _elements_within(part)


def _record(
    declared: Mapping[str, VariableDefinition], record: Shape, given: Mapping[str, Any], dice: Random
) -> dict[str, Any]:
    return {
        name: [None] if each.type == "file" else record.key(name).invent(dice)
        for name, each in declared.items()
        if name not in given and not each.internal and each.default is None
    }
