"""Answering an escalation with RESUME, INTERVENE_EXCEPTION or SEND."""

from typing import Any

from msgspec.structs import replace

from trioflow.core import repeats
from trioflow.core.acts import Act
from trioflow.core.behaviours import BEHAVIOURS, Evaluating, attempt, start_deadline
from trioflow.core.behaviours.humans import answer_of
from trioflow.core.case import Case
from trioflow.core.facts.instances import LimitRaised
from trioflow.core.facts.runs import Produced, Retried, Steered, WritersChanged
from trioflow.core.flow.advance import force_join, with_later_arrivals
from trioflow.core.flow.back import move_back, return_targets
from trioflow.core.flow.jumps import decided_join, jump
from trioflow.core.guards import STEP_LIMIT, allowance
from trioflow.core.jobs import issue
from trioflow.core.reversals import keep_settled
from trioflow.core.routing import complete, route
from trioflow.core.state import MoveBack, Task, Trip
from trioflow.core.step import Step
from trioflow.core.stopping import stop_waiting
from trioflow.core.updates import change_variables
from trioflow.errors import Conflict, InvalidInput
from trioflow.variables.inputs import by_key

MAX_GRANT = 1_000_000_000
_ADVICE = {
    "no_route_matched": "Change a variable with INTERVENE_EXCEPTION, or SEND other `data` or a `target`.",
    "activity_failed": "Give INTERVENE_EXCEPTION `variables` or a `target`, or SEND other `data`.",
    "outcome_unknown": "Give an input that no earlier call had, or answer RESUME or SEND.",
    "write_conflict": "Give the value with INTERVENE_EXCEPTION, or keep the earlier one with SEND.",
    "join_unreachable": "SEND starts it with what has arrived. INTERVENE_EXCEPTION needs a `target`.",
}
_LIMIT_ADVICE = "RESUME with a large enough `grant`."


def send_targets(step: Step) -> list[str]:
    return list(dict.fromkeys(node.id for node in step.node.successors()))


def intervene_targets(step: Step) -> list[str]:
    ahead = step.graph.select(step.node.onward & ~step.node.bit)
    return [*return_targets(step), *(node.id for node in ahead if decided_join(step, node) is None)]


def answer_escalation(act: Act, task: Task) -> None:
    """The answer is first tried on a copy, since only that shows whether it would trip the same guard."""
    cause = task.trip
    assert cause is not None
    _check(act, Step.at(act.case, task.instance, task.run), cause)
    rehearsal = act.case.rehearsal()
    _answer(Act(rehearsal, act.caller, act.operation), task, cause)
    for other in rehearsal.family.tasks.values():
        again = other.trip if other.id > act.case.family.last_id and other.run == task.run else None
        if again is not None and (again.reason, again.limit) == (cause.reason, cause.limit):
            raise _futile(rehearsal, again)
    _answer(act, task, cause)


def _futile(case: Case, cause: Trip) -> Conflict:
    advice = _ADVICE.get(cause.reason, _LIMIT_ADVICE)
    message = f"That would trip the same guard again. {case.keeper.mask(cause.message)} {advice}"
    return Conflict(message, code="would_trip_again")


def _check(act: Act, step: Step, cause: Trip) -> None:
    given, is_send = act.operation, act.operation.operation == "SEND"
    if given.grant is not None and not (cause.limit and 0 < given.grant <= MAX_GRANT):
        problem = (
            f"must be from 1 to {MAX_GRANT:,}" if cause.limit else "raises a limit, and none has tripped"
        )
        raise InvalidInput(f"`grant` {problem}.")
    targets = send_targets(step) if is_send else intervene_targets(step)
    if given.target is not None and given.target not in targets:
        raise InvalidInput(f"`target` must be one of: {', '.join(targets) or 'none'}.", code="invalid_target")
    if given.action is not None and step.node.definition.type != "HUMAN":
        raise InvalidInput("This activity takes no `action`. Give its output as `data`.")
    if cause.reason == "join_unreachable":
        if is_send and (given.target is not None or given.data is not None):
            raise InvalidInput("SEND starts the join with what has arrived, and takes no `data` or `target`.")
        if not is_send and given.target is None:
            raise _futile(act.case, cause)
    if is_send and cause.move is not None and given.target is None:
        message = (
            f"SEND needs a forward `target` here, one of: {', '.join(targets) or 'none'}. {_LIMIT_ADVICE}"
        )
        raise Conflict(message, code="would_trip_again")
    needs_steps = is_send and cause.limit == STEP_LIMIT and given.grant is None and not step.node.is_end
    if needs_steps and step.instance.steps >= allowance(step, STEP_LIMIT, cause.size):
        raise _futile(act.case, cause)


def _answer(act: Act, task: Task, cause: Trip) -> None:
    case, given = act.case, act.operation
    step = Step.at(case, task.instance, task.run)
    instance, state = step.instance, case.variables(step.instance)
    draft = state.draft(act.caller.user)
    values = by_key(state.declarations, given.variables or {}, "variable")
    # Passwords first, so that they are known when a value that quotes one is sealed.
    for name in sorted(values, key=lambda name: state.declarations[name].type != "password"):
        draft.update(name, "assign", values[name])
    output = case.stored(given.data)
    if given.action is not None:
        output = answer_of(step, given.action, given.data, act.caller.user)
    act.close(step, task, action=given.action)
    change_variables(case, instance, draft.assigned, draft.appended)
    if draft.assigned:
        case.record(WritersChanged(instance.key, {name: [] for name in draft.assigned}))
        keep_settled(step, draft.assigned)
    grants_by_default = given.operation != "SEND" and (given.target is None or cause.limit == STEP_LIMIT)
    if cause.limit and (given.grant is not None or grants_by_default):
        case.record(LimitRaised(instance.key, cause.limit, given.grant or max(cause.size, 1)))
    if given.operation == "SEND":
        _send(step, cause, output, given.target)
    elif given.target is not None:
        _go_on_at(act, step, cause, given.target)
    else:
        _try_again(step, cause, list(draft.assigned))


def _send(step: Step, cause: Trip, output: Any, target: str | None) -> None:
    case, run = step.case, step.run
    output = repeats.move_on(step, cause, output, steered=target is not None)
    if cause.reason == "join_unreachable":
        force_join(step)
    elif cause.reason in repeats.REASONS and cause.job is not None and cause.job.part and target is None:
        step.show("executing")
        with Evaluating(step) as behaviour:
            behaviour.job_done(step, cause.job, output)
    else:
        if target is not None:
            case.record(Steered(*step.ids, target, False))
        if output is None and run.updated:
            _route_again(step)
        elif output is None:
            saved = run.output if run.produced else BEHAVIOURS[step.node.kind].output_so_far(step)
            complete(step, saved, cause.variables)
        else:
            complete(step, output, cause.variables)


def _route_again(step: Step) -> None:
    step.case.record(Produced(*step.ids, step.run.output, True))
    route(step)


def _go_on_at(act: Act, step: Step, cause: Trip, target_id: str) -> None:
    case, instance, node = step.case, step.instance, step.node
    target = case.graph(instance).nodes[target_id]
    stop_waiting(step, f"{act.caller.user} sent the case on to {target.name!r}")
    if not node.leads_to(target):
        move_back(step, MoveBack((target_id,), act.returned(step), True), counted=False)
        return
    if step.run.role == "parked":
        step = with_later_arrivals(step)
    jump(step, target, "completed" if step.run.produced else "skipped")


def _try_again(step: Step, cause: Trip, changed: list[str]) -> None:
    case, run, job = step.case, step.run, cause.job
    if cause.move is not None and (cause.move.by_person or run.error or not changed):
        move_back(step, cause.move)
    elif run.updated:
        _route_again(step)
    elif run.produced:
        complete(step, run.output, [name for name in cause.variables if name in changed])
    elif cause.reason == "step_limit_exceeded":
        attempt(step)
    elif cause.limit:
        step.show("executing")
        start_deadline(step)
        with Evaluating(step) as behaviour:
            behaviour.advance_when_free(step)
    else:
        repeats.permit_answer(step, cause)
        case.record(Retried(*step.ids, True))
        # A conversation that has had a turn goes on, since its tools have already had their effects.
        if job is not None and (not changed or (run.talk is not None and run.talk.rounds > 0)):
            step.show("executing")
            issue(step, replace(job, attempt=job.attempt + 1, failures=0))
        else:
            attempt(step)
