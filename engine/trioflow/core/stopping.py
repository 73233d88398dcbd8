"""Cutting work short, from one run to a whole instance, and the events with which an instance ends."""

from typing import Any, Literal

from trioflow.core import effects
from trioflow.core.case import Case
from trioflow.core.facts.instances import ChildReleased, Ended
from trioflow.core.facts.work import TaskClosed, TimerEnded, Unsubscribed
from trioflow.core.state import Instance, Run
from trioflow.core.step import Step
from trioflow.events.contract import FlowComplete, FlowCompleted, FlowFailed


def stop_waiting(step: Step, why: str = "it was cancelled") -> None:
    """End all that the run waits for. `why` is told to whoever answers one of its tasks too late."""
    case, run, key = step.case, step.run, step.instance.key
    for job_id in run.jobs:
        effects.end_job(case, case.family.jobs[job_id])
    for timer_id in run.timers:
        case.record(TimerEnded(key, timer_id))
    for confirm_id in run.tasks:
        case.record(TaskClosed(key, confirm_id, why))
    if run.id in case.family.subscriptions:
        case.record(Unsubscribed(key, run.id))
    for child_key in list(run.children):
        child = case.family.instances[child_key]
        if child.ended_at_ms is None:
            abort(case, child, "terminated", f"Its parent stopped it: {why}.", "parent_cancelled", why)
        release_child(step, child)


def release_child(step: Step, child: Instance) -> None:
    summary = {
        "processInstId": child.id,
        "flowId": child.flow_id,
        "status": child.status,
        "summary": child.error or summary_of(step.case, child),
        "artifacts": child.artifacts,
    }
    step.note(children=summary)
    step.case.record(ChildReleased(step.instance.key, child.key))
    step.case.released[child.key] = child


def cancel(step: Step, why: str) -> None:
    """Of a group, this leaves the runs inside to the caller."""
    stop_waiting(step, why)
    step.finish("cancelled")


def abort(
    case: Case, instance: Instance, status: Literal["failed", "terminated"], error: str, reason: str, why: str
) -> None:
    _cancel_all(case, instance, why)
    error = case.message(error)
    case.record(Ended(instance.key, status, case.now_ms, None, error, reason))
    case.announce(instance, FlowFailed(status=status, error=error, reason_code=reason, success=False))
    _wake_parent(case, instance)


def conclude(case: Case, instance: Instance, result: Any) -> None:
    _cancel_all(case, instance, "the instance completed")
    case.record(Ended(instance.key, "completed", case.now_ms, result, None, None))
    graph = case.graph(instance)
    stages = [
        {"activityId": activity, "name": graph.nodes[activity].name, "status": run.status}
        for activity, ids in instance.by_activity.items()
        if ids and (run := instance.runs[next(reversed(ids))]).role != "mark"
    ]
    summary = summary_of(case, instance)
    complete = FlowComplete(
        task_summary=summary,
        md_content=result if isinstance(result, str) else summary,
        stage_results=stages,
        artifact_summary=instance.artifacts,
        result=result,
        variables=case.variables(instance).to_store_record(),
    )
    case.announce(instance, complete)
    case.announce(instance, FlowCompleted(status="completed"))
    _wake_parent(case, instance)


def summary_of(case: Case, instance: Instance) -> str:
    return f"{case.graph(instance).name} completed in {instance.steps} steps."


def final_end(runs: list[Run]) -> Run | None:
    """Of the END runs that stand, the last that gave an output, or else the last."""
    reached = [run for run in runs if run.status == "completed"]
    return max(reached, key=lambda run: (run.output is not None, run.id), default=None)


def _cancel_all(case: Case, instance: Instance, why: str) -> None:
    # Newest first, so that a group closes after the steps inside it.
    for run_id in sorted(instance.live, reverse=True):
        cancel(Step(case, instance, instance.runs[run_id]), why)


def _wake_parent(case: Case, instance: Instance) -> None:
    if instance.parent is not None:
        case.agenda[instance.parent.instance] = None
