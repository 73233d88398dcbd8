"""Tripping a guard: the branch is parked, and a person is asked what to do."""

from typing import Any

from msgspec.structs import replace

from trioflow.core.facts.runs import Failed
from trioflow.core.facts.work import TaskOpened, TimerEnded
from trioflow.core.principals import expand_names
from trioflow.core.state import Failure, Task, Trip
from trioflow.core.step import Step
from trioflow.core.stopping import abort, stop_waiting
from trioflow.definition.expressions import ExpressionError
from trioflow.definition.structs import Guards
from trioflow.errors import Refused
from trioflow.events.contract import ExceptionContext, GuardEscalation

INTERVENTION = "EXCEPTION_INTERVENTION"
ANSWERS = ["INTERVENE_EXCEPTION", "RESUME", "TERMINATE", "SEND"]
STEP_LIMIT = "steps"
_LIMIT_REASONS = ("backward_exhausted", "global_backward_exceeded")


def allowance(step: Step, limit: str, size: int) -> int:
    """A limit of this size, with what people have granted beyond it."""
    return size + step.instance.grants.get(limit, 0)


def trip(step: Step, cause: Trip, failure: Failure | None = None, assignees: tuple[str, ...] = ()) -> None:
    """`failure` is the run's, if that is what trips the guard. `assignees` replace the flow's own."""
    case, instance, node = step.case, step.instance, step.node
    cause = replace(cause, message=case.message(cause.message))
    guards = step.graph.guards
    if guards.on_trip == "FAIL":
        stop_waiting(step, "the instance failed")
        if failure is None:
            case.record(Failed(*step.ids, Failure(cause.message, "GuardTripped")))
        step.finish("failed")
        abort(case, instance, "failed", cause.message, cause.reason, "the instance failed")
        return
    if failure is not None:
        step.show("failed", failure.message)
    # The time that a person takes over an escalation is not the activity's.
    for timer_id in step.run.timers:
        if case.family.timers[timer_id].purpose == "deadline":
            case.record(TimerEnded(instance.key, timer_id))
    try:
        assignees = assignees or expand_names(step, "guards.assignees", guards.assignees)
    except (ExpressionError, Refused) as error:
        assignees = Guards().assignees
        why = case.message(f"Admins are asked, since `guards.assignees` failed: {error}")
        cause = replace(cause, message=f"{cause.message} {why}")
    task_id = case.next_id()
    confirm_id = f"intervene-{node.id}-{case.family.origin.root}-{task_id}"
    config = {"prompt": cause.message}
    task = Task(task_id, confirm_id, *step.ids, INTERVENTION, config, assignees, case.now_ms, trip=cause)
    case.record(TaskOpened(instance.key, task))
    case.agenda[instance.key] = None
    entry: dict[str, Any] = {"confirmId": confirm_id, "reasonCode": cause.reason, "message": cause.message}
    if cause.job is not None and cause.earlier is not None:
        entry |= {"input": cause.job.input, "earlierInput": cause.earlier.input}
    step.note(escalations=entry)
    step.show("paused")
    retries_spent = cause.reason in _LIMIT_REASONS or (failure is not None and failure.retryable)
    context = ExceptionContext(instance.moves_back, retries_spent, ANSWERS)
    step.emit(
        GuardEscalation(
            failed_activity_id=node.id,
            failed_activity_name=node.name,
            reason_code=cause.reason,
            message=cause.message,
            intervention_activity_id=confirm_id,
            confirm_id=confirm_id,
            intervention_activity_def_id=INTERVENTION,
            human_mode=INTERVENTION,
            human_mode_ui_type="exception_panel",
            pending_operation="INTERVENE_EXCEPTION",
            operation_permissions=ANSWERS,
            available_operations=ANSWERS,
            intervention_required=True,
            guard_paused_reason="HUMAN_ESCALATION",
            global_backward_count=instance.moves_back,
            exception_context=context,
            assignees=list(assignees),
        )
    )
