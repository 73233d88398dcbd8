"""After any command: start all that can start, end what is done, and say what state each instance is in."""

from functools import lru_cache

from trioflow.core.decision import Decision
from trioflow.core.flow.advance import advance, close_deserted, park_deadlock
from trioflow.core.kinds import Evaluating
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import HoldChanged, Postponed, StatusChanged
from trioflow.core.state.family import InstanceState
from trioflow.core.work.cancel import abort, conclude, final_end, release_child
from trioflow.definition.graph import Graph
from trioflow.events.contract import FlowStatus, PausedReason, Status

MOVES_PER_DECISION = 1_000
"""A loop with nothing to wait for is committed in parts, so that it can be paused and starves nobody."""


def settle(decision: Decision) -> None:
    family, agenda = decision.family, decision.agenda
    moves = 0
    while agenda:
        key = next(iter(agenda))
        instance = family.instances.get(key)
        while instance is not None and instance.ended_at_ms is None:
            if not _move(decision, instance):
                # An instance that is running and has work under way keeps its status.
                if instance.paused_reason or instance.hold or not instance.waits.moving:
                    _refresh_status(decision, instance)
                break
            if (moves := moves + 1) == MOVES_PER_DECISION:
                _postpone(decision)
                return
        del agenda[key]
        if instance is not None and instance.parent and instance.ended_at_ms is not None:
            agenda[instance.parent.instance] = None  # Its parent has an outcome to take.


def _postpone(decision: Decision) -> None:
    family, agenda = decision.family, decision.agenda
    if family.root.ended_at_ms is None:
        decision.record(Postponed(0, tuple(dict.fromkeys((*family.postponed, *agenda)))))
    agenda.clear()


def _move(decision: Decision, instance: InstanceState) -> bool:
    if instance.hold or instance.critical_runs:
        refresh_hold(decision, instance)
    if instance.ended_children:
        child = decision.family.instances[instance.ended_children[0]]
        assert child.parent is not None
        ctx = RunContext(decision, instance, instance.runs[child.parent.run])
        release_child(ctx, child)
        with Evaluating(ctx) as behaviour:
            behaviour.child_ended(ctx, child)
        return True
    if instance.hold:
        return _move_while_held(decision, instance)
    if advance(decision, instance):
        return True
    if instance.waits.moving:
        return False
    for run_id in instance.live:
        run = instance.runs[run_id]
        if run.tasks or _is_work(RunContext(decision, instance, run)):
            return False
    if not park_deadlock(decision, instance, instance.scopes[0]):
        _end(decision, instance)
    return True


def _move_while_held(decision: Decision, instance: InstanceState) -> bool:
    scopes = instance.scopes.values() if instance.waits.escalations else ()
    return any(close_deserted(decision, instance, scope) for scope in scopes)


def _is_work(ctx: RunContext) -> bool:
    """An open group is only as alive as what is inside it."""
    return not ctx.is_listening and (ctx.node.start is None or ctx.run.error is not None)


def _end(decision: Decision, instance: InstanceState) -> None:
    end = final_end([run for each in _flow_ends(decision.graph(instance)) for run in instance.runs_of(each)])
    if end is None:
        message = "No work is left, and no branch reached an END."
        abort(decision, instance, "terminated", message, "no_end_reached", "the instance ended")
    else:
        conclude(decision, instance, end.output)


@lru_cache(maxsize=1024)
def _flow_ends(graph: Graph) -> list[str]:
    """The ENDs that are in no group."""
    return [node.id for node in graph.select(graph.ends) if node.group is None]


def refresh_hold(decision: Decision, instance: InstanceState) -> None:
    instances = decision.family.instances
    inherited = None if instance.parent is None else instances[instance.parent.instance].hold
    hold: PausedReason | None = "OPERATOR" if instance.paused_by else inherited
    if hold is None and instance.critical_runs:
        hold = "HUMAN"
    if hold != instance.hold:
        decision.record(HoldChanged(instance.key, hold))
        for run in instance.live_runs():
            for key in run.children:
                if instances[key].ended_at_ms is None:
                    refresh_hold(decision, instances[key])


def _refresh_status(decision: Decision, instance: InstanceState) -> None:
    reason = _paused_reason(decision, instance)
    if reason != instance.paused_reason:
        status: Status = "running" if reason is None else "paused"
        decision.record(StatusChanged(instance.key, status, reason))
        decision.announce(instance, FlowStatus(status=status, paused_reason=reason))
        if instance.parent is not None:
            decision.agenda[instance.parent.instance] = None  # A parent's status follows its children's.


def _paused_reason(decision: Decision, instance: InstanceState) -> PausedReason | None:
    if instance.hold == "OPERATOR":
        return "OPERATOR"
    waits = instance.waits
    if instance.hold is None and (
        waits.moving
        or not all(RunContext.at(decision, instance.key, each).is_listening for each in waits.subscribed)
    ):
        return None
    if waits.escalations:
        return "HUMAN_ESCALATION"
    return "HUMAN" if waits.people or instance.hold else "OPERATOR"
