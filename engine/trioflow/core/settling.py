"""After any command: start all that can start, end what is done, and say what state each instance is in."""

from trioflow.core.behaviours import Evaluating
from trioflow.core.case import Case
from trioflow.core.facts.instances import HoldChanged, Postponed, StatusChanged
from trioflow.core.flow.advance import advance, close_deserted, park_deadlock
from trioflow.core.state import Instance
from trioflow.core.step import Step
from trioflow.core.stopping import abort, conclude, final_end, release_child
from trioflow.events.contract import FlowStatus, PausedReason, Status

MOVES_PER_DECISION = 1_000
"""A loop with nothing to wait for is committed in parts, so that it can be paused and starves nobody."""


def settle(case: Case) -> None:
    family, agenda = case.family, case.agenda
    moves = 0
    while agenda and moves < MOVES_PER_DECISION:
        key = next(iter(agenda))
        instance = family.instances.get(key)
        while instance is not None and instance.ended_at_ms is None and moves < MOVES_PER_DECISION:
            if not _move(case, instance):
                _refresh_status(case, instance)
                break
            moves += 1
        if moves < MOVES_PER_DECISION:
            del agenda[key]
    if agenda and family.root.ended_at_ms is None:
        case.record(Postponed(0, tuple(dict.fromkeys((*family.postponed, *agenda)))))
    agenda.clear()


def _move(case: Case, instance: Instance) -> bool:
    if instance.hold or instance.critical_runs:
        refresh_hold(case, instance)
    if instance.ended_children:
        child = case.family.instances[instance.ended_children[0]]
        assert child.parent is not None
        step = Step(case, instance, instance.runs[child.parent.run])
        release_child(step, child)
        with Evaluating(step) as behaviour:
            behaviour.child_ended(step, child)
        return True
    if instance.hold:
        scopes = instance.scopes.values() if instance.waits.escalations else ()
        return any(close_deserted(case, instance, scope) for scope in scopes)
    if advance(case, instance):
        return True
    for run_id in instance.live:
        run = instance.runs[run_id]
        if run.jobs or run.tasks or _is_work(Step(case, instance, run)):
            return False
    if not park_deadlock(case, instance):
        _end(case, instance)
    return True


def _is_work(step: Step) -> bool:
    """An open group is only as alive as what is inside it."""
    return not step.is_listening and (step.node.start is None or step.run.error is not None)


def _end(case: Case, instance: Instance) -> None:
    nodes = case.graph(instance).nodes
    end = final_end(
        [
            run
            for run in instance.runs.values()
            if nodes[run.activity].is_end and not nodes[run.activity].group
        ]
    )
    if end is None:
        message = "No work is left, and no branch reached an END."
        abort(case, instance, "terminated", message, "no_end_reached", "the instance ended")
    else:
        conclude(case, instance, end.output)


def refresh_hold(case: Case, instance: Instance) -> None:
    instances = case.family.instances
    inherited = None if instance.parent is None else instances[instance.parent.instance].hold
    hold: PausedReason | None = "OPERATOR" if instance.paused_by else inherited
    if hold is None and instance.critical_runs:
        hold = "HUMAN"
    if hold != instance.hold:
        case.record(HoldChanged(instance.key, hold))
        case.agenda[instance.key] = None
        for run in instance.live_runs():
            for key in run.children:
                if instances[key].ended_at_ms is None:
                    refresh_hold(case, instances[key])


def _refresh_status(case: Case, instance: Instance) -> None:
    reason = _paused_reason(case, instance)
    if reason != instance.paused_reason:
        status: Status = "running" if reason is None else "paused"
        case.record(StatusChanged(instance.key, status, reason))
        case.announce(instance, FlowStatus(status=status, paused_reason=reason))
        if instance.parent is not None:
            case.agenda[instance.parent.instance] = None


def _paused_reason(case: Case, instance: Instance) -> PausedReason | None:
    if instance.hold == "OPERATOR":
        return "OPERATOR"
    waits = instance.waits
    if instance.hold is None and (
        waits.moving or not all(Step.at(case, instance.key, each).is_listening for each in waits.subscribed)
    ):
        return None
    if waits.escalations:
        return "HUMAN_ESCALATION"
    return "HUMAN" if waits.people or instance.hold else "OPERATOR"
