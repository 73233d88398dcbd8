"""The values with which the variables that a version adds begin in a migrated instance."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trioflow.core.decision import Decision
from trioflow.core.state.family import InstanceState
from trioflow.core.versions.mapping import ActivityMapping
from trioflow.definition.expressions.compiling import ExpressionError, compile_template, names_in
from trioflow.definition.graph import Node
from trioflow.definition.spelling import unknown
from trioflow.definition.structs import VariableDefinition
from trioflow.errors import InvalidInput
from trioflow.variables import WorkflowVariableState


def _added(mapping: ActivityMapping) -> dict[str, VariableDefinition]:
    old = mapping.old.flow.variables
    return {key: each for key, each in mapping.new.flow.variables.items() if key not in old}


def first_values(
    decision: Decision, instance: InstanceState, mapping: ActivityMapping, given: Mapping[str, Any]
) -> dict[str, Any]:
    """As they are stored. `given` holds templates over the old variables, like the `input` of a child."""
    added, state = _added(mapping), decision.variables(instance)
    if others := [key for key in given if key not in added]:
        raise InvalidInput(f"`variables` does not fit: {unknown('new variable', others[0][:100], added)}")
    try:
        read = {key: state.get(key) for key in names_in(given) if key in state.declarations}
        values = compile_template(given)(read)
    except ExpressionError as error:
        raise InvalidInput(f"`variables` does not fit the instance: {error}") from None
    context = decision.variable_context(instance.flow_id, instance.parent)
    return WorkflowVariableState.create(added, values, context, state).store


def misleading_defaults(
    instance: InstanceState, mapping: ActivityMapping, skipped: Collection[str], given: Mapping[str, Any]
) -> Iterator[str]:
    """A default is the value before anything has set it, and would be untrue of a case that is past that."""
    new = mapping.new
    defaulted = [key for key in _added(mapping) if key not in given]
    held = (key for key, value in instance.variables.items() if value is not None)
    removed = [key for key in held if key not in new.flow.variables]
    finished = (run for run in instance.runs.values() if run.status == "completed" or run.produced)
    passed = {*skipped, *mapping.ids(run.activity for run in finished)}
    setters = {
        update.variable: node.id
        for node in new.nodes.values()
        if node.id in passed or _is_within(node, skipped)
        for update in node.definition.set
    }
    advice = "Give its value in `variables`" if instance.parent is None else "Migrate once it has ended"
    for key in defaulted:
        if key in setters:
            yield f"The new variable {key!r} is set by {setters[key]!r}, which has been passed. {advice}."
        elif removed:
            yield f"The new variable {key!r} may take the place of the removed {removed[0]!r}. {advice}."


def _is_within(node: Node, groups: Collection[str]) -> bool:
    return node.group is not None and (node.group.id in groups or _is_within(node.group, groups))
