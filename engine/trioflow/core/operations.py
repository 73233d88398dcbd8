"""The ten operations: whether this caller may use one now, and what it does."""

from collections.abc import Callable

from msgspec.structs import replace

from trioflow.core.acts import Act
from trioflow.core.behaviours import CHAT, HUMAN, Evaluating
from trioflow.core.behaviours.agents import TOOL_ACTIONS
from trioflow.core.behaviours.humans import answer_of, audit, checked_action
from trioflow.core.case import Case, is_within
from trioflow.core.commands import Operate, Operation
from trioflow.core.escalations import answer_escalation
from trioflow.core.facts.instances import PauseChanged
from trioflow.core.facts.runs import Steered
from trioflow.core.flow.back import move_back
from trioflow.core.flow.jumps import require_open_way
from trioflow.core.guards import ANSWERS, trip
from trioflow.core.recall import recall, sent_tasks
from trioflow.core.routing import complete
from trioflow.core.settling import refresh_hold
from trioflow.core.state import Instance, MoveBack, Task
from trioflow.core.step import Step
from trioflow.core.stopping import abort, stop_waiting
from trioflow.core.tasks import INSTANCE_OPERATIONS, has_right, open_task, task_return_targets
from trioflow.core.visibility import can_see, require_viewer
from trioflow.errors import Conflict, Forbidden, InvalidInput, NotFound
from trioflow.variables import plain

_ARGUMENTS = {
    "SEND": ("action", "data"),
    "SPECIAL_SEND": ("target", "action", "data"),
    "RETURN": ("target",),
    "WITHDRAW": ("recall",),
    "DELEGATE_H2H": ("to",),
    "DELEGATE_H2A": ("instruction",),
}
_ESCALATION_ARGUMENTS = {
    "SEND": ("action", "data", "target", "grant"),
    "RESUME": ("grant",),
    "INTERVENE_EXCEPTION": ("variables", "target", "grant"),
    "DELEGATE_H2H": ("to",),
}
_EVERY_ARGUMENT = ("action", "data", "target", "recall", "to", "instruction", "variables", "grant")


def readdressed(case: Case, command: Operate) -> Operate:
    """An ancestor's id serves for a task. For a caller who may not see it, the task's own takes its place."""
    family, given = case.family, command.operation
    if given.confirm_id is None or can_see(family, command.instance_id, command.caller):
        return command
    owner = None
    if given.recall:
        for step in sent_tasks(case, family.root):
            if step.run.task is not None and step.run.task.confirm_id == given.confirm_id:
                owner = step.instance.id
    elif task := family.tasks.get(given.confirm_id):
        if _acts_on_task(given, task):
            owner = family.instances[task.instance].id
    elif given.confirm_id in family.closed_tasks:
        owner, _ = family.closed_tasks[given.confirm_id]
    return replace(command, instance_id=owner) if owner and is_within(owner, command.instance_id) else command


def _acts_on_task(given: Operation, task: Task | None) -> bool:
    """RESUME is also an answer to an escalation."""
    if given.operation == "RESUME":
        return task is not None and task.trip is not None
    return given.operation not in INSTANCE_OPERATIONS


def operate(case: Case, command: Operate) -> None:
    given, name = command.operation, command.operation.operation
    require_viewer(case.family, command.instance_id, command.caller)
    plain(
        [given.comment, given.to, given.instruction, command.caller.credit],
        case.surroundings.limits.value_bytes,
    )
    act = Act(case, command.caller, given)
    task = None if given.confirm_id is None or given.recall else _open_task(case, command)
    instance = case.unfinished(command.instance_id)
    is_escalation = task is not None and task.trip is not None
    _check_arguments(given, _ESCALATION_ARGUMENTS if is_escalation else _ARGUMENTS)
    if not _acts_on_task(given, task):
        _operate_instance(act, instance)
    elif given.recall and given.confirm_id is not None:
        recall(act, instance)
    elif task is None:
        raise InvalidInput(f"{name} needs the `confirmId` of a task.")
    else:
        step = Step.at(case, task.instance, task.run)
        _require_offered(act, step, task)
        if name == "DELEGATE_H2H":
            _reassign(act, step, task)
        elif is_escalation:
            answer_escalation(act, task)
        else:
            (_decide_tool_call if task.part else _TASK_OPERATIONS[name])(act, step, task)


def _open_task(case: Case, command: Operate) -> Task:
    family, confirm_id = case.family, command.operation.confirm_id or ""
    task = family.tasks.get(confirm_id)
    if task is not None and family.instances[task.instance].within(command.instance_id):
        return task
    owner, outcome = family.closed_tasks.get(confirm_id, ("", ""))
    if is_within(owner, command.instance_id):
        raise Conflict(f"That task is closed: {outcome}.", code="task_closed")
    raise NotFound(f"This instance has no open task {confirm_id!r:.100}.")


def _check_arguments(given: Operation, table: dict[str, tuple[str, ...]]) -> None:
    taken = table.get(given.operation, ())
    for argument in _EVERY_ARGUMENT:
        value = getattr(given, argument)
        if value is not None and argument not in taken and (argument != "recall" or value):
            others = f"it takes {', '.join(taken)}" if taken else "it takes only a comment"
            raise InvalidInput(f"{given.operation} takes no `{argument}` here; {others}.")


def _require_offered(act: Act, step: Step, task: Task) -> None:
    name = act.operation.operation
    if not act.caller.among(task.assignees):
        raise Forbidden(f"This task is for {', '.join(task.assignees)}.")
    offered = ANSWERS if task.trip else ["SEND"] if task.part else ["SEND", *step.node.config.operations]
    if name not in offered and not (name == "DELEGATE_H2H" and act.caller.is_admin):
        message = f"This task does not offer {name}. It offers {', '.join(dict.fromkeys(offered))}."
        raise Conflict(message, code="operation_not_available")


def _operate_instance(act: Act, instance: Instance) -> None:
    case, user, name = act.case, act.caller.user, act.operation.operation
    if name == "RESUME" and instance.paused_by is None:
        message = "Nobody has paused this instance. To answer an escalation, give its `confirmId`."
        raise Conflict(message, code="not_paused")
    if not has_right(case, instance, act.caller, name):
        who = "whoever paused it" if name == "RESUME" else "whoever started it"
        raise Forbidden(f"Only an admin or {who} can {name.lower()} this instance.")
    if name == "PAUSE" and instance.paused_by is not None:
        raise Conflict(f"{instance.paused_by} has already paused this instance.", code="already_paused")
    task = case.family.tasks.get(act.operation.confirm_id or "")
    if name == "TERMINATE" and task is not None:
        act.close(Step.at(case, task.instance, task.run), task)
    else:
        act.log_on_instance(instance)
    if name == "TERMINATE":
        message = f"{user} terminated it" + (f": {act.comment}" if act.comment else ".")
        abort(case, instance, "terminated", message, "terminated", f"{user} terminated the instance")
    else:
        case.record(PauseChanged(instance.key, user if name == "PAUSE" else None))
        refresh_hold(case, instance)


def _close(act: Act, step: Step, task: Task, action: str | None = None, *, sent: bool = False) -> None:
    act.close(step, task, action=action, sent=sent)
    audit(step, act.operation.operation, act.caller, action)


def _send(act: Act, step: Step, task: Task) -> None:
    given = act.operation
    output = answer_of(step, given.action, given.data, act.caller.user)
    _close(act, step, task, output["action"], sent=True)
    if given.target is not None:
        act.case.record(Steered(*step.ids, given.target, True))
    complete(step, output)


def _special_send(act: Act, step: Step, task: Task) -> None:
    targets = step.node.config.special_targets
    if act.operation.target not in targets:
        raise InvalidInput(f"`target` must be one of: {', '.join(targets)}.", code="invalid_target")
    require_open_way(step, act.operation.target)
    _send(act, step, task)


def _return(act: Act, step: Step, task: Task) -> None:
    targets, nodes = task_return_targets(step, task), step.graph.nodes
    people = [each for each in targets if nodes[each].definition.type == "HUMAN"]
    target = act.operation.target or (people[-1] if people else None)
    if target is None or target not in targets:
        problem = (
            "No person came before this task, so give a `target`" if target is None else "It cannot go there"
        )
        message = f"{problem}. The targets are: {', '.join(targets) or 'none'}."
        raise Conflict(message, code="invalid_target")
    _close(act, step, task)
    stop_waiting(step)
    move_back(step, MoveBack((target,), act.returned(step), True))


def _withdraw(act: Act, step: Step, task: Task) -> None:
    _close(act, step, task)
    stop_waiting(step)
    step.show("routing")
    step.finish("withdrawn")
    step.show_route("WITHDRAWN", [])


def _reassign(act: Act, step: Step, task: Task) -> None:
    to = (act.operation.to or "").strip()
    if not to.removeprefix("role:"):
        raise InvalidInput("DELEGATE_H2H needs `to`: a user's name, or role:NAME.")
    if task.trip is not None:
        act.close(step, task)
        trip(step, task.trip, assignees=(to,))
        return
    if task.part:
        act.close(step, task)
    else:
        _hand_over(act, step, task)
    open_task(step, task.mode, task.config, (to,), task.part)


def _hand_over(act: Act, step: Step, task: Task) -> None:
    _close(act, step, task)
    step.show("routing")
    step.show_route("DELEGATED", [step.node.id])


def _delegate(act: Act, step: Step, task: Task) -> None:
    given = act.operation
    _hand_over(act, step, task)
    step.show("executing")
    with Evaluating(step):
        if given.operation == "DELEGATE_H2T":
            HUMAN.delegate_to_skill(step, act.comment)
        else:
            HUMAN.delegate_to_model(step, act.case.stored(given.instruction))


def _decide_tool_call(act: Act, step: Step, task: Task) -> None:
    given = act.operation
    action = checked_action(given.action, TOOL_ACTIONS)
    if not isinstance(given.data, dict | None):
        raise InvalidInput("`data` must be an object of the arguments to change.", code="invalid_answer")
    changes = act.case.stored(given.data or {}) if action == "approve" else None
    act.close(step, task, action=action)
    refusal = "A person rejected this call" + (f": {act.comment}" if act.comment else ".")
    with Evaluating(step):
        CHAT.decide_call(step, task.part, changes, refusal)


_TASK_OPERATIONS: dict[str, Callable[[Act, Step, Task], None]] = {
    "SEND": _send,
    "SPECIAL_SEND": _special_send,
    "RETURN": _return,
    "WITHDRAW": _withdraw,
    "DELEGATE_H2A": _delegate,
    "DELEGATE_H2T": _delegate,
}
