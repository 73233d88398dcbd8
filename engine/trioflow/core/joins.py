"""Whether the arrivals at a join may start it, must wait, or can never start it."""

from collections.abc import Callable, Iterator
from itertools import chain
from operator import or_
from typing import Literal, NamedTuple

from trioflow.core.case import Case
from trioflow.core.lineage import descends, lies_in, may_meet
from trioflow.core.state import Arrival, Instance, Lane, Run
from trioflow.definition.graph import Graph, Node
from trioflow.definition.reach import onward_avoiding, still_reachable_inputs


class Verdict(NamedTuple):
    outcome: Literal["start", "wait", "stuck"]
    arrivals: list[Arrival]
    problem: str = ""
    diverted: tuple[Run, ...] = ()
    work_is_coming: bool = False
    """Some run, and not just an arrival at another join, is on its way here."""


def lanes_of(arrivals: list[Arrival]) -> list[Lane]:
    """Innermost first, so that a LISTEN's match gets the main line's arrival before that starts alone."""
    return sorted(dict.fromkeys(each.lane for each in arrivals), key=len, reverse=True)


def arrivals_for(instance: Instance, node: Node, lane: Lane) -> list[Arrival]:
    """The oldest on each filled input. A LISTEN's match takes its own before the main line's."""
    first: dict[str, Arrival] = {}
    for arrival in instance.arrivals.get(node.id, ()):
        is_closer = arrival.via not in first or len(arrival.lane) > len(first[arrival.via].lane)
        if is_closer and lies_in(lane, arrival.lane):
            first[arrival.via] = arrival
    return list(first.values())


def is_marker(run: Run) -> bool:
    """A join that cannot start is parked as a run that has taken no arrivals."""
    return not run.arrivals and not run.opened_by


def parked_arrivals(instance: Instance, node: Node, marker: Run) -> list[Arrival]:
    lane = next(lane for lane in lanes_of(instance.arrivals[node.id]) if may_meet(lane, marker.lane))
    return arrivals_for(instance, node, lane)


def taken_at(instance: Instance, activity: str) -> Iterator[Arrival]:
    """The arrivals on which the activity's standing runs started, unless those were cut short."""
    return (each for run in instance.runs_of(activity) if run.status != "cancelled" for each in run.arrivals)


def absorber(instance: Instance, node: Node, arrival: Arrival) -> Run | None:
    """The run that started this join without waiting for the arrival."""
    for run in sorted(instance.runs_of(node.id), key=lambda run: len(run.lane)):
        standing = (each for each in (*run.arrivals, *run.overtaken) if each.source in instance.runs)
        had = (each.via for each in standing if each.to == node.id and len(each.lane) >= len(arrival.lane))
        if run.absorbs and lies_in(run.lane, arrival.lane) and arrival.via not in had:
            return run
    return None


def is_by_jump(instance: Instance, arrival: Arrival) -> bool:
    """It fills the input of an activity that was jumped over, which can be a parked join."""
    source = instance.runs.get(arrival.source)
    return source is not None and bool(arrival.via) and (source.activity != arrival.via or is_marker(source))


def premature(graph: Graph, instance: Instance, node: Node, arrival: Arrival) -> Run | None:
    """The run that started here when nothing could bring the arrival, before the case went back."""
    if node.is_end or node.bit & graph.repeating:
        return None
    for run in instance.runs_of(node.id):
        # A jump's arrival, or one that a match took from the main line, only stood in for the real one.
        had = [each.via for each in run.arrivals if each.lane == run.lane and not is_by_jump(instance, each)]
        if run.arrivals and arrival.via not in had and run.lane == arrival.lane and run.status != "cancelled":
            return run
    return None


def judge(case: Case, instance: Instance, node: Node, lane: Lane) -> Verdict:
    graph, join = case.graph(instance), node.definition.join
    arrivals = arrivals_for(instance, node, lane)
    if lane and any(arrival.lane != lane for arrival in arrivals):
        # A match takes the main line's arrival only for an input that it cannot fill itself.
        own = or_(*_work_ahead(case, instance, lane, lies_in))
        arrivals = [each for each in arrivals if each.lane == lane or not graph.nodes[each.via].bit & own]
    filled = 0
    for arrival in arrivals:
        filled |= graph.nodes[arrival.via].bit
    needed = join if isinstance(join, int) else node.inputs.bit_count()
    if len(arrivals) >= needed:
        return Verdict("start", arrivals[:needed])
    moving, parked = _work_ahead(case, instance, lane, may_meet)
    empty = node.inputs & ~filled
    reachable = (moving | parked) & empty
    if reachable != empty and graph.backward_edges:
        reachable = still_reachable_inputs(graph, node, moving | parked, filled)
    is_strict = join not in (None, "ARRIVING")
    if is_strict and len(arrivals) + reachable.bit_count() < needed:
        lost = _names(graph.select(empty & ~reachable))
        problem = f"{node.name!r} needs {needed} arrivals and has {len(arrivals)}. None can come from {lost}."
        return Verdict("stuck", arrivals, problem, tuple(_diverted(case, instance, node, arrivals, empty)))
    if reachable:
        return Verdict("wait", arrivals, work_is_coming=bool(moving & empty))
    if join is None and (diverted := tuple(_diverted(case, instance, node, arrivals, empty))):
        people = _names([graph.nodes[run.activity] for run in diverted])
        problem = (
            f"{node.name!r} would start without {people}, whose branch went elsewhere after a person was "
            "asked. If that is meant to happen, write `join: ARRIVING` on it."
        )
        return Verdict("stuck", arrivals, problem, diverted)
    return Verdict("start", arrivals)


def _work_ahead(
    case: Case, instance: Instance, lane: Lane, counts: Callable[[Lane, Lane], bool]
) -> tuple[int, int]:
    """What lies ahead of the work that is moving, and ahead of the work that is parked at joins."""
    nodes, subscriptions = case.graph(instance).nodes, case.family.subscriptions
    moving = parked = 0
    for run_id in instance.live:
        run = instance.runs[run_id]
        node = nodes[run.activity]
        is_listening = node.kind == "LISTEN" and run_id in subscriptions
        if not is_listening and not is_marker(run) and (run.lane == lane or counts(run.lane, lane)):
            moving |= node.onward
    for target, arrivals in instance.arrivals.items():
        if any(counts(arrival.lane, lane) for arrival in arrivals):
            parked |= nodes[target].onward
    return moving, parked


def _diverted(
    case: Case, instance: Instance, join: Node, arrivals: list[Arrival], empty: int
) -> Iterator[Run]:
    """Runs that asked a person, on a parallel branch that could have come here and did not."""
    graph, whole = case.graph(instance), case.instance(instance.key)
    sources = [instance.runs[arrival.source] for arrival in arrivals]
    lane = max((arrival.lane for arrival in arrivals), key=len)
    for node in graph.may_ask:
        if not node.onward & empty:
            continue
        for run in instance.runs_of(node.id):
            if (
                run.asked
                and run.status != "live"
                and may_meet(run.lane, lane)
                and not _was_started_again(instance, run)
                and not any(descends(later, run) for later in chain(sources, _real_runs(whole, join)))
                and onward_avoiding(node, _joins_behind(graph, instance, sources)) & empty
            ):
                yield run


def _was_started_again(instance: Instance, run: Run) -> bool:
    """It was cut short by work that has since been undone, and a later run has taken its place."""
    return run.status == "cancelled" and any(
        later.id > run.id and later.arrivals == run.arrivals for later in instance.runs_of(run.activity)
    )


def _real_runs(instance: Instance, join: Node) -> Iterator[Run]:
    """Those of other matches too, since one of them may have taken the main line's arrival."""
    yield from (run for run in instance.runs_of(join.id) if not is_marker(run))


def _joins_behind(graph: Graph, instance: Instance, sources: list[Run]) -> int:
    """The joins that the arrivals came through or jumped over, which have judged their own branches."""
    bits = 0
    for run in instance.runs.values():
        if any(descends(source, run) for source in sources):
            node = graph.nodes[run.activity]
            bits |= node.bit if node.waits else 0
            for passed in run.passed:
                bits |= graph.nodes[passed].bit
    return bits


def _names(nodes: list[Node]) -> str:
    return " and ".join(repr(node.name) for node in dict.fromkeys(nodes))
