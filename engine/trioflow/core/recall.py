"""Taking back an answer while nothing has come of it."""

from collections.abc import Iterator
from typing import Any

from trioflow.core.acts import Act
from trioflow.core.behaviours import start_deadline
from trioflow.core.behaviours.humans import audit
from trioflow.core.case import Case
from trioflow.core.facts.runs import OutputRewritten, Overtook, StartedEarly
from trioflow.core.going_back import rewind
from trioflow.core.starting import new_run
from trioflow.core.state import Caller, Instance, Reversal
from trioflow.core.step import Step
from trioflow.core.tasks import open_task
from trioflow.core.updates import change_variables
from trioflow.errors import Conflict, Forbidden


def sent_tasks(case: Case, within: Instance) -> Iterator[Step]:
    """The standing runs that a person has answered, of activities that allow WITHDRAW."""
    for instance in case.family.instances.values():
        graph = case.graph(instance)
        if graph.allows_recall and instance.ended_at_ms is None and instance.within(within.id):
            for node in graph.may_ask:
                if "WITHDRAW" in node.config.operations:
                    yield from (Step(case, instance, run) for run in instance.runs_of(node.id) if run.sent_by)


def can_recall(step: Step, caller: Caller) -> bool:
    try:
        _restored_values(step, caller)
    except (Conflict, Forbidden):
        return False
    return True


def recall(act: Act, within: Instance) -> None:
    case, confirm_id = act.case, act.operation.confirm_id
    sent = (
        each for each in sent_tasks(case, within) if each.run.task and each.run.task.confirm_id == confirm_id
    )
    if (step := next(sent, None)) is None:
        raise Conflict(
            "That task cannot be recalled: it has not been sent, the case has gone back past it, or its "
            "activity does not list WITHDRAW.",
            code="not_recallable",
        )
    instance, run, task = step.instance, step.run, step.run.task
    assert task is not None
    variables, outputs = _restored_values(step, act.caller)
    act.log(step)
    audit(step, "RECALLED", act.caller)
    change_variables(case, instance, variables, {})
    for run_id, output in outputs.items():
        case.record(OutputRewritten(instance.key, run_id, output))
    step.show_route("WITHDRAWN", [step.node.id])
    why = f"{act.caller.user} recalled {step.node.name!r}"
    rewind(step, [run], run.arrivals, run.returned, why, rework=True, recalling=True)
    restarts = [each for each in instance.arrivals[run.activity] if each.direct][-len(run.arrivals) :]
    reopened = new_run(case, instance, restarts)
    if run.absorbs:
        case.record(StartedEarly(*reopened.ids))
        case.record(Overtook(*reopened.ids, list(run.overtaken), []))
    reopened.show("executing")
    start_deadline(reopened)
    open_task(reopened, task.mode, task.config, task.assignees)


def _restored_values(step: Step, caller: Caller) -> tuple[dict[str, Any], dict[int, Any]]:
    """The variables and the earlier outputs, as they would be without this answer and what followed it."""
    instance = step.instance
    if not (caller.is_admin or caller.user == step.run.sent_by):
        raise Forbidden("Only whoever sent a task can recall it.")
    later = step.case.kin(instance).descendants([step.run])
    for run in later[:-1]:
        if run.acted or run.returned:
            name = step.other(run).node.name
            raise Conflict(
                f"It is too late to recall: {name!r} has been answered or run.", code="not_recallable"
            )
    variables: dict[str, Any] = {}
    outputs: dict[int, Any] = {}
    for reversal in (each for run in later for each in reversed(run.reversals)):
        if reversal.run:
            current = outputs.get(reversal.run, instance.runs[reversal.run].output)
            outputs[reversal.run] = _reverse(reversal, current)
        else:
            name = reversal.variable
            variables[name] = _reverse(reversal, variables.get(name, instance.variables[name]))
    return variables, outputs


def _reverse(reversal: Reversal, current: Any) -> Any:
    if reversal.kind == "append":
        count = len(reversal.after)
        for start in reversed(range(len(current) if isinstance(current, list) else 0)):
            if current[start : start + count] == reversal.after:
                return current[:start] + current[start + count :]
    elif current == reversal.after:
        return reversal.before
    elif reversal.kind == "add" and type(current) in (int, float):
        return current - (reversal.after - reversal.before)
    what = repr(reversal.variable) if reversal.variable else "an output that it rewrote"
    raise Conflict(f"It is too late to recall: other work has since changed {what}.", code="not_recallable")
