"""The two rules that settling repeats: undo a run that a new route has reached, and start what is ready."""

from trioflow.core.decision import Decision
from trioflow.core.flow.joins import (
    Verdict,
    arrived_and_missing,
    basis_of,
    concerned_runs,
    deadlock_problem,
    deadlocked_join,
    inputs_of,
    judge,
)
from trioflow.core.flow.jumps import cut_short
from trioflow.core.flow.matches import fold_match
from trioflow.core.flow.slots import (
    has_new_input,
    has_run_out,
    is_waiting,
    occupant,
    outer_scopes,
    surplus_jump,
)
from trioflow.core.flow.start import defer, lacks_inputs, scope_for_arrival, start, stop_accepting
from trioflow.core.flow.undo import undo
from trioflow.core.indexes.worklist import Stage, flow_order
from trioflow.core.kinds import attempt
from trioflow.core.kinds.groups import leave
from trioflow.core.people.guards import spent_steps, trip
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import Begun, LosersKept, Parked, Rerouted
from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Scope
from trioflow.core.state.tasks import Trip
from trioflow.definition.graph import Node
from trioflow.definition.reach import leads_only_to


def advance(decision: Decision, instance: InstanceState) -> bool:
    """Make one move, if there is any."""
    if instance.deferred and not instance.waits.at_step_limit:
        run_id = next(iter(instance.deferred))
        decision.record(Begun(instance.key, run_id))
        _begin(RunContext(decision, instance, instance.runs[run_id]))
        return True
    if len(instance.scopes) > 1:
        return _advance_scopes(decision, instance)
    main = instance.scopes[0]
    if not main.unread and not main.parked:
        return False
    if _follow_route(decision, instance, main):
        return True
    outdated = None
    for node in sorted(_waiting_joins(decision, instance, main), key=flow_order):
        verdict = judge(decision, instance, main, node)
        if verdict.outcome == "start":
            _start_join(decision, instance, main, node, verdict)
            return True
        if outdated is None and _is_escalation_outdated(decision, instance, main, node, verdict):
            outdated = node, verdict
    if outdated is not None:
        _open_or_close_escalation(decision, instance, main, *outdated)
    return outdated is not None


def _advance_scopes(decision: Decision, instance: InstanceState) -> bool:
    """Joins come last and in the flow's order, so that what a race cancels depends on no earlier move."""
    worklist = decision.worklist(instance)
    while (first := worklist.first()) is not None:
        stage, scope, join = first
        if stage is Stage.ROUTES:
            if _follow_route(decision, instance, scope):
                return True
            worklist.pass_on(scope, _waiting_joins(decision, instance, scope))
            if _close_scope(decision, instance, scope):
                return True
        elif stage is Stage.DEADLOCKS:
            worklist.pop()
            if park_deadlock(decision, instance, scope):
                return True
        elif join in scope.unread and is_waiting(scope, node := decision.graph(instance).nodes[join]):
            verdict = judge(decision, instance, scope, node)
            if verdict.outcome == "start":
                _start_join(decision, instance, scope, node, verdict)
                return True
            if not _is_escalation_outdated(decision, instance, scope, node, verdict):
                worklist.pop()
            elif stage is Stage.JOINS:
                worklist.put_off()
            else:
                _open_or_close_escalation(decision, instance, scope, node, verdict)
                return True
        else:
            worklist.pop()
    return False


def _waiting_joins(decision: Decision, instance: InstanceState, scope: Scope) -> list[Node]:
    nodes = decision.graph(instance).nodes
    return [nodes[target] for target in scope.unread if is_waiting(scope, nodes[target])]


def _follow_route(decision: Decision, instance: InstanceState, scope: Scope) -> bool:
    """Make one move in the scope that needs no join to be judged, if there is any."""
    graph = decision.program.graphs[instance.flow_id]
    for target, sources in scope.unread.items():
        node = graph.nodes[target]
        if node.per_arrival:
            _take_arrival(decision, instance, scope, node)
            return True
        if target in scope.slots:
            run = occupant(instance, scope, target)
            if run is not None and not run.early and has_new_input(graph, instance, node, run):
                undo(decision, instance, [run], f"{node.name!r} starts again, with an input that it lacked")
                return True
        elif not node.waits and is_waiting(scope, node):
            basis = (sources[0],) if len(sources) == 1 else _basis(decision, instance, scope, node)
            _begin(start(decision, instance, scope, node, basis))
            return True
    return bool(scope.parked) and close_deserted(decision, instance, scope)


def _take_arrival(decision: Decision, instance: InstanceState, scope: Scope, node: Node) -> None:
    """An END or a `join: EACH` starts for the oldest arrival, once no jump there is left without an input."""
    if scope.jumps and (jumper := surplus_jump(decision.graph(instance), instance, scope, node)):
        started = [run for run in map(instance.runs.__getitem__, jumper.followers) if run.activity == node.id]
        why = f"{node.name!r} starts again, on the route that a jump stood in for"
        undo(decision, instance, started, why)
        decision.record(Rerouted(instance.key, jumper.id, [], (node.id,)))
    else:
        basis = (scope.unread[node.id][0],)
        _begin(start(decision, instance, scope_for_arrival(decision, instance, scope, node), node, basis))


def close_deserted(decision: Decision, instance: InstanceState, scope: Scope) -> bool:
    """Close the escalation of a join whose routes other work has taken. A pause does not put this off."""
    for target, run_id in scope.parked.items():
        if not is_waiting(scope, decision.graph(instance).nodes[target]):
            undo(decision, instance, [instance.runs[run_id]], "nothing waits at the join any more")
            return True
    return False


def _basis(decision: Decision, instance: InstanceState, scope: Scope, node: Node) -> tuple[int, ...]:
    return basis_of(inputs_of(decision, instance, scope, node).values())


def _start_join(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node, verdict: Verdict
) -> None:
    if node.id in scope.parked:
        _open_or_close_escalation(decision, instance, scope, node, verdict)
    started = start(decision, instance, scope, node, verdict.basis)
    _begin(_go_on_early(started, forced=False) if node.quorum else started)


def _is_escalation_outdated(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node, verdict: Verdict
) -> bool:
    """Whether a join that does not start lacks its escalation, or no longer needs it."""
    if verdict.outcome == "stuck":
        return node.id not in scope.parked
    if node.id not in scope.parked:
        return False
    *_, level = scope, *outer_scopes(instance, scope)
    deadlocked = deadlocked_join(decision, instance, level)
    return deadlocked is None or deadlocked[0] is not scope or deadlocked[1] is not node


def _open_or_close_escalation(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node, verdict: Verdict
) -> None:
    """This comes last, since another join that starts can take this one's arrivals or cancel it."""
    if (parked := scope.parked.get(node.id)) is None:
        _park(decision, instance, scope, node, verdict.problem)
    else:
        undo(decision, instance, [instance.runs[parked]], "the join is no longer stuck")


def _close_scope(decision: Decision, instance: InstanceState, scope: Scope) -> bool:
    """A group that has run out is left, and a match that has is folded away."""
    if scope.kind in ("group", "match") and has_run_out(
        decision.family, decision.graph(instance), instance, scope
    ):
        if scope.kind == "match":
            fold_match(decision, instance, scope)
        elif (entry := instance.runs[instance.runs[scope.id].basis[0]]).status == "live":
            leave(RunContext(decision, instance, entry))
            return True
    return False


def _begin(ctx: RunContext) -> None:
    size = ctx.graph.guards.max_steps
    if ctx.instance.steps > size and (cause := spent_steps(ctx)):
        if ctx.instance.waits.at_step_limit:
            defer(ctx)
        else:
            trip(ctx, cause)
    else:
        attempt(ctx)


def _go_on_early(ctx: RunContext, *, forced: bool) -> RunContext:
    """The join does not wait for its other inputs, and cancels the work that could only have led to it."""
    decision, node = ctx.decision, ctx.node
    stop_accepting(ctx, forced=forced)
    if lacks_inputs(ctx):
        why = f"{node.name!r} went on without it"
        if losers := cut_short(ctx, lambda other: leads_only_to(ctx.graph, other, node), why):
            decision.record(LosersKept(*ctx.ids, losers))
    return ctx


def force_join(parked: RunContext) -> None:
    """A person starts a parked join with what has come."""
    decision, instance, scope, node = parked.decision, parked.instance, parked.scope, parked.node
    undo(decision, instance, [parked.run], "the join was started")
    started = start(decision, instance, scope, node, _basis(decision, instance, scope, node))
    defer(_go_on_early(started, forced=True))


def with_later_arrivals(parked: RunContext) -> RunContext:
    """The run from which a person moves on. It must descend from what has come since the join was parked."""
    decision, instance, scope, node = parked.decision, parked.instance, parked.scope, parked.node
    after = concerned_runs(decision, instance, parked.run)
    if after == parked.run.parents:
        return parked
    undo(decision, instance, [parked.run], "the case went on from the join")
    return _add_parked(decision, instance, scope, node, after)


def _park(decision: Decision, instance: InstanceState, scope: Scope, node: Node, problem: str) -> None:
    after = arrived_and_missing(decision, instance, scope, node)
    trip(_add_parked(decision, instance, scope, node, after), Trip("join_unreachable", problem))


def _add_parked(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node, after: tuple[int, ...]
) -> RunContext:
    run_id = decision.next_id()
    decision.record(Parked(instance.key, run_id, node.id, scope.id, after, decision.now_ms))
    return RunContext(decision, instance, instance.runs[run_id])


def park_deadlock(decision: Decision, instance: InstanceState, level: Scope) -> bool:
    """If only routes are left in a flow or a group, each waiting for another, escalate the earliest join."""
    if (deadlocked := deadlocked_join(decision, instance, level)) is None:
        return False
    scope, node = deadlocked
    if node.id in scope.parked:
        return False
    _park(decision, instance, scope, node, deadlock_problem(node))
    return True
