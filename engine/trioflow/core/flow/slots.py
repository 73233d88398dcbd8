"""Reading slots: which scopes meet, which routes fill an activity's inputs, and what work lies ahead."""

from collections.abc import Iterable, Iterator

from trioflow.core.indexes.worklist import flow_order
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.runs import Run, Scope
from trioflow.definition.graph import Graph, Node


def outer_scopes(instance: InstanceState, scope: Scope) -> Iterator[Scope]:
    """The scopes around this one that have the same activities, nearest first. A group's edge ends them."""
    while scope.kind in ("match", "arrival"):
        scope = instance.scopes[scope.parent]
        yield scope


def meeting_scopes(instance: InstanceState, scope: Scope) -> Iterator[Scope]:
    """The scopes whose work can meet this one's at a join, itself first. Two matches never meet."""
    yield scope
    yield from outer_scopes(instance, scope)
    yield from instance.inner_scopes(scope)


def occupant(instance: InstanceState, scope: Scope, activity: str) -> Run | None:
    """The run that filled the slot. For a group that has been left, that is its entry."""
    if (run_id := scope.slots.get(activity)) is None:
        return None
    run = instance.runs[run_id]
    return instance.runs[run.entry] if run.entry else run


def is_match(instance: InstanceState, run: Run) -> bool:
    """Whether it is the first run of a LISTEN's match, whose output is the signal's payload."""
    return run.id == run.scope and instance.scopes[run.id].kind == "match"


def is_waiting(scope: Scope, node: Node) -> bool:
    """Whether routes wait to start the activity. Late ones start nothing, nor do cancelled ones alone."""
    if node.id not in scope.unread or (node.id in scope.slots and not node.per_arrival):
        return False
    cancelled = scope.cancelled.get(node.id)
    return cancelled is None or not set(cancelled.values()).issuperset(scope.unread[node.id])


def filled(graph: Graph, node: Node, sources: Iterable[Run], taken: int = 0) -> dict[int, Run]:
    """The source that fills each input that is not `taken`, by the input's bit.

    A jump stands in for the inputs that its own branch would have come by, unless a real route fills them.
    """
    inputs: dict[int, Run] = {}
    jumps = []
    for source in sources:
        if source.jumped:
            jumps.append(source)
        elif not (bit := graph.nodes[source.activity].bit) & taken:
            inputs[bit] = source
    for source in jumps:
        ways = graph.select(node.inputs & graph.nodes[source.activity].onward & ~(sum(inputs) | taken))
        if node.quorum or node.per_arrival:
            ways = sorted(ways, key=flow_order)[:1]  # One branch is one arrival.
        inputs |= {via.bit: source for via in ways}
    return inputs


def surplus_jump(graph: Graph, instance: InstanceState, scope: Scope, node: Node) -> Run | None:
    """A jump to an END or a `join: EACH` that stands in for no input, since others have filled them all."""
    jumps = [run for run in map(instance.runs.__getitem__, scope.jumps) if node.id in run.took]
    before = (
        instance.runs[scope.slots[each.id]] for each in graph.select(node.inputs) if each.id in scope.slots
    )
    routes = [run for run in before if node.id in run.took and not run.jumped] if jumps else []
    arrivals = {run.id for run in filled(graph, node, routes + jumps).values()}
    return next((run for run in jumps if run.id not in arrivals), None)


def has_new_input(graph: Graph, instance: InstanceState, node: Node, run: Run) -> bool:
    """Whether a route has come that the run would have started on. Its own scope's beat an outer one's."""
    unread = instance.scopes[run.scope].unread[node.id]
    had = (instance.runs[source] for source in run.basis)
    own = [source for source in had if source.scope == run.scope and node.id in source.took]
    inputs = filled(graph, node, [*own, *map(instance.runs.__getitem__, unread)])
    return any(source.id not in run.basis for source in inputs.values())


def work_ahead(
    family: Family, graph: Graph, instance: InstanceState, scopes: Iterable[Scope], enough: int = 0
) -> tuple[int, int]:
    """As bits, what lies ahead of the live work in these scopes, and ahead of the routes that wait in them.

    There can be thousands of scopes, so the search ends once live work has all of `enough` ahead of it.
    """
    nodes, runs = graph.nodes, instance.runs
    moving = waiting = 0
    for scope in scopes:
        for run_id in scope.live:
            run = runs[run_id]
            node = nodes[run.activity]
            if run.role != "parked" and not family.is_listening(node, run):
                moving |= node.onward
        if enough and not enough & ~moving:
            break
        for target in scope.unread:
            if is_waiting(scope, nodes[target]):
                waiting |= nodes[target].onward
    return moving, waiting


def has_run_out(family: Family, graph: Graph, instance: InstanceState, scope: Scope) -> bool:
    """Whether no work is left in the scope or within it, and no route waits there."""
    nodes, runs = graph.nodes, instance.runs
    return (
        all(family.is_listening(nodes[runs[each].activity], runs[each]) for each in scope.live)
        and not any(is_waiting(scope, nodes[target]) for target in scope.unread)
        and all(has_run_out(family, graph, instance, instance.scopes[each]) for each in reversed(scope.inner))
    )


def jumped_over(graph: Graph, jumper: Run, target: Node) -> list[Node]:
    """The activities that a jump leaves out. One from a join that could not start leaves that out too."""
    node = graph.nodes[jumper.activity]
    ahead = node.onward if jumper.role == "parked" else node.onward & ~node.bit
    return [each for each in graph.select(ahead) if each.leads_to(target)]


def passed_joins(graph: Graph, jumper: Run, target: Node) -> list[Node]:
    return [each for each in jumped_over(graph, jumper, target) if each.inputs.bit_count() > 1]
