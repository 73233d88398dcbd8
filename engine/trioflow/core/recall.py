"""Taking back an answer while nothing has come of it."""

from collections.abc import Iterator

from trioflow.core.acts import Act
from trioflow.core.behaviours import start_deadline
from trioflow.core.behaviours.humans import audit
from trioflow.core.case import Case
from trioflow.core.facts.routing import Begun, Deferred
from trioflow.core.flow.back import replace
from trioflow.core.lineage import descendants
from trioflow.core.reversals import Restored, restore, reverse
from trioflow.core.state import Caller, Instance
from trioflow.core.step import Step
from trioflow.core.tasks import open_task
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
    restored = _restored_values(step, act.caller)
    act.log(step)
    audit(step, "RECALLED", act.caller)
    restore(step, restored, descendants(instance, [run]))
    step.show_route("WITHDRAWN", [step.node.id])
    why = f"{act.caller.user} recalled {step.node.name!r}"
    [reopened] = replace(step, [run], why, "rework", reruns_races=True)
    # The task opens again at once, even in a pause, and as it was asked.
    case.record(Deferred(*reopened.ids, run.returned))
    case.record(Begun(*reopened.ids))
    reopened.show("executing")
    start_deadline(reopened)
    open_task(reopened, task.mode, task.config, task.assignees)


def _restored_values(step: Step, caller: Caller) -> Restored:
    """The variables and the earlier outputs, as they would be without this answer and what followed it."""
    instance = step.instance
    if not (caller.is_admin or caller.user == step.run.sent_by):
        raise Forbidden("Only whoever sent a task can recall it.")
    later = descendants(instance, [step.run])
    for run in later[:-1]:
        if run.acted or run.returned:
            name = step.other(run).node.name
            raise Conflict(
                f"It is too late to recall: {name!r} has been answered or run.", code="not_recallable"
            )
    restored = reverse(instance, (each for run in later for each in reversed(run.reversals)))
    for reversal in restored.overwritten:
        what = repr(reversal.variable) if reversal.variable else "an output that it rewrote"
        raise Conflict(
            f"It is too late to recall: other work has since changed {what}.", code="not_recallable"
        )
    return restored
