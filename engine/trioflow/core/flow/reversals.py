"""Taking updates back, for a recall and for a group's next attempt."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from trioflow.core.flow.updates import change_variables, timed_groups
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.runs import InnerReversalsChanged, OutputRewritten
from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Reversal, Run

_OVERWRITTEN = object()


class Restored(Struct):
    """The variables and the earlier outputs, as they would be without some updates."""

    variables: dict[str, Any] = {}
    outputs: dict[int, Any] = {}
    overwritten: list[Reversal] = []
    """The updates that cannot be taken back, since other work has replaced their value."""


def reverse(instance: InstanceState, newest_first: Iterable[Reversal]) -> Restored:
    """What the values would be with these updates taken back. This changes no state."""
    restored = Restored()
    for reversal in newest_first:
        values: dict[Any, Any] = restored.outputs if reversal.run else restored.variables
        if reversal.run and reversal.run not in instance.runs:
            continue
        stored = instance.runs[reversal.run].output if reversal.run else instance.variables[reversal.variable]
        key = reversal.run or reversal.variable
        if (value := _without(reversal, values.get(key, stored))) is _OVERWRITTEN:
            restored.overwritten.append(reversal)
        else:
            values[key] = value
    return restored


def _without(reversal: Reversal, current: Any) -> Any:
    if reversal.kind == "append":
        count = len(reversal.after)
        for start in reversed(range(len(current) if isinstance(current, list) else 0)):
            if current[start : start + count] == reversal.after:
                return current[:start] + current[start + count :]
    elif current == reversal.after:
        return reversal.before
    elif reversal.kind == "add" and type(current) in (int, float):
        return current - (reversal.after - reversal.before)
    return _OVERWRITTEN


def restore(ctx: RunContext, restored: Restored, runs: list[Run]) -> None:
    """Take back the updates of these runs, newest first, for a recall."""
    _write(ctx, restored)
    for run in runs:
        _forget(ctx, timed_groups(ctx.other(run)), list(reversed(run.reversals)))


def reverse_attempt(group: RunContext) -> None:
    """Take back what the group's failed attempt did to variables. What other work has overwritten stays."""
    if reversals := list(reversed(group.run.inner_reversals or ())):
        _write(group, reverse(group.instance, reversals))
        _forget(group, [group.run, *timed_groups(group)], reversals)


def keep_settled(ctx: RunContext, variables: Collection[str]) -> None:
    """A person has given these values, so a group's next attempt starts from them."""
    for run in ctx.instance.live_runs():
        kept = run.inner_reversals or ()
        _forget(ctx, [run], [each for each in reversed(kept) if each.variable in variables])


def _write(ctx: RunContext, restored: Restored) -> None:
    change_variables(ctx.decision, ctx.instance, restored.variables, {})
    for run_id, output in restored.outputs.items():
        ctx.decision.record(OutputRewritten(ctx.instance.key, run_id, output))


def _forget(ctx: RunContext, groups: list[Run], newest_first: list[Reversal]) -> None:
    for group in groups if newest_first else ():
        ctx.decision.record(InnerReversalsChanged(ctx.instance.key, group.id, [], newest_first))
