"""An instance and its tasks as one caller sees them."""

from collections.abc import Collection

from trioflow.core.decision import Decision
from trioflow.core.flow.jumps import special_targets
from trioflow.core.people.escalations import intervene_targets, send_targets
from trioflow.core.people.recall import can_recall, sent_tasks
from trioflow.core.people.tasks import instance_operations, task_operations, task_return_targets
from trioflow.core.people.visibility import can_see
from trioflow.core.queries.view_structs import (
    ActivityView,
    ChildView,
    EarlierCallView,
    EscalationView,
    InstanceView,
    SentTaskView,
    TaskView,
)
from trioflow.core.run_context import RunContext
from trioflow.core.state.structs import Caller, Instance, Job, Task
from trioflow.core.work import repeats
from trioflow.events.contract import FlowHeartbeat


def view_instance(decision: Decision, instance: Instance, caller: Caller) -> InstanceView:
    family, show = decision.family, decision.secrets.preview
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
        process_def_id=decision.graph(instance).process_def_id,
        parent_inst_id=parent_id or None,
        can_see_parent=bool(parent_id) and can_see(family, parent_id, caller),
        impersonator=family.origin.impersonator,
        variables=show(decision.variables(instance).to_store_record()),
        outputs={run.activity: show(run.output) for run in instance.runs.values() if run.produced},
        result=show(instance.result),
        error=show(instance.error),
        reason_code=instance.reason_code,
        activities=[
            ActivityView(
                activity_id=run.activity,
                activity_inst_id=run.inst_id,
                phase="executing" if _is_executing(RunContext(decision, instance, run)) else "paused",
                attempt=run.attempt,
                started_at=run.started_at_ms,
            )
            for run in instance.live_runs()
        ],
        children=_children(decision, instance),
        tasks=view_tasks(decision, tasks, caller),
        recallable=[
            SentTaskView(
                confirm_id=ctx.run.task.confirm_id, activity_id=ctx.node.id, activity_name=ctx.node.name
            )
            for ctx in sent_tasks(decision, instance)
            if ctx.run.task is not None and can_recall(ctx, caller)
        ],
        available_operations=instance_operations(decision, instance, caller),
        last_event_id=decision.seq,
    )


def _is_executing(ctx: RunContext) -> bool:
    run = ctx.run
    return bool(run.jobs or run.children) or (ctx.node.start is not None and not run.tasks)


def _children(decision: Decision, instance: Instance) -> list[ChildView]:
    family = decision.family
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


def view_tasks(decision: Decision, tasks: Collection[Task], caller: Caller) -> list[TaskView]:
    keys = {task.instance for task in tasks}
    general = {key: instance_operations(decision, decision.instance(key), caller) for key in keys}
    return [_view_task(decision, task, caller, general[task.instance]) for task in tasks]


def _view_task(decision: Decision, task: Task, caller: Caller, general: list[str]) -> TaskView:
    ctx = RunContext.at(decision, task.instance, task.run)
    targets = task_return_targets(ctx, task)
    escalation = None
    if cause := task.trip:
        escalation = EscalationView(
            reason_code=cause.reason,
            message=decision.secrets.mask(cause.message),
            limit_size=cause.size if cause.limit else None,
            send_targets=[] if cause.reason == "join_unreachable" else send_targets(ctx),
            intervene_targets=intervene_targets(ctx),
        )
        if cause.job is not None and cause.reason in repeats.REASONS:
            escalation.input = decision.secrets.preview(cause.job.input)
        if earlier := cause.earlier:
            escalation.earlier_call = EarlierCallView(
                idempotency_key=earlier.key,
                input=decision.secrets.preview(earlier.input),
                succeeded=earlier.succeeded,
                result=decision.secrets.preview(earlier.result),
            )
    config = decision.secrets.preview(task.config)
    if config.get("specialTargets"):
        config = {**config, "specialTargets": special_targets(ctx)}
    return TaskView(
        confirm_id=task.confirm_id,
        process_inst_id=ctx.instance.id,
        flow_id=ctx.instance.flow_id,
        activity_id=ctx.node.id,
        activity_name=ctx.node.name,
        activity_inst_id=ctx.run.inst_id,
        type=task.mode,
        config=config,
        assignees=list(task.assignees),
        opened_at=task.opened_at_ms,
        available_operations=task_operations(ctx, task, caller, targets, general),
        return_targets=targets,
        escalation=escalation,
    )


def heartbeat_of(decision: Decision, job: Job, now_ms: int) -> FlowHeartbeat:
    ctx = RunContext.at(decision, job.instance, job.run)
    return FlowHeartbeat(
        process_inst_id=ctx.instance.id,
        timestamp=now_ms,
        parent_inst_id=ctx.instance.id.rpartition(".")[0] or None,
        meta=ctx.node.display.get("flow_heartbeat"),
        activity_id=ctx.node.id,
        activity_inst_id=ctx.run.inst_id,
        elapsed_ms=max(now_ms - ctx.run.started_at_ms, 0),
        estimated_ms=ctx.node.estimate_ms,
    )
