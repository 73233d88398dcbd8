"""An instance and its tasks as one caller sees them."""

from collections.abc import Collection

from trioflow.core import repeats
from trioflow.core.case import Case
from trioflow.core.escalations import intervene_targets, send_targets
from trioflow.core.flow.jumps import special_targets
from trioflow.core.recall import can_recall, sent_tasks
from trioflow.core.state import Caller, Instance, Job, Task
from trioflow.core.step import Step
from trioflow.core.tasks import instance_operations, task_operations, task_return_targets
from trioflow.core.views import (
    ActivityView,
    ChildView,
    EarlierCallView,
    EscalationView,
    InstanceView,
    SentTaskView,
    TaskView,
)
from trioflow.core.visibility import can_see
from trioflow.events.contract import FlowHeartbeat


def view_instance(case: Case, instance: Instance, caller: Caller) -> InstanceView:
    family, show = case.family, case.keeper.preview
    tasks = [task for task in family.tasks.values() if family.instances[task.instance].within(instance.id)]
    parent_id = instance.id.rpartition(".")[0]
    return InstanceView(
        process_inst_id=instance.id,
        flow_id=instance.flow_id,
        status=instance.status,
        paused_reason=instance.paused_reason,
        started_by=family.origin.user,
        started_at=instance.started_at_ms,
        ended_at=instance.ended_at_ms,
        process_def_id=case.graph(instance).process_def_id,
        parent_inst_id=parent_id or None,
        can_see_parent=bool(parent_id) and can_see(family, parent_id, caller),
        impersonator=family.origin.impersonator,
        variables=show(case.variables(instance).to_store_record()),
        outputs={run.activity: show(run.output) for run in instance.runs.values() if run.produced},
        result=show(instance.result),
        error=show(instance.error),
        reason_code=instance.reason_code,
        activities=[
            ActivityView(
                activity_id=run.activity,
                activity_inst_id=run.inst_id,
                phase="executing" if _is_executing(Step(case, instance, run)) else "paused",
                attempt=run.attempt,
                started_at=run.started_at_ms,
            )
            for run in instance.live_runs()
        ],
        children=_children(case, instance),
        tasks=view_tasks(case, tasks, caller),
        recallable=[
            SentTaskView(
                confirm_id=step.run.task.confirm_id, activity_id=step.node.id, activity_name=step.node.name
            )
            for step in sent_tasks(case, instance)
            if step.run.task is not None and can_recall(step, caller)
        ],
        available_operations=instance_operations(case, instance, caller),
        last_event_id=case.seq,
    )


def _is_executing(step: Step) -> bool:
    run = step.run
    return bool(run.jobs or run.children) or (step.node.start is not None and not run.tasks)


def _children(case: Case, instance: Instance) -> list[ChildView]:
    family = case.family
    rows = {
        key: ChildView(
            process_inst_id=row.id, flow_id=row.flow_id, activity_id=row.activity, status=row.status
        )
        for key, row in family.ended.items()
        if row.parent == instance.key
    }
    for run in instance.live_runs():
        for child in map(family.instances.__getitem__, run.children):
            rows[child.key] = ChildView(
                process_inst_id=child.id, flow_id=child.flow_id, activity_id=run.activity, status=child.status
            )
    return [rows[key] for key in sorted(rows)]


def view_tasks(case: Case, tasks: Collection[Task], caller: Caller) -> list[TaskView]:
    keys = {task.instance for task in tasks}
    general = {key: instance_operations(case, case.instance(key), caller) for key in keys}
    return [_view_task(case, task, caller, general[task.instance]) for task in tasks]


def _view_task(case: Case, task: Task, caller: Caller, general: list[str]) -> TaskView:
    step = Step.at(case, task.instance, task.run)
    targets = task_return_targets(step, task)
    escalation = None
    if cause := task.trip:
        escalation = EscalationView(
            reason_code=cause.reason,
            message=case.keeper.mask(cause.message),
            limit_size=cause.size if cause.limit else None,
            send_targets=[] if cause.reason == "join_unreachable" else send_targets(step),
            intervene_targets=intervene_targets(step),
        )
        if cause.job is not None and cause.reason in repeats.REASONS:
            escalation.input = case.keeper.preview(cause.job.input)
        if earlier := cause.earlier:
            escalation.earlier_call = EarlierCallView(
                idempotency_key=earlier.key,
                input=case.keeper.preview(earlier.input),
                succeeded=earlier.succeeded,
                result=case.keeper.preview(earlier.result),
            )
    config = case.keeper.preview(task.config)
    if config.get("specialTargets"):
        config = {**config, "specialTargets": special_targets(step)}
    return TaskView(
        confirm_id=task.confirm_id,
        process_inst_id=step.instance.id,
        flow_id=step.instance.flow_id,
        activity_id=step.node.id,
        activity_name=step.node.name,
        activity_inst_id=step.run.inst_id,
        type=task.mode,
        config=config,
        assignees=list(task.assignees),
        opened_at=task.opened_at_ms,
        available_operations=task_operations(step, task, caller, targets, general),
        return_targets=targets,
        escalation=escalation,
    )


def heartbeat_of(case: Case, job: Job, now_ms: int) -> FlowHeartbeat:
    step = Step.at(case, job.instance, job.run)
    return FlowHeartbeat(
        process_inst_id=step.instance.id,
        timestamp=now_ms,
        parent_inst_id=step.instance.id.rpartition(".")[0] or None,
        meta=step.node.display.get("flow_heartbeat"),
        activity_id=step.node.id,
        activity_inst_id=step.run.inst_id,
        elapsed_ms=max(now_ms - step.run.started_at_ms, 0),
        estimated_ms=step.node.estimate_ms,
    )
