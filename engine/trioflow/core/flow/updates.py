"""An activity's `set`: all of it or none, unless a parallel branch has assigned something else."""

from collections.abc import Collection
from typing import Any

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext, producer
from trioflow.core.state import Stored
from trioflow.core.state.facts.instances import VariablesChanged
from trioflow.core.state.facts.runs import (
    InnerReversalsChanged,
    OutputRewritten,
    Produced,
    ReversalsKept,
    WritersChanged,
)
from trioflow.core.state.family import InstanceState
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Reversal, Run
from trioflow.definition.expressions.compiling import ExpressionError, names_in
from trioflow.definition.structs import Update
from trioflow.events.contract import UpdateVariables
from trioflow.variables import Draft, WorkflowVariableState, operate
from trioflow.variables.inputs import by_key
from trioflow.variables.values import check_each

_OVERWRITING = ("assign", "clear")
_WRITERS_KEPT = 8


def change_variables(
    decision: Decision, instance: InstanceState, assigned: dict[str, Any], appended: dict[str, list[Any]]
) -> None:
    if assigned or appended:
        decision.record(VariablesChanged(instance.key, assigned, appended))
        if instance.parent is None:
            decision.announce(instance, UpdateVariables(variables=assigned, appended=appended))


def assign_given(state: WorkflowVariableState, draft: Draft, given: dict[str, Any]) -> None:
    """Put a person's values, which may be named by label, into the draft."""
    values = by_key(state.declarations, given, "variable")
    # Passwords first, so that they are known when a value that quotes one is sealed.
    names = sorted(values, key=lambda name: state.declarations[name].type != "password")
    check_each(names, "variable", lambda name: draft.update(name, "assign", values[name]))


def apply_updates(ctx: RunContext, output: Stored, settled: Collection[str], *, again: bool) -> list[str]:
    """Save the output with its updates, or change nothing and name the variables in conflict.

    Assignments to the `settled` variables are left out. When a person replaces the output of a run that has
    made its updates, only the assignments that read the output are made `again`.
    """
    decision, instance = ctx.decision, ctx.instance
    draft = decision.variables(instance).draft()
    names = ctx.names(output=output)
    names.variables = draft
    outputs: dict[int, Any] = {}
    overwritten: list[str] = []
    for update, evaluate in ctx.node.updates:
        if again and not (update.op == "assign" and "output" in names_in(update.value)):
            continue
        if update.variable is None:
            _rewrite(ctx, update, evaluate(names), output, outputs)
        elif update.op not in _OVERWRITING:
            draft.update(update.variable, update.op, evaluate(names))
        elif update.variable not in settled:
            draft.update(update.variable, update.op, evaluate(names))
            overwritten.append(update.variable)
    if overwritten and (conflicts := _claim(ctx, draft, overwritten)):
        return conflicts
    # An update may just have made a part of it a password.
    output = decision.secrets.seal(outputs.pop(ctx.run.id, output))
    if ctx.graph.allows_recall or ctx.node.is_in_timed_group:
        _keep_reversals(ctx, _reversals(ctx, draft, outputs))
    decision.record(Produced(instance.key, ctx.run.id, output, True))
    for run_id, rewritten in outputs.items():
        decision.record(OutputRewritten(instance.key, run_id, rewritten))
    change_variables(decision, instance, draft.assigned, draft.appended)
    return []


def _rewrite(
    ctx: RunContext, update: Update, value: Any, own_output: Stored, outputs: dict[int, Any]
) -> None:
    assert update.output is not None
    activity, _, key = update.output.partition(".")
    run = ctx.run if activity == ctx.node.id else producer(ctx, activity)
    if run is None:
        raise ExpressionError(f"cannot rewrite {update.output}: {activity!r} has no output on this branch")
    current = outputs.get(run.id, own_output if run is ctx.run else run.output)
    if not isinstance(current, dict | None):
        raise ExpressionError(f"cannot rewrite {update.output}: that output is not an object")
    members = current or {}
    changed = operate(update.op, ctx.decision.secrets.unseal(members.get(key)), value)
    outputs[run.id] = ctx.decision.stored({**members, key: changed})


def _claim(ctx: RunContext, draft: Draft, names: list[str]) -> list[str]:
    """Become a writer of these variables, or name those that a parallel branch gave another value."""
    instance, state = ctx.instance, ctx.decision.variables(ctx.instance)
    writers, conflicts = {}, []
    for name in dict.fromkeys(names):
        if state.declarations[name].merge == "LAST":
            continue
        earlier = (instance.runs.get(run_id) for run_id in instance.writers.get(name, ()))
        parallel = [run.id for run in earlier if run is not None and not descends(ctx.run, run)]
        if parallel and draft.get(name) != state.get(name):
            conflicts.append(name)
        writers[name] = [*parallel[-_WRITERS_KEPT:], ctx.run.id]
    if writers and not conflicts:
        ctx.decision.record(WritersChanged(instance.key, writers))
    return conflicts


def timed_groups(ctx: RunContext) -> list[Run]:
    """The groups around the run that a time-out can fail, and so that can be tried again."""
    nodes = ctx.graph.nodes
    return [run for run in ctx.instance.groups_around(ctx.run) if nodes[run.activity].has_timeout]


def _keep_reversals(ctx: RunContext, reversals: list[Reversal]) -> None:
    if ctx.graph.allows_recall:
        ctx.decision.record(ReversalsKept(*ctx.ids, reversals))
    for group in timed_groups(ctx):
        ctx.decision.record(InnerReversalsChanged(ctx.instance.key, group.id, reversals, []))


def _reversals(ctx: RunContext, draft: Draft, outputs: dict[int, Any]) -> list[Reversal]:
    instance = ctx.instance
    reversals = [Reversal(name, "append", None, elements) for name, elements in draft.appended.items()]
    for name, after in draft.assigned.items():
        before = instance.variables[name]
        operators = {update.op for update, _ in ctx.node.updates if update.variable == name}
        adds = operators <= {"add", "subtract"} and {type(before), type(after)} <= {int, float}
        reversals.append(Reversal(name, "add" if adds else "replace", _unshared(before), after))
    for run_id, after in outputs.items():
        reversals.append(Reversal("", "replace", instance.runs[run_id].output, after, run_id))
    return reversals


def _unshared(value: Any) -> Any:
    return value.copy() if type(value) is list else value
