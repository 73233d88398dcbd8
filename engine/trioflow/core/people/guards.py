"""Tripping a guard: the branch is parked, and a person is asked what to do.

Each guard is checked beside the rule that it protects:

    flow.routes         no_route_matched, activity_failed, write_conflict
    flow.advance        join_unreachable, step_limit_exceeded
    flow.back           backward_exhausted, global_backward_exceeded
    kinds.children      loop_limit_exceeded
    kinds.emit          signal_chain_exceeded
    kinds.agents        tool_rounds_exhausted, token_budget_exceeded
    work.repeats        outcome_unknown, repeated_effect
    work.interruptions  repeatedly_interrupted
"""

from typing import Any

from msgspec.structs import replace

from trioflow.core.flow.joins import present_problem
from trioflow.core.people.principals import expand_names
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.runs import Failed
from trioflow.core.state.facts.work import TaskOpened, TimerEnded
from trioflow.core.state.jobs import Failure
from trioflow.core.state.tasks import Task, Trip
from trioflow.core.work.cancel import abort, stop_waiting
from trioflow.definition.expressions.compiling import ExpressionError
from trioflow.definition.structs import Guards
from trioflow.errors import Refused
from trioflow.events.contract import ExceptionContext, GuardEscalation

INTERVENTION = "EXCEPTION_INTERVENTION"
ANSWERS = ["INTERVENE_EXCEPTION", "RESUME", "TERMINATE", "SEND"]
STEP_LIMIT = "steps"
_ADMINS_ARE_ASKED = "Admins are asked, since `guards.assignees` failed: "
_LIMIT_REASONS = ("backward_exhausted", "global_backward_exceeded")


def allowance(ctx: RunContext, limit: str, size: int) -> int:
    """A limit of this size, with what people have granted beyond it."""
    return size + ctx.instance.grants.get(limit, 0)


def spent_steps(ctx: RunContext) -> Trip | None:
    size = ctx.graph.guards.max_steps
    if ctx.instance.steps <= (allowed := allowance(ctx, STEP_LIMIT, size)):
        return None
    message = f"{ctx.node.name!r} cannot start: the instance has used its maxSteps of {allowed:,}."
    return Trip("step_limit_exceeded", message, STEP_LIMIT, size)


def present_message(ctx: RunContext, cause: Trip) -> str:
    """A join's escalation takes in later arrivals, so the message that it opened with can be out of date."""
    if ctx.run.role != "parked" or not (problem := present_problem(ctx.decision, ctx.instance, ctx.run)):
        return cause.message
    _, asked, error = cause.message.partition(f" {_ADMINS_ARE_ASKED}")
    return ctx.decision.message(problem) + asked + error


def trip(
    ctx: RunContext, cause: Trip, failure: Failure | None = None, assignees: tuple[str, ...] = ()
) -> None:
    """`failure` is the run's, if that is what trips the guard. `assignees` replace the flow's own."""
    decision, instance, node = ctx.decision, ctx.instance, ctx.node
    cause = replace(cause, message=decision.message(cause.message))
    guards = ctx.graph.guards
    if guards.on_trip == "FAIL":
        stop_waiting(ctx, "the instance failed")
        if failure is None:
            decision.record(Failed(*ctx.ids, Failure(cause.message, "GuardTripped")))
        ctx.finish("failed")
        abort(decision, instance, "failed", cause.message, cause.reason, "the instance failed")
        return
    if failure is not None:
        ctx.show("failed", failure.message)
    # The time that a person takes over an escalation is not the activity's.
    for timer_id in ctx.run.timers:
        if decision.family.timers[timer_id].purpose == "deadline":
            decision.record(TimerEnded(instance.key, timer_id))
    try:
        assignees = assignees or expand_names(ctx, "guards.assignees", guards.assignees)
    except (ExpressionError, Refused) as error:
        assignees = Guards().assignees
        why = decision.message(f"{_ADMINS_ARE_ASKED}{error}")
        cause = replace(cause, message=f"{cause.message} {why}")
    task_id = decision.next_id()
    confirm_id = f"intervene-{node.id}-{decision.family.origin.root}-{task_id}"
    config = {"prompt": cause.message}
    task = Task(task_id, confirm_id, *ctx.ids, INTERVENTION, config, assignees, decision.now_ms, trip=cause)
    decision.record(TaskOpened(instance.key, task))
    entry: dict[str, Any] = {"confirmId": confirm_id, "reasonCode": cause.reason, "message": cause.message}
    if cause.job is not None and cause.earlier is not None:
        entry |= {"input": cause.job.input, "earlierInput": cause.earlier.input}
    if cause.conditions:
        entry["conditions"] = [each.as_record() for each in cause.conditions]
    ctx.note(escalations=entry)
    ctx.show("paused")
    retries_spent = cause.reason in _LIMIT_REASONS or (failure is not None and failure.retryable)
    context = ExceptionContext(instance.moves_back, retries_spent, ANSWERS)
    ctx.emit(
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
