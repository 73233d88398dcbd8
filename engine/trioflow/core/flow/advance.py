"""The two rules that settling repeats: undo a run that a new route has reached, and start what is ready."""

from trioflow.core.behaviours import attempt
from trioflow.core.behaviours.groups import leave
from trioflow.core.case import Case
from trioflow.core.facts.routing import Begun, LosersKept, Parked, Rerouted
from trioflow.core.flow.joins import Verdict, basis_of, inputs_of, judge
from trioflow.core.flow.jumps import cut_short
from trioflow.core.flow.matches import fold_match
from trioflow.core.flow.slots import has_new_input, has_run_out, is_waiting, occupant, surplus_jump
from trioflow.core.flow.start import defer, lacks_inputs, scope_for_arrival, start, stop_accepting
from trioflow.core.flow.undo import undo
from trioflow.core.guards import STEP_LIMIT, allowance, trip
from trioflow.core.state import Instance, Scope, Trip
from trioflow.core.step import Step
from trioflow.definition.graph import Node
from trioflow.definition.reach import leads_only_to


def advance(case: Case, instance: Instance) -> bool:
    """Make one move, if there is any."""
    if instance.deferred:
        run_id = next(iter(instance.deferred))
        case.record(Begun(instance.key, run_id))
        _begin(Step(case, instance, instance.runs[run_id]))
        return True
    if len(instance.scopes) == 1:
        return _advance_scope(case, instance, instance.scopes[0])
    worklist = case.worklist(instance)
    while (scope := worklist.first()) is not None:
        if _advance_scope(case, instance, scope):
            return True
        worklist.pop()
        if _close_scope(case, instance, scope):
            return True
    return False


def _advance_scope(case: Case, instance: Instance, scope: Scope) -> bool:
    """Joins come last, when all that can reach them is known."""
    graph = case.program.graphs[instance.flow_id]
    for target, sources in scope.unread.items():
        node = graph.nodes[target]
        if node.per_arrival and scope.jumps and (jumper := surplus_jump(graph, instance, scope, node)):
            started = [
                instance.runs[each] for each in jumper.followers if instance.runs[each].activity == target
            ]
            undo(
                case, instance, started, f"{node.name!r} starts again, on the route that a jump stood in for"
            )
            case.record(Rerouted(instance.key, jumper.id, []))
            return True
        if node.per_arrival:
            _begin(start(case, instance, scope_for_arrival(case, instance, scope, node), node, (sources[0],)))
            return True
        if target in scope.slots:
            run = occupant(instance, scope, target)
            if run is not None and not run.early and has_new_input(graph, instance, node, run):
                undo(case, instance, [run], f"{node.name!r} starts again, with an input that it lacked")
                return True
        elif not node.waits:
            basis = (sources[0],) if len(sources) == 1 else _basis(case, instance, scope, node)
            _begin(start(case, instance, scope, node, basis))
            return True
    if scope.parked and close_deserted(case, instance, scope):
        return True
    for target in scope.unread:
        if target not in scope.slots and _advance_join(case, instance, scope, graph.nodes[target]):
            return True
    return False


def close_deserted(case: Case, instance: Instance, scope: Scope) -> bool:
    """Close the escalation of a join whose routes other work has taken. A pause does not put this off."""
    for target, run_id in scope.parked.items():
        if not is_waiting(scope, case.graph(instance).nodes[target]):
            undo(case, instance, [instance.runs[run_id]], "nothing waits at the join any more")
            return True
    return False


def _basis(case: Case, instance: Instance, scope: Scope, node: Node) -> tuple[int, ...]:
    return basis_of(inputs_of(case, instance, scope, node).values())


def _advance_join(case: Case, instance: Instance, scope: Scope, node: Node) -> bool:
    verdict, parked = judge(case, instance, scope, node), scope.parked.get(node.id)
    if parked is not None and (verdict.outcome == "start" or verdict.work_is_coming):
        undo(case, instance, [instance.runs[parked]], "the join is no longer stuck")
    elif verdict.outcome == "start" and node.quorum:
        _begin(_start_early(case, instance, scope, node, verdict.basis))
    elif verdict.outcome == "start":
        _begin(start(case, instance, scope, node, verdict.basis))
    elif verdict.outcome == "stuck" and parked is None:
        _park(case, instance, scope, node, verdict)
    else:
        return False
    return True


def _close_scope(case: Case, instance: Instance, scope: Scope) -> bool:
    """A group that has run out is left, and a match that has is folded away."""
    if scope.kind in ("group", "match") and has_run_out(case.family, case.graph(instance), instance, scope):
        if scope.kind == "match":
            fold_match(case, instance, scope)
        elif (entry := instance.runs[instance.runs[scope.id].basis[0]]).status == "live":
            leave(Step(case, instance, entry))
            return True
    return False


def _begin(step: Step) -> None:
    size = step.graph.guards.max_steps
    if step.instance.steps > size and step.instance.steps > (allowed := allowance(step, STEP_LIMIT, size)):
        message = f"{step.node.name!r} cannot start: the instance has used its maxSteps of {allowed:,}."
        trip(step, Trip("step_limit_exceeded", message, STEP_LIMIT, size))
    else:
        attempt(step)


def _start_early(case: Case, instance: Instance, scope: Scope, node: Node, basis: tuple[int, ...]) -> Step:
    """The join does not wait for its other inputs, and cancels the work that could only have led to it."""
    step = start(case, instance, scope, node, basis)
    stop_accepting(step)
    if lacks_inputs(step):
        why = f"{node.name!r} went on without it"
        if losers := cut_short(step, lambda other: leads_only_to(step.graph, other, node), why):
            case.record(LosersKept(*step.ids, losers))
    return step


def force_join(parked: Step) -> None:
    """A person starts a parked join with what has come."""
    case, instance, scope, node = parked.case, parked.instance, parked.scope, parked.node
    undo(case, instance, [parked.run], "the join was started")
    defer(_start_early(case, instance, scope, node, _basis(case, instance, scope, node)))


def with_later_arrivals(parked: Step) -> Step:
    """The run from which a person jumps on. It must descend from what has come since the join was parked."""
    case, instance, scope, node = parked.case, parked.instance, parked.scope, parked.node
    after = tuple(dict.fromkeys((*parked.run.parents, *_basis(case, instance, scope, node))))
    if after == parked.run.parents:
        return parked
    undo(case, instance, [parked.run], "the case went on past the join")
    return _add_parked(case, instance, scope, node, after)


def _park(case: Case, instance: Instance, scope: Scope, node: Node, verdict: Verdict) -> None:
    # It descends from the runs that went elsewhere too, so a person can send the case back to them.
    after = (*verdict.basis, *(run.id for run in verdict.diverted))
    trip(_add_parked(case, instance, scope, node, after), Trip("join_unreachable", verdict.problem))


def _add_parked(case: Case, instance: Instance, scope: Scope, node: Node, after: tuple[int, ...]) -> Step:
    run_id = case.next_id()
    case.record(Parked(instance.key, run_id, node.id, scope.id, after, case.now_ms))
    return Step(case, instance, instance.runs[run_id])


def park_deadlock(case: Case, instance: Instance) -> bool:
    """No work is live. If routes still wait, each for another, the earliest join is escalated.

    It is one of the innermost group, since a join outside rightly waits for that group to end.
    """
    nodes = case.graph(instance).nodes
    waiting = [
        (scope, nodes[target])
        for scope in instance.scopes.values()
        for target in scope.unread
        if is_waiting(scope, nodes[target])
    ]
    if not waiting:
        return False
    scope, node = max(waiting, key=lambda each: (each[1].depth, each[1].onward.bit_count(), each[0].id))
    problem = f"{node.name!r} waits for work that is itself waiting at a join, so neither can start."
    _park(case, instance, scope, node, Verdict("stuck", _basis(case, instance, scope, node), problem))
    return True
