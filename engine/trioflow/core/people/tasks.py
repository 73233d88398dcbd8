"""Opening a task, and who may do what with it."""

from typing import Any

from trioflow.core.decision import Decision
from trioflow.core.flow.back import return_targets
from trioflow.core.flow.jumps import special_targets
from trioflow.core.people.guards import ANSWERS
from trioflow.core.people.principals import expand_names
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.facts.work import TaskOpened
from trioflow.core.state.family import InstanceState
from trioflow.core.state.tasks import Task
from trioflow.events.contract import HumanConfirm

INSTANCE_OPERATIONS = ("PAUSE", "RESUME", "TERMINATE")


def assignees_of(ctx: RunContext) -> tuple[str, ...]:
    if not ctx.node.config.assignees:
        return (ctx.decision.family.origin.user,)
    return expand_names(ctx, "assignees", ctx.node.config.assignees)


def open_task(
    ctx: RunContext, mode: str, config: dict[str, Any], assignees: tuple[str, ...], part: str = ""
) -> None:
    decision, group = ctx.decision, ctx.node.group
    task_id = decision.next_id()
    confirm_id = f"task-{decision.family.origin.root}-{task_id}"
    strategy = None if group is None or part else group.config.human_strategy
    task = Task(task_id, confirm_id, *ctx.ids, mode, config, assignees, decision.now_ms, part, strategy)
    decision.record(TaskOpened(ctx.instance.key, task))
    if not part:
        ctx.show("paused")
    targets, general = task_return_targets(ctx, task), instance_operations(decision, ctx.instance, ADMIN)
    ctx.emit(
        HumanConfirm(
            confirm_id=confirm_id,
            type=mode,
            config=config,
            assignees=list(assignees),
            available_operations=_listed_operations(ctx, task, True, targets, general),
            return_targets=targets,
        )
    )


def task_return_targets(ctx: RunContext, task: Task) -> list[str]:
    return [] if task.part else return_targets(ctx)


def task_operations(
    ctx: RunContext, task: Task, caller: Caller, targets: list[str], general: list[str]
) -> list[str]:
    """What this caller can do now. `targets` are for RETURN, and `general` are the instance's operations."""
    listed = _listed_operations(ctx, task, caller.among(task.assignees), targets, general)
    if caller.is_admin and task.trip is None and "DELEGATE_H2H" not in listed:
        listed.append("DELEGATE_H2H")
    return listed


def _listed_operations(
    ctx: RunContext, task: Task, is_assignee: bool, targets: list[str], general: list[str]
) -> list[str]:
    if task.trip is not None:
        return list(ANSWERS) if is_assignee else []
    listed = ctx.node.config.operations if is_assignee and not task.part else ()
    own = [
        name
        for name in listed
        if name not in ("SEND", *INSTANCE_OPERATIONS)
        and (name != "RETURN" or targets)
        and (name != "SPECIAL_SEND" or special_targets(ctx))
    ]
    return ["SEND"] * is_assignee + general + own


def instance_operations(decision: Decision, instance: InstanceState, caller: Caller) -> list[str]:
    if instance.ended_at_ms is not None:
        return []
    names = ("PAUSE", "TERMINATE") if instance.paused_by is None else ("RESUME", "TERMINATE")
    return [name for name in names if has_right(decision, instance, caller, name)]


def has_right(decision: Decision, instance: InstanceState, caller: Caller, operation: str) -> bool:
    """Whether the caller may pause, resume or terminate. An assignee needs a task that lists it."""
    if caller.is_admin:
        return True
    if operation == "RESUME":
        return instance.paused_by == caller.user
    if caller.user == decision.family.origin.user:
        return True
    return _is_assigned_with(decision, instance, caller, operation)


def _is_assigned_with(decision: Decision, instance: InstanceState, caller: Caller, operation: str) -> bool:
    family, nodes = decision.family, decision.graph(instance).nodes
    for run in instance.live_runs():
        for task in map(family.tasks.__getitem__, run.tasks):
            offered = ANSWERS if task.trip else nodes[run.activity].config.operations
            if operation in offered and caller.among(task.assignees):
                return True
        if any(_is_assigned_with(decision, family.instances[key], caller, operation) for key in run.children):
            return True
    return False
