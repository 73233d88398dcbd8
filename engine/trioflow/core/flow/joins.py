"""Whether the routes that have come to a join start it, must wait, or can never start it.

This only judges. `advance` acts on the verdict, and has `jumps` cancel the losers of a race.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import or_
from typing import Literal, NamedTuple

from trioflow.core.decision import Decision
from trioflow.core.flow.slots import (
    filled,
    is_waiting,
    meeting_scopes,
    outer_scopes,
    passed_joins,
    work_ahead,
)
from trioflow.core.state.family import InstanceState
from trioflow.core.state.lineage import ancestors, descends
from trioflow.core.state.runs import Run, Scope
from trioflow.definition.graph import Graph, Node
from trioflow.definition.reach import onward_avoiding, still_reachable_inputs


class Verdict(NamedTuple):
    outcome: Literal["start", "wait", "stuck"]
    basis: tuple[int, ...]
    problem: str = ""


def inputs_of(decision: Decision, instance: InstanceState, scope: Scope, node: Node) -> dict[int, Run]:
    """The source on each filled input, by the input's bit.

    start > listen, a;  listen, a > join     A match cannot reach `a`, and takes the route that waits outside.
    """
    graph, runs = decision.graph(instance), instance.runs
    inputs = filled(graph, node, map(runs.__getitem__, scope.unread[node.id]))
    if node.quorum and scope.jumps:
        # A race goes by the order of arrival, and `filled` puts jumps last.
        inputs = dict(sorted(inputs.items(), key=lambda each: scope.unread[node.id].index(each[1].id)))
    for outer in outer_scopes(instance, scope):
        if is_waiting(outer, node):
            within = chain([scope], instance.inner_scopes(scope))
            own = sum(inputs) | or_(*work_ahead(decision.family, graph, instance, within))
            inputs |= filled(graph, node, map(runs.__getitem__, outer.unread[node.id]), own)
    return inputs


def basis_of(inputs: Iterable[Run]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(source.id for source in inputs))


def arrived_and_missing(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node
) -> tuple[int, ...]:
    """What a join's escalation follows, whyever it is stuck. A person can send the instance back to these."""
    inputs = inputs_of(decision, instance, scope, node)
    basis, empty = basis_of(inputs.values()), node.inputs & ~sum(inputs)
    missing = _diverted(decision.graph(instance), instance, scope, node, basis, empty)
    return (*basis, *(run.id for run in missing))


def concerned_runs(decision: Decision, instance: InstanceState, parked: Run) -> tuple[int, ...]:
    """What a join's escalation is about by now: its parents, and what has come or gone elsewhere since."""
    scope, node = instance.scopes[parked.scope], decision.graph(instance).nodes[parked.activity]
    since = arrived_and_missing(decision, instance, scope, node) if is_waiting(scope, node) else ()
    return tuple(dict.fromkeys((*parked.parents, *since)))


def present_problem(decision: Decision, instance: InstanceState, parked: Run) -> str | None:
    """Why an escalated join is stuck by now. None if it no longer is, which only a pause lets anyone see."""
    scope, node = instance.scopes[parked.scope], decision.graph(instance).nodes[parked.activity]
    if not is_waiting(scope, node):
        return None
    return judge(decision, instance, scope, node).problem or (
        None if instance.hold else deadlock_problem(node)
    )


def deadlock_problem(join: Node) -> str:
    return f"{join.name!r} waits for work that is itself waiting at a join, so neither can start."


def deadlocked_join(decision: Decision, instance: InstanceState, level: Scope) -> tuple[Scope, Node] | None:
    """The earliest join at which routes wait, if nothing but its escalation is live in a flow or a group."""
    if not level.unread and not level.inner:
        return None
    nodes = decision.graph(instance).nodes
    waiting: list[tuple[Scope, Node]] = []
    parked: list[Run] = []
    for scope in meeting_scopes(instance, level):
        for run in map(instance.runs.__getitem__, scope.live):
            if run.role == "parked" and not parked:
                parked.append(run)
            elif not decision.family.is_listening(nodes[run.activity], run):
                return None
        waiting += ((scope, nodes[target]) for target in scope.unread if is_waiting(scope, nodes[target]))
    if not waiting:
        return None
    scope, node = max(waiting, key=lambda each: (each[1].onward.bit_count(), each[0].id))
    return (scope, node) if all(scope.parked.get(node.id) == run.id for run in parked) else None


def judge(decision: Decision, instance: InstanceState, scope: Scope, node: Node) -> Verdict:
    """Whether the join starts. Its slot is empty, and at least one route of its own scope has come."""
    graph = decision.graph(instance)
    inputs = inputs_of(decision, instance, scope, node)
    if len(inputs) >= (node.quorum or node.inputs.bit_count()):
        verdict = Verdict("start", basis_of(list(inputs.values())[: node.quorum or None]))
    else:
        verdict = _judge_incomplete(decision, instance, scope, node, inputs)
        if verdict.outcome != "wait" and any(is_waiting(each, node) for each in instance.inner_scopes(scope)):
            # That match may yet take these routes.
            return Verdict("wait", verdict.basis)
    if verdict.outcome == "start" and (jumper := _jumped_over(graph, instance, scope, node)):
        problem = (
            f"{graph.nodes[jumper.activity].name!r} jumped past {node.name!r}, and work has come to it "
            "since. If it starts, what follows it runs again."
        )
        return Verdict("stuck", verdict.basis, problem)
    return verdict


def _judge_incomplete(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node, inputs: dict[int, Run]
) -> Verdict:
    graph, join, basis = decision.graph(instance), node.definition.join, basis_of(inputs.values())
    empty = node.inputs & ~sum(inputs)
    moving, waiting = work_ahead(decision.family, graph, instance, meeting_scopes(instance, scope), empty)
    reachable = (moving | waiting) & empty
    if reachable != empty and graph.backward_edges:
        # A jump falls with its jumper, and not with the inputs that it stands in for.
        sources = sum({graph.nodes[source.activity].bit for source in inputs.values()})
        reachable = still_reachable_inputs(graph, node, moving | waiting, sources) & empty
    needed = node.quorum or node.inputs.bit_count()
    if node.is_strict and len(inputs) + reachable.bit_count() < needed:
        why = _why_lost(instance, scope, node, graph.select(empty & ~reachable))
        problem = f"{node.name!r} needs {needed} arrivals and has {len(inputs)}. {why}"
        return Verdict("stuck", basis, problem)
    if reachable:
        return Verdict("wait", basis)
    if join is None and (diverted := tuple(_diverted(graph, instance, scope, node, basis, empty))):
        what = (
            "whose task was cancelled by a jump or a race"
            if all(run.status == "cancelled" for run in diverted)
            else "whose branch went elsewhere after a person was asked"
        )
        problem = (
            f"{node.name!r} would start without {_names([graph.nodes[run.activity] for run in diverted])}, "
            f"{what}. If that is meant to happen, write `join: ARRIVING` on it."
        )
        return Verdict("stuck", basis, problem)
    return Verdict("start", basis)


def _why_lost(instance: InstanceState, scope: Scope, join: Node, inputs: list[Node]) -> str:
    scopes = [scope, *outer_scopes(instance, scope)]
    sentences: dict[str, list[Node]] = {}
    for node in inputs:
        runs = [instance.runs[each.slots[node.id]] for each in scopes if node.id in each.slots]
        if any(join.id in run.late_for for run in runs):
            sentence = "What came from {} was too late for an earlier race, and does not count."
        elif any(join.id in run.took for run in runs):
            sentence = "What came from {} belongs to another pass."
        else:
            sentence = "None can come from {}."
        sentences.setdefault(sentence, []).append(node)
    return " ".join(sentence.format(_names(nodes)) for sentence, nodes in sentences.items())


def _jumped_over(graph: Graph, instance: InstanceState, scope: Scope, node: Node) -> Run | None:
    for jumper in map(instance.runs.__getitem__, scope.jumps):
        if any(node in passed_joins(graph, jumper, graph.nodes[target]) for target in jumper.jump_target):
            return jumper
    return None


def _diverted(
    graph: Graph, instance: InstanceState, scope: Scope, join: Node, basis: tuple[int, ...], empty: int
) -> Iterator[Run]:
    """Runs that asked a person, on a parallel branch that could have come here and did not."""
    runs, scopes = instance.runs, list(meeting_scopes(instance, scope))
    sources = [runs[source] for source in basis]
    for node in graph.may_ask:
        if node.onward & empty:
            for run in (runs[each.slots[node.id]] for each in scopes if node.id in each.slots):
                if (
                    run.asked
                    and run.status != "live"
                    and not any(descends(each, run) for each in chain(sources, _arrived(instance, join)))
                    and onward_avoiding(node, _joins_behind(graph, instance, join)) & empty
                ):
                    yield run


def _arrived(instance: InstanceState, join: Node) -> Iterator[Run]:
    """The join's runs, and the sources that wait at it, in every pass."""
    yield from (run for run in instance.runs_of(join.id) if run.role != "parked")
    for scope in instance.scopes.values():
        yield from map(instance.runs.__getitem__, scope.unread.get(join.id, ()))


def _joins_behind(graph: Graph, instance: InstanceState, join: Node) -> int:
    """The joins that its arrivals came through or jumped over, which have judged their own branches."""
    bits = 0
    for run in ancestors(instance, _arrived(instance, join)):
        node = graph.nodes[run.activity]
        bits |= node.bit if node.waits else 0
        for target in run.jump_target:
            bits |= sum(each.bit for each in passed_joins(graph, run, graph.nodes[target]))
    return bits


def _names(nodes: list[Node]) -> str:
    return " and ".join(repr(node.name) for node in dict.fromkeys(nodes))
