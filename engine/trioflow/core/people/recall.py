"""Taking back an answer while nothing has come of it."""

from collections.abc import Iterator

from trioflow.core.decision import Decision
from trioflow.core.flow.back import replace
from trioflow.core.flow.reversals import Restored, restore, reverse
from trioflow.core.kinds import start_deadline
from trioflow.core.kinds.humans import audit
from trioflow.core.people.operation_context import OperationContext
from trioflow.core.people.tasks import open_task
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.routing import Begun, Deferred
from trioflow.core.state.facts.runs import TimeoutSet
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ids import instance_key
from trioflow.core.state.lineage import descendants
from trioflow.errors import Conflict, Forbidden


def sent_tasks(decision: Decision, within: InstanceState) -> Iterator[RunContext]:
    for instance in decision.family.subtree(within):
        yield from sent_in(decision, instance)


def sent_task(decision: Decision, within: InstanceState, confirm_id: str | None) -> RunContext | None:
    """The family remembers where its latest tasks closed, which spares a look through all its children."""
    owner_id, _ = decision.family.closed_tasks.get(confirm_id or "", (within.id, ""))
    owner = decision.family.instances.get(instance_key(owner_id))
    if owner is None or not owner.within(within.id):
        return None
    sent = sent_tasks(decision, owner)
    return next((each for each in sent if each.run.task and each.run.task.confirm_id == confirm_id), None)


def sent_in(decision: Decision, instance: InstanceState) -> Iterator[RunContext]:
    """The standing runs that a person has answered, of activities that allow WITHDRAW."""
    graph = decision.graph(instance)
    if graph.allows_recall and instance.ended_at_ms is None:
        for node in graph.may_ask:
            if "WITHDRAW" in node.config.operations:
                yield from (
                    RunContext(decision, instance, run) for run in instance.runs_of(node.id) if run.sent_by
                )


def can_recall(ctx: RunContext, caller: Caller) -> bool:
    try:
        _restored_values(ctx, caller)
    except (Conflict, Forbidden):
        return False
    return True


def recall(op: OperationContext, within: InstanceState) -> None:
    decision = op.decision
    if (ctx := sent_task(decision, within, op.operation.confirm_id)) is None:
        raise Conflict(
            "That task cannot be recalled: it has not been sent, the case has gone back past it, or its "
            "activity does not list WITHDRAW.",
            code="not_recallable",
        )
    instance, run, task = ctx.instance, ctx.run, ctx.run.task
    assert task is not None
    restored = _restored_values(ctx, op.caller)
    op.log(ctx)
    audit(ctx, "RECALLED", op.caller)
    restore(ctx, restored, descendants(instance, [run]))
    ctx.show_route("WITHDRAWN", [ctx.node.id])
    why = f"{op.caller.user} recalled {ctx.node.name!r}"
    [reopened] = replace(ctx, [run], why, "rework", reruns_races=True)
    # The task opens again at once, even in a pause, and as it was asked.
    decision.record(Deferred(*reopened.ids, run.returned))
    decision.record(Begun(*reopened.ids))
    reopened.show("executing")
    if run.timeout_ms is not None:
        decision.record(TimeoutSet(*reopened.ids, run.timeout_ms))
    start_deadline(reopened)
    open_task(reopened, task.mode, task.config, task.assignees)


def _restored_values(ctx: RunContext, caller: Caller) -> Restored:
    """The variables and the earlier outputs, as they would be without this answer and what followed it."""
    instance = ctx.instance
    if not (caller.is_admin or caller.user == ctx.run.sent_by):
        raise Forbidden("Only whoever sent a task can recall it.")
    if ctx.run.status == "cancelled":
        raise Conflict("It is too late to recall: a jump or a race has cancelled it.", code="not_recallable")
    later = descendants(instance, [ctx.run])
    for run in later[:-1]:
        if run.acted or run.jumped or run.returned:
            name = ctx.other(run).node.name
            raise Conflict(
                f"It is too late to recall: {name!r} has been answered or run.", code="not_recallable"
            )
    restored = reverse(instance, (each for run in later for each in reversed(run.reversals)))
    for reversal in restored.overwritten:
        what = repr(reversal.variable) if reversal.variable else "an output that it rewrote"
        raise Conflict(
            f"It is too late to recall: other work has since changed {what}.", code="not_recallable"
        )
    return restored
