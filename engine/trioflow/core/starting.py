"""Turning arrivals into runs."""

from trioflow.core.behaviours import attempt
from trioflow.core.case import Case
from trioflow.core.facts.runs import ArrivalsDropped, Overtook, Started, StartedEarly, Undone
from trioflow.core.going_back import rewind
from trioflow.core.guards import STEP_LIMIT, allowance, trip
from trioflow.core.joins import Verdict, absorber, arrivals_for, is_marker, judge, lanes_of, premature
from trioflow.core.jumps import overtake
from trioflow.core.lineage import lies_in, may_meet
from trioflow.core.state import Arrival, Instance, Lane, Run, Trip
from trioflow.core.step import Step
from trioflow.core.stopping import cancel_one
from trioflow.definition.graph import Node
from trioflow.definition.reach import leads_only_to


def start_next(case: Case, instance: Instance) -> bool:
    """Make one move, if the arrivals allow any. Joins come last, when all that can reach them is known."""
    nodes = case.graph(instance).nodes
    for target, waiting in instance.arrivals.items():
        if not nodes[target].waits:
            if not (instance.by_activity.get(target) and _take_back(case, instance, waiting[0])):
                begin(new_run(case, instance, [waiting[0]]))
            return True
        for first in waiting:
            if first.direct:
                together = {
                    each.via: each for each in waiting if each.direct and may_meet(each.lane, first.lane)
                }
                begin(_restart_join(case, instance, nodes[target], list(together.values())))
                return True
    return any(_check_join(case, instance, nodes[target]) for target in list(instance.arrivals))


def new_run(case: Case, instance: Instance, arrivals: list[Arrival]) -> Step:
    run_id, first = case.next_id(), arrivals[0]
    lane = first.lane if len(arrivals) == 1 else max((arrival.lane for arrival in arrivals), key=len)
    case.record(Started(instance.key, run_id, first.to, lane, arrivals, case.now_ms))
    return Step(case, instance, instance.runs[run_id])


def begin(step: Step) -> None:
    size = step.graph.guards.max_steps
    if step.instance.steps > size and step.instance.steps > (allowed := allowance(step, STEP_LIMIT, size)):
        message = f"{step.node.name!r} cannot start: the instance has used its maxSteps of {allowed:,}."
        trip(step, Trip("step_limit_exceeded", message, STEP_LIMIT, size))
    else:
        attempt(step)


def _restart_join(case: Case, instance: Instance, node: Node, arrivals: list[Arrival]) -> Step:
    step = new_run(case, instance, arrivals)
    if node.definition.join not in (None, "ARRIVING") and len(arrivals) < node.inputs.bit_count():
        case.record(StartedEarly(*step.ids))
    return step


def _check_join(case: Case, instance: Instance, node: Node) -> bool:
    matches = case.matches(instance) if case.graph(instance).has_listeners else None
    arrivals = instance.arrivals[node.id] if matches is None else matches.unjudged(node.id)
    if instance.by_activity.get(node.id):
        for arrival in arrivals:
            if run := absorber(_around(case, instance, arrival.lane), node, arrival):
                case.record(ArrivalsDropped(instance.key, [arrival]))
                case.record(Overtook(instance.key, run.id, [arrival], []))
                return True
            if _take_back(case, instance, arrival):
                return True
    if any(_check_lane(case, instance, node, lane) for lane in lanes_of(arrivals)):
        return True
    if matches is not None:
        matches.note_judged(node.id, arrivals)
    return False


def _around(case: Case, instance: Instance, lane: Lane) -> Instance:
    return case.matches(instance).around(lane) if lane and case.graph(instance).has_listeners else instance


def _check_lane(case: Case, instance: Instance, node: Node, lane: Lane) -> bool:
    near = _around(case, instance, lane)
    if any(each.lane != lane and lies_in(each.lane, lane) for each in near.arrivals[node.id]):
        return False  # Its arrivals have been judged with a match's, and wait with those.
    verdict, marker = judge(case, near, node, lane), _marker(near, node, lane)
    if marker is not None and (verdict.outcome == "start" or verdict.work_is_coming):
        drop_marker(Step(case, instance, marker), "the join is no longer stuck")
    elif verdict.outcome == "start":
        fire(case, instance, node, verdict.arrivals, early=isinstance(node.definition.join, int))
    elif verdict.outcome == "stuck" and marker is None:
        _park(case, instance, node, lane, verdict)
    else:
        return False
    return True


def _take_back(case: Case, instance: Instance, late: Arrival) -> bool:
    """Undo a run that started without this arrival. It then starts once more, with the same keys."""
    graph = case.graph(instance)
    node = graph.nodes[late.to]
    if late.direct or (run := premature(graph, _around(case, instance, late.lane), node, late)) is None:
        return False
    why = f"{node.name!r} starts again, with an input that it lacked"
    rewind(Step(case, instance, run), [run], [], None, why, rework=True)
    others = {each.id for each in graph.select(node.inputs)} - {late.via}
    waiting = instance.arrivals[node.id]
    own = [each for each in run.arrivals if each.lane == run.lane]
    if stand_ins := [each for each in own if each.via not in others and each in waiting]:
        case.record(ArrivalsDropped(instance.key, stand_ins))
    return True


def fire(case: Case, instance: Instance, node: Node, arrivals: list[Arrival], *, early: bool) -> None:
    """A join that starts `early` cancels the work that could only have led to it."""
    step = new_run(case, instance, arrivals)
    if early and sum(each.lane == step.run.lane for each in arrivals) < node.inputs.bit_count():
        graph = case.graph(instance)
        case.record(StartedEarly(*step.ids))
        busy = dict.fromkeys([*(run.activity for run in instance.live_runs()), *instance.arrivals])
        losers = [graph.nodes[each] for each in busy if leads_only_to(graph, graph.nodes[each], node)]
        overtake(step, losers, f"{node.name!r} went on without it", [])
    begin(step)


def _marker(instance: Instance, node: Node, lane: Lane) -> Run | None:
    for run in instance.runs_of(node.id):
        if run.status == "live" and is_marker(run) and may_meet(run.lane, lane):
            return run
    return None


def _park(case: Case, instance: Instance, node: Node, lane: Lane, verdict: Verdict) -> None:
    # It descends from the runs that went elsewhere too, so a person can send the case back to them.
    after = [arrival.source for arrival in verdict.arrivals] + [run.id for run in verdict.diverted]
    run_id = case.next_id()
    case.record(Started(instance.key, run_id, node.id, lane, [], case.now_ms, after))
    trip(Step(case, instance, instance.runs[run_id]), Trip("join_unreachable", verdict.problem))


def drop_marker(marker: Step, why: str) -> None:
    cancel_one(marker, why)
    marker.case.record(Undone(marker.instance.key, [marker.run.id]))


def unpark_deserted(case: Case, instance: Instance) -> bool:
    """Close the escalation of a join whose arrivals have all been taken by other work."""
    for run_id in instance.live:
        if is_marker(run := instance.runs[run_id]):
            waiting = instance.arrivals.get(run.activity, ())
            if not any(may_meet(each.lane, run.lane) for each in waiting):
                drop_marker(Step(case, instance, run), "nothing waits at the join any more")
                return True
    return False


def park_deadlock(case: Case, instance: Instance) -> None:
    """Only arrivals are left, each waiting for another. The earliest join is escalated.

    It is one of the innermost group, since a join outside rightly waits for that group to end.
    """
    joins = map(case.graph(instance).nodes.__getitem__, instance.arrivals)
    node = max(joins, key=lambda each: (each.depth, each.onward.bit_count()))
    lane = lanes_of(instance.arrivals[node.id])[0]
    problem = f"{node.name!r} waits for work that is itself waiting at a join, so neither can start."
    _park(case, instance, node, lane, Verdict("stuck", arrivals_for(instance, node, lane), problem))
