"""An activity's `set`: all of it or none, unless a parallel branch has assigned something else."""

from collections.abc import Collection
from typing import Any

from trioflow.core.case import Case
from trioflow.core.facts.instances import VariablesChanged
from trioflow.core.facts.runs import (
    InnerReversalsChanged,
    OutputRewritten,
    Produced,
    ReversalsKept,
    WritersChanged,
)
from trioflow.core.lineage import descends
from trioflow.core.state import Instance, Reversal, Run
from trioflow.core.step import Step, producer
from trioflow.definition.expressions import ExpressionError, names_in
from trioflow.definition.structs import Update
from trioflow.events.contract import UpdateVariables
from trioflow.variables import Draft, operate

_OVERWRITING = ("assign", "clear")
_WRITERS_KEPT = 8


def change_variables(
    case: Case, instance: Instance, assigned: dict[str, Any], appended: dict[str, list[Any]]
) -> None:
    if assigned or appended:
        case.record(VariablesChanged(instance.key, assigned, appended))
        if instance.parent is None:
            case.announce(instance, UpdateVariables(variables=assigned, appended=appended))


def apply_updates(step: Step, output: Any, settled: Collection[str], *, again: bool) -> list[str]:
    """Save the output with its updates, or change nothing and name the variables in conflict.

    Assignments to the `settled` variables are left out. When a person replaces the output of a run that has
    made its updates, only the assignments that read the output are made `again`.
    """
    case, instance = step.case, step.instance
    draft = case.variables(instance).draft()
    scope = step.names(output=output)
    scope.variables = draft
    outputs: dict[int, Any] = {}
    overwritten: list[str] = []
    for update, evaluate in step.node.updates:
        if again and not (update.op == "assign" and "output" in names_in(update.value)):
            continue
        if update.variable is None:
            _rewrite(step, update, evaluate(scope), output, outputs)
        elif update.op not in _OVERWRITING:
            draft.update(update.variable, update.op, evaluate(scope))
        elif update.variable not in settled:
            draft.update(update.variable, update.op, evaluate(scope))
            overwritten.append(update.variable)
    if overwritten and (conflicts := _claim(step, draft, overwritten)):
        return conflicts
    # An update may just have made a part of it a password.
    output = case.keeper.seal(outputs.pop(step.run.id, output))
    if step.graph.allows_recall or step.node.is_in_timed_group:
        _keep_reversals(step, _reversals(step, draft, outputs))
    case.record(Produced(instance.key, step.run.id, output, True))
    for run_id, rewritten in outputs.items():
        case.record(OutputRewritten(instance.key, run_id, rewritten))
    change_variables(case, instance, draft.assigned, draft.appended)
    return []


def _rewrite(step: Step, update: Update, value: Any, own_output: Any, outputs: dict[int, Any]) -> None:
    assert update.output is not None
    activity, _, key = update.output.partition(".")
    run = step.run if activity == step.node.id else producer(step, activity)
    if run is None:
        raise ExpressionError(f"cannot rewrite {update.output}: {activity!r} has no output on this branch")
    current = outputs.get(run.id, own_output if run is step.run else run.output)
    if not isinstance(current, dict | None):
        raise ExpressionError(f"cannot rewrite {update.output}: that output is not an object")
    members = current or {}
    changed = operate(update.op, step.case.keeper.unseal(members.get(key)), value)
    outputs[run.id] = step.case.stored({**members, key: changed})


def _claim(step: Step, draft: Draft, names: list[str]) -> list[str]:
    """Become a writer of these variables, or name those that a parallel branch gave another value."""
    instance, state = step.instance, step.case.variables(step.instance)
    writers, conflicts = {}, []
    for name in dict.fromkeys(names):
        if state.declarations[name].merge == "LAST":
            continue
        earlier = (instance.runs.get(run_id) for run_id in instance.writers.get(name, ()))
        parallel = [run.id for run in earlier if run is not None and not descends(step.run, run)]
        if parallel and draft.get(name) != state.get(name):
            conflicts.append(name)
        writers[name] = [*parallel[-_WRITERS_KEPT:], step.run.id]
    if writers and not conflicts:
        step.case.record(WritersChanged(instance.key, writers))
    return conflicts


def timed_groups(step: Step) -> list[Run]:
    """The groups around the run that a time-out can fail, and so that can be tried again."""
    nodes = step.graph.nodes
    return [
        run for run in step.instance.groups_around(step.run) if nodes[run.activity].timeout_ms is not None
    ]


def _keep_reversals(step: Step, reversals: list[Reversal]) -> None:
    if step.graph.allows_recall:
        step.case.record(ReversalsKept(*step.ids, reversals))
    for group in timed_groups(step):
        step.case.record(InnerReversalsChanged(step.instance.key, group.id, reversals, []))


def _reversals(step: Step, draft: Draft, outputs: dict[int, Any]) -> list[Reversal]:
    instance = step.instance
    reversals = [Reversal(name, "append", None, elements) for name, elements in draft.appended.items()]
    for name, after in draft.assigned.items():
        before = instance.variables[name]
        operators = {update.op for update, _ in step.node.updates if update.variable == name}
        adds = operators <= {"add", "subtract"} and {type(before), type(after)} <= {int, float}
        reversals.append(Reversal(name, "add" if adds else "replace", _unshared(before), after))
    for run_id, after in outputs.items():
        reversals.append(Reversal("", "replace", instance.runs[run_id].output, after, run_id))
    return reversals


def _unshared(value: Any) -> Any:
    return value.copy() if type(value) is list else value
