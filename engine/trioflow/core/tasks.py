"""Opening a task, and who may do what with it."""

from typing import Any

from trioflow.core.case import Case
from trioflow.core.facts.work import TaskOpened
from trioflow.core.flow.back import return_targets
from trioflow.core.flow.jumps import special_targets
from trioflow.core.guards import ANSWERS
from trioflow.core.principals import expand_names
from trioflow.core.state import ADMIN, Caller, Instance, Task
from trioflow.core.step import Step
from trioflow.events.contract import HumanConfirm

INSTANCE_OPERATIONS = ("PAUSE", "RESUME", "TERMINATE")


def assignees_of(step: Step) -> tuple[str, ...]:
    if not step.node.config.assignees:
        return (step.case.family.origin.user,)
    return expand_names(step, "assignees", step.node.config.assignees)


def open_task(
    step: Step, mode: str, config: dict[str, Any], assignees: tuple[str, ...], part: str = ""
) -> None:
    case, group = step.case, step.node.group
    task_id = case.next_id()
    confirm_id = f"task-{case.family.origin.root}-{task_id}"
    strategy = None if group is None or part else group.config.human_strategy
    task = Task(task_id, confirm_id, *step.ids, mode, config, assignees, case.now_ms, part, strategy)
    case.record(TaskOpened(step.instance.key, task))
    case.agenda[step.instance.key] = None
    if not part:
        step.show("paused")
    targets, general = task_return_targets(step, task), instance_operations(case, step.instance, ADMIN)
    step.emit(
        HumanConfirm(
            confirm_id=confirm_id,
            type=mode,
            config=config,
            assignees=list(assignees),
            available_operations=_listed_operations(step, task, True, targets, general),
            return_targets=targets,
        )
    )


def task_return_targets(step: Step, task: Task) -> list[str]:
    return [] if task.part else return_targets(step)


def task_operations(
    step: Step, task: Task, caller: Caller, targets: list[str], general: list[str]
) -> list[str]:
    """What this caller can do now. `targets` are for RETURN, and `general` are the instance's operations."""
    listed = _listed_operations(step, task, caller.among(task.assignees), targets, general)
    if caller.is_admin and task.trip is None and "DELEGATE_H2H" not in listed:
        listed.append("DELEGATE_H2H")
    return listed


def _listed_operations(
    step: Step, task: Task, is_assignee: bool, targets: list[str], general: list[str]
) -> list[str]:
    if task.trip is not None:
        return list(ANSWERS) if is_assignee else []
    listed = step.node.config.operations if is_assignee and not task.part else ()
    own = [
        name
        for name in listed
        if name not in ("SEND", *INSTANCE_OPERATIONS)
        and (name != "RETURN" or targets)
        and (name != "SPECIAL_SEND" or special_targets(step))
    ]
    return ["SEND"] * is_assignee + general + own


def instance_operations(case: Case, instance: Instance, caller: Caller) -> list[str]:
    if instance.ended_at_ms is not None:
        return []
    names = ("PAUSE", "TERMINATE") if instance.paused_by is None else ("RESUME", "TERMINATE")
    return [name for name in names if has_right(case, instance, caller, name)]


def has_right(case: Case, instance: Instance, caller: Caller, operation: str) -> bool:
    """To pause, resume or terminate. An assignee has it only through a task that lists the operation."""
    if caller.is_admin:
        return True
    if operation == "RESUME":
        return instance.paused_by == caller.user
    if caller.user == case.family.origin.user:
        return True
    return _is_assigned_with(case, instance, caller, operation)


def _is_assigned_with(case: Case, instance: Instance, caller: Caller, operation: str) -> bool:
    family, nodes = case.family, case.graph(instance).nodes
    for run in instance.live_runs():
        for task in map(family.tasks.__getitem__, run.tasks):
            offered = ANSWERS if task.trip else nodes[run.activity].config.operations
            if operation in offered and caller.among(task.assignees):
                return True
        if any(_is_assigned_with(case, family.instances[key], caller, operation) for key in run.children):
            return True
    return False
