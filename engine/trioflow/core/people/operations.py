"""The ten operations: whether this caller may use one now, and what it does."""

from collections.abc import Callable

from msgspec.structs import replace

from trioflow.core.commands import Operate, Operation
from trioflow.core.decision import Decision
from trioflow.core.flow.back import move_back
from trioflow.core.flow.jumps import require_open_way
from trioflow.core.flow.routes import complete
from trioflow.core.flow.settle import refresh_hold
from trioflow.core.kinds import CHAT, HUMAN, Evaluating
from trioflow.core.kinds.agents import TOOL_ACTIONS
from trioflow.core.kinds.humans import answer_of, audit, checked_action
from trioflow.core.people.escalations import answer_escalation
from trioflow.core.people.guards import ANSWERS, trip
from trioflow.core.people.operation_context import OperationContext
from trioflow.core.people.recall import recall, sent_task
from trioflow.core.people.tasks import INSTANCE_OPERATIONS, has_right, open_task, task_return_targets
from trioflow.core.people.visibility import can_see, require_viewer
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import PauseChanged
from trioflow.core.state.facts.runs import Steered
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ids import is_within
from trioflow.core.state.tasks import MoveBack, Task
from trioflow.core.work.cancel import abort, stop_waiting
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


def readdressed(decision: Decision, command: Operate) -> Operate:
    """An ancestor's id serves for a task. For a caller who may not see it, the task's own takes its place."""
    family, given = decision.family, command.operation
    if given.confirm_id is None or can_see(family, command.instance_id, command.caller):
        return command
    owner = None
    if given.recall:
        if ctx := sent_task(decision, family.root, given.confirm_id):
            owner = ctx.instance.id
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


def operate(decision: Decision, command: Operate) -> None:
    given, name = command.operation, command.operation.operation
    require_viewer(decision.family, command.instance_id, command.caller)
    plain(
        [given.comment, given.to, given.instruction, command.caller.credit],
        decision.services.limits.value_bytes,
    )
    op = OperationContext(decision, command.caller, given)
    task = None if given.confirm_id is None or given.recall else _open_task(decision, command)
    instance = decision.unfinished(command.instance_id)
    is_escalation = task is not None and task.trip is not None
    _check_arguments(given, _ESCALATION_ARGUMENTS if is_escalation else _ARGUMENTS)
    if not _acts_on_task(given, task):
        _operate_instance(op, instance)
    elif given.recall and given.confirm_id is not None:
        recall(op, instance)
    elif task is None:
        raise InvalidInput(f"{name} needs the `confirmId` of a task.")
    else:
        ctx = RunContext.at(decision, task.instance, task.run)
        _require_offered(op, ctx, task)
        if name == "DELEGATE_H2H":
            _reassign(op, ctx, task)
        elif is_escalation:
            answer_escalation(op, task)
        else:
            (_decide_tool_call if task.part else _TASK_OPERATIONS[name])(op, ctx, task)


def _open_task(decision: Decision, command: Operate) -> Task:
    family, confirm_id = decision.family, command.operation.confirm_id or ""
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


def _require_offered(op: OperationContext, ctx: RunContext, task: Task) -> None:
    name = op.operation.operation
    if not op.caller.among(task.assignees):
        raise Forbidden(f"This task is for {', '.join(task.assignees)}.")
    offered = ANSWERS if task.trip else ["SEND"] if task.part else ["SEND", *ctx.node.config.operations]
    if name not in offered and not (name == "DELEGATE_H2H" and op.caller.is_admin):
        message = f"This task does not offer {name}. It offers {', '.join(dict.fromkeys(offered))}."
        raise Conflict(message, code="operation_not_available")


def _operate_instance(op: OperationContext, instance: InstanceState) -> None:
    decision, user, name = op.decision, op.caller.user, op.operation.operation
    if name == "RESUME" and instance.paused_by is None:
        message = "Nobody has paused this instance. To answer an escalation, give its `confirmId`."
        raise Conflict(message, code="not_paused")
    if not has_right(decision, instance, op.caller, name):
        who = "whoever paused it" if name == "RESUME" else "whoever started it"
        raise Forbidden(f"Only an admin or {who} can {name.lower()} this instance.")
    if name == "PAUSE" and instance.paused_by is not None:
        raise Conflict(f"{instance.paused_by} has already paused this instance.", code="already_paused")
    task = decision.family.tasks.get(op.operation.confirm_id or "")
    if name == "TERMINATE" and task is not None:
        op.close(RunContext.at(decision, task.instance, task.run), task)
    else:
        op.log_on_instance(instance)
    if name == "TERMINATE":
        message = f"{user} terminated it" + (f": {op.comment}" if op.comment else ".")
        abort(decision, instance, "terminated", message, "terminated", f"{user} terminated the instance")
    else:
        decision.record(PauseChanged(instance.key, user if name == "PAUSE" else None))
        refresh_hold(decision, instance)


def _close(
    op: OperationContext, ctx: RunContext, task: Task, action: str | None = None, *, sent: bool = False
) -> None:
    op.close(ctx, task, action=action, sent=sent)
    audit(ctx, op.operation.operation, op.caller, action)


def _send(op: OperationContext, ctx: RunContext, task: Task) -> None:
    given = op.operation
    output = answer_of(ctx, given.action, given.data, op.caller.user)
    _close(op, ctx, task, output["action"], sent=True)
    if given.target is not None:
        op.decision.record(Steered(*ctx.ids, given.target, True))
    complete(ctx, output)


def _special_send(op: OperationContext, ctx: RunContext, task: Task) -> None:
    targets = ctx.node.config.special_targets
    if op.operation.target not in targets:
        raise InvalidInput(f"`target` must be one of: {', '.join(targets)}.", code="invalid_target")
    require_open_way(ctx, op.operation.target)
    _send(op, ctx, task)


def _return(op: OperationContext, ctx: RunContext, task: Task) -> None:
    targets, nodes = task_return_targets(ctx, task), ctx.graph.nodes
    people = [each for each in targets if nodes[each].definition.type == "HUMAN"]
    target = op.operation.target or (people[-1] if people else None)
    if target is None or target not in targets:
        problem = (
            "No person came before this task, so give a `target`" if target is None else "It cannot go there"
        )
        message = f"{problem}. The targets are: {', '.join(targets) or 'none'}."
        raise Conflict(message, code="invalid_target")
    _close(op, ctx, task)
    stop_waiting(ctx)
    move_back(ctx, MoveBack((target,), op.returned(ctx), True))


def _withdraw(op: OperationContext, ctx: RunContext, task: Task) -> None:
    _close(op, ctx, task)
    stop_waiting(ctx)
    ctx.show("routing")
    ctx.finish("withdrawn")
    ctx.show_route("WITHDRAWN", [])


def _reassign(op: OperationContext, ctx: RunContext, task: Task) -> None:
    to = (op.operation.to or "").strip()
    if not to.removeprefix("role:"):
        raise InvalidInput("DELEGATE_H2H needs `to`: a user's name, or role:NAME.")
    if task.trip is not None:
        op.close(ctx, task)
        trip(ctx, task.trip, assignees=(to,))
        return
    if task.part:
        op.close(ctx, task)
    else:
        _hand_over(op, ctx, task)
    open_task(ctx, task.mode, task.config, (to,), task.part)


def _hand_over(op: OperationContext, ctx: RunContext, task: Task) -> None:
    _close(op, ctx, task)
    ctx.show("routing")
    ctx.show_route("DELEGATED", [ctx.node.id])


def _delegate(op: OperationContext, ctx: RunContext, task: Task) -> None:
    given = op.operation
    _hand_over(op, ctx, task)
    ctx.show("executing")
    with Evaluating(ctx):
        if given.operation == "DELEGATE_H2T":
            HUMAN.delegate_to_skill(ctx, op.comment)
        else:
            HUMAN.delegate_to_model(ctx, op.decision.stored(given.instruction))


def _decide_tool_call(op: OperationContext, ctx: RunContext, task: Task) -> None:
    given = op.operation
    action = checked_action(given.action, TOOL_ACTIONS)
    if not isinstance(given.data, dict | None):
        raise InvalidInput("`data` must be an object of the arguments to change.", code="invalid_answer")
    edits = (
        CHAT.edits_to_call(ctx, task.part, op.decision.stored(given.data or {}))
        if action == "approve"
        else []
    )
    changes = {edit["name"]: edit["after"] for edit in edits} if action == "approve" else None
    op.close(ctx, task, action=action, changes=edits)
    refusal = "A person rejected this call" + (f": {op.comment}" if op.comment else ".")
    with Evaluating(ctx):
        CHAT.decide_call(ctx, task.part, changes, refusal)


_TASK_OPERATIONS: dict[str, Callable[[OperationContext, RunContext, Task], None]] = {
    "SEND": _send,
    "SPECIAL_SEND": _special_send,
    "RETURN": _return,
    "WITHDRAW": _withdraw,
    "DELEGATE_H2A": _delegate,
    "DELEGATE_H2T": _delegate,
}
