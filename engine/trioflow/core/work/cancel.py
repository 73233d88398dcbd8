"""Cutting work short, from one run to a whole instance, and the events with which an instance ends."""

from typing import Literal

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.facts.instances import ChildReleased, Ended
from trioflow.core.state.facts.work import TaskClosed, TimerEnded, Unsubscribed
from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Run
from trioflow.core.work import effects
from trioflow.core.work.charges import charge_abandoned
from trioflow.definition.structs import EndReason, ReasonCode
from trioflow.events.contract import FlowComplete, FlowCompleted, FlowFailed


def stop_waiting(ctx: RunContext, why: str = "it was cancelled") -> None:
    """End all that the run waits for. `why` is told to whoever answers one of its tasks too late."""
    decision, run, key = ctx.decision, ctx.run, ctx.instance.key
    for job_id in run.jobs:
        charge_abandoned(decision, job := decision.family.jobs[job_id])
        effects.end_job(decision, job)
    for timer_id in run.timers:
        decision.record(TimerEnded(key, timer_id))
    for confirm_id in run.tasks:
        decision.record(TaskClosed(key, confirm_id, why))
    if run.id in decision.family.subscriptions:
        decision.record(Unsubscribed(key, run.id))
    for child_key in list(run.children):
        child = decision.family.instances[child_key]
        if child.ended_at_ms is None:
            abort(decision, child, "terminated", f"Its parent stopped it: {why}.", "parent_cancelled", why)
        release_child(ctx, child)


def release_child(ctx: RunContext, child: InstanceState) -> None:
    summary = {
        "processInstId": child.id,
        "flowId": child.flow_id,
        "status": child.status,
        "summary": child.error or summary_of(ctx.decision, child),
        "artifacts": child.artifacts,
    }
    ctx.note(children=summary)
    ends_round = ctx.node.kind == "LOOP" and child.status == "completed"
    ctx.decision.record(ChildReleased(ctx.instance.key, child.key, ends_round))
    ctx.decision.released[child.key] = child


def cancel(ctx: RunContext, why: str) -> None:
    """Cancel one run. For a group, the caller must cancel the runs inside."""
    stop_waiting(ctx, why)
    ctx.finish("cancelled")


def abort(
    decision: Decision,
    instance: InstanceState,
    status: Literal["failed", "terminated"],
    error: str,
    reason: ReasonCode | EndReason,
    why: str,
) -> None:
    _cancel_all(decision, instance, why)
    error = decision.message(error)
    decision.record(Ended(instance.key, status, decision.now_ms, None, error, reason))
    decision.announce(instance, FlowFailed(status=status, error=error, reason_code=reason, success=False))


def conclude(decision: Decision, instance: InstanceState, result: Stored) -> None:
    _cancel_all(decision, instance, "the instance completed")
    decision.record(Ended(instance.key, "completed", decision.now_ms, result, None, None))
    graph = decision.graph(instance)
    stages = [
        {"activityId": activity, "name": graph.nodes[activity].name, "status": run.status}
        for activity, ids in instance.by_activity.items()
        if ids and (run := instance.runs[next(reversed(ids))]).role != "mark"
    ]
    summary = summary_of(decision, instance)
    complete = FlowComplete(
        task_summary=summary,
        md_content=result if isinstance(result, str) else summary,
        stage_results=stages,
        artifact_summary=instance.artifacts,
        result=result,
        variables=decision.variables(instance).to_store_record(),
    )
    decision.announce(instance, complete)
    decision.announce(instance, FlowCompleted(status="completed"))


def summary_of(decision: Decision, instance: InstanceState) -> str:
    return f"{decision.graph(instance).name} completed in {instance.steps} steps."


def final_end(runs: list[Run]) -> Run | None:
    """Of the END runs that stand, the last that gave an output, or else the last."""
    reached = [run for run in runs if run.status == "completed"]
    return max(reached, key=lambda run: (run.output is not None, run.id), default=None)


def _cancel_all(decision: Decision, instance: InstanceState, why: str) -> None:
    # Newest first, so that a group closes after the steps inside it.
    for run_id in sorted(instance.live, reverse=True):
        cancel(RunContext(decision, instance, instance.runs[run_id]), why)
