"""Answering an escalation with RESUME, INTERVENE_EXCEPTION or SEND."""

from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from trioflow.core.decision import Decision
from trioflow.core.flow.advance import force_join, with_later_arrivals
from trioflow.core.flow.back import move_back, return_targets
from trioflow.core.flow.jumps import decided_join, jump
from trioflow.core.flow.reversals import keep_settled
from trioflow.core.flow.routes import complete, route
from trioflow.core.flow.updates import assign_given, change_variables
from trioflow.core.kinds import BEHAVIOURS, Evaluating, attempt, start_deadline
from trioflow.core.kinds.humans import answer_of
from trioflow.core.people.guards import STEP_LIMIT, allowance, present_message
from trioflow.core.people.operation_context import OperationContext
from trioflow.core.people.rehearsal import rehearsal_of
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import LimitRaised
from trioflow.core.state.facts.runs import Produced, Retried, Steered, WritersChanged
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.core.state.tasks import MoveBack, Task, Trip
from trioflow.core.work import repeats
from trioflow.core.work.cancel import stop_waiting
from trioflow.core.work.jobs import issue
from trioflow.errors import Conflict, InvalidInput
from trioflow.events.contract import Change

MAX_GRANT = 1_000_000_000
_ADVICE = {
    "no_route_matched": "Change a variable with INTERVENE_EXCEPTION, or SEND other `data` or a `target`.",
    "activity_failed": "Give INTERVENE_EXCEPTION `variables` or a `target`, or SEND other `data`.",
    "outcome_unknown": "Give an input that no earlier call had, or answer RESUME or SEND.",
    "write_conflict": "Give the value with INTERVENE_EXCEPTION, or keep the earlier one with SEND.",
    "join_unreachable": "SEND starts it with what has arrived. INTERVENE_EXCEPTION needs a `target`.",
}
_LIMIT_ADVICE = "RESUME with a large enough `grant`."


def send_targets(ctx: RunContext) -> list[str]:
    return list(dict.fromkeys(node.id for node in ctx.node.successors()))


def intervene_targets(ctx: RunContext) -> list[str]:
    ahead = ctx.graph.select(ctx.node.onward & ~ctx.node.bit)
    return [*return_targets(ctx), *(node.id for node in ahead if decided_join(ctx, node) is None)]


def answer_escalation(op: OperationContext, task: Task) -> None:
    """The answer is first tried on a copy, since only that shows whether it would trip the same guard."""
    cause = task.trip
    assert cause is not None
    _check(op, RunContext.at(op.decision, task.instance, task.run), cause)
    rehearsal = rehearsal_of(op.decision, op.decision.instance(task.instance))
    _answer(OperationContext(rehearsal, op.caller, op.operation), task, cause)
    newest_first = reversed(rehearsal.family.tasks.values())
    for other in takewhile(lambda each: each.id > op.decision.family.last_id, newest_first):
        again = other.trip if other.run == task.run else None
        if again is not None and _subject_of(again) == _subject_of(cause):
            raise _futile(rehearsal, again)
    _answer(op, task, cause)


def _subject_of(cause: Trip) -> tuple[object, ...]:
    """A question about another earlier call or another fork is a new one."""
    return cause.reason, cause.limit, cause.relatives, cause.earlier and cause.earlier.key


def _futile(decision: Decision, cause: Trip) -> Conflict:
    advice = _ADVICE.get(cause.reason, _LIMIT_ADVICE)
    message = f"That would trip the same guard again. {decision.secrets.mask(cause.message)} {advice}"
    return Conflict(message, code="would_trip_again")


def _check(op: OperationContext, ctx: RunContext, cause: Trip) -> None:
    given, is_send = op.operation, op.operation.operation == "SEND"
    if given.grant is not None and not (cause.limit and 0 < given.grant <= MAX_GRANT):
        problem = (
            f"must be from 1 to {MAX_GRANT:,}" if cause.limit else "raises a limit, and none has tripped"
        )
        raise InvalidInput(f"`grant` {problem}.")
    targets = send_targets(ctx) if is_send else intervene_targets(ctx)
    if given.target is not None and given.target not in targets:
        raise InvalidInput(f"`target` must be one of: {', '.join(targets) or 'none'}.", code="invalid_target")
    if given.action is not None and ctx.node.definition.type != "HUMAN":
        raise InvalidInput("This activity takes no `action`. Give its output as `data`.")
    if cause.reason == "join_unreachable":
        if is_send and (given.target is not None or given.data is not None):
            raise InvalidInput("SEND starts the join with what has arrived, and takes no `data` or `target`.")
        if not is_send and given.target is None:
            raise _futile(op.decision, replace(cause, message=present_message(ctx, cause)))
    if is_send and cause.move is not None and given.target is None:
        message = (
            f"SEND needs a forward `target` here, one of: {', '.join(targets) or 'none'}. {_LIMIT_ADVICE}"
        )
        raise Conflict(message, code="would_trip_again")
    needs_steps = is_send and cause.limit == STEP_LIMIT and given.grant is None and not ctx.node.is_end
    if needs_steps and ctx.instance.steps >= allowance(ctx, STEP_LIMIT, cause.size):
        raise _futile(op.decision, cause)


def _answer(op: OperationContext, task: Task, cause: Trip) -> None:
    decision, given = op.decision, op.operation
    ctx = RunContext.at(decision, task.instance, task.run)
    instance, state = ctx.instance, decision.variables(ctx.instance)
    draft = state.draft(op.caller.user)
    assign_given(state, draft, given.variables or {})
    output = decision.stored(given.data)
    if given.action is not None:
        output = answer_of(ctx, given.action, given.data, op.caller.user)
    changes = [
        Change(kind="variable", name=name, before=state.store.get(name), after=value)
        for name, value in draft.assigned.items()
        if value != state.store.get(name)
    ]
    if output is not None:
        changes.append(Change(kind="output", name=ctx.node.id, before=ctx.run.output, after=output))
    op.close(ctx, task, action=given.action, changes=changes)
    change_variables(decision, instance, draft.assigned, draft.appended)
    if draft.assigned:
        decision.record(WritersChanged(instance.key, {name: [] for name in draft.assigned}))
        keep_settled(ctx, draft.assigned)
    grants_by_default = given.operation != "SEND" and (given.target is None or cause.limit == STEP_LIMIT)
    if cause.limit and (given.grant is not None or grants_by_default):
        decision.record(LimitRaised(instance.key, cause.limit, given.grant or max(cause.size, 1)))
    if given.operation == "SEND":
        _send(ctx, cause, output, given.target)
    elif given.target is not None:
        _go_on_at(op, ctx, cause, given.target)
    else:
        _try_again(ctx, cause, list(draft.assigned))


def _send(ctx: RunContext, cause: Trip, output: Any, target: str | None) -> None:
    decision, run = ctx.decision, ctx.run
    output = repeats.move_on(ctx, cause, output, steered=target is not None)
    if cause.reason == "join_unreachable":
        force_join(ctx)
    elif cause.reason in repeats.REASONS and cause.job is not None and cause.job.part and target is None:
        ctx.show("executing")
        with Evaluating(ctx) as behaviour:
            behaviour.job_done(ctx, cause.job, output)
    else:
        if target is not None:
            decision.record(Steered(*ctx.ids, target, False))
        if output is None and run.updated:
            _route_again(ctx)
        elif output is None:
            saved = run.output if run.produced else BEHAVIOURS[ctx.node.kind].output_so_far(ctx)
            complete(ctx, saved, cause.variables)
        else:
            complete(ctx, output, cause.variables)


def _route_again(ctx: RunContext) -> None:
    ctx.decision.record(Produced(*ctx.ids, ctx.run.output, True))
    route(ctx)


def _go_on_at(op: OperationContext, ctx: RunContext, cause: Trip, target_id: str) -> None:
    decision, instance, node = ctx.decision, ctx.instance, ctx.node
    target = decision.graph(instance).nodes[target_id]
    stop_waiting(ctx, f"{op.caller.user} sent the case on to {target.name!r}")
    if ctx.run.role == "parked":
        ctx = with_later_arrivals(ctx)
    if not node.leads_to(target):
        move_back(ctx, MoveBack((target_id,), op.returned(ctx), True), counted=False)
        return
    jump(ctx, target, "completed" if ctx.run.produced else "skipped")


def _try_again(ctx: RunContext, cause: Trip, changed: list[str]) -> None:
    decision, run, job = ctx.decision, ctx.run, cause.job
    if cause.move is not None and (cause.move.by_person or run.error or not changed):
        move_back(ctx, cause.move)
    elif run.updated:
        _route_again(ctx)
    elif run.produced:
        complete(ctx, run.output, [name for name in cause.variables if name in changed])
    elif cause.reason == "step_limit_exceeded":
        attempt(ctx)
    elif cause.limit:
        start_deadline(ctx)
        ctx.show("executing")
        with Evaluating(ctx) as behaviour:
            behaviour.advance_when_free(ctx)
    else:
        repeats.permit_answer(ctx, cause)
        decision.record(Retried(*ctx.ids, True))
        # A conversation that has had a turn goes on, since its tools have already had their effects.
        if (
            job is not None
            and job.kind != WITHIN_FAMILY
            and (not changed or (run.conversation is not None and run.conversation.rounds > 0))
        ):
            ctx.show("executing")
            issue(ctx, replace(job, attempt=job.attempt + 1, failures=0))
        else:
            attempt(ctx)
