"""Where work could still go, read from the drawn routes alone. Sets of activities are bits, as in `graph`."""

from collections.abc import Iterable

from trioflow.definition.graph import Graph, Node


def still_reachable_inputs(graph: Graph, join: Node, onward: int, filled: int) -> int:
    """The empty inputs of `join` that work with `onward` ahead of it could yet fill.

    A backward route does not count if it starts at or after the join, or if taking it would undo an arrival.
    """
    untaken = [
        edge
        for edge in graph.backward_edges
        if not edge.source.bit & join.onward and not edge.target.onward & filled
    ]
    while taken := [edge for edge in untaken if edge.source.bit & onward]:
        untaken = [edge for edge in untaken if not edge.source.bit & onward]
        for edge in taken:
            onward |= edge.target.onward
    return onward & join.inputs & ~filled


def onward_avoiding(node: Node, avoided: int) -> int:
    """`node` and what lies ahead of it on paths that enter none of `avoided`."""
    reached = node.bit
    unvisited = [node]
    while unvisited:
        for successor in unvisited.pop().successors():
            if not successor.bit & (reached | avoided):
                reached |= successor.bit
                unvisited.append(successor)
    return reached


def leads_only_to(graph: Graph, node: Node, join: Node) -> bool:
    return node.leads_to(join) and not onward_avoiding(node, join.bit) & graph.ends


def likely_path(starts: Iterable[Node]) -> list[Node]:
    """A guess at the path from `starts`, which takes the first forward route wherever there is a choice."""
    path = dict.fromkeys(starts)
    unvisited = list(path)
    while unvisited:
        node = unvisited.pop()
        forward = [edge for edge in node.routes if not edge.backward]
        choices = [edge for edge in forward if edge.condition is not None or edge.otherwise]
        following = [edge.target for edge in forward if edge not in choices[1:]]
        for successor in [node.start, *following] if node.start else following:
            if successor not in path:
                path[successor] = None
                unvisited.append(successor)
    return sorted(path, key=_running_order)


def _running_order(node: Node) -> tuple[int, ...]:
    # An activity has more ahead of it than any that it leads to.
    place = (-node.onward.bit_count(), node.bit.bit_length())
    return place if node.group is None else _running_order(node.group) + place
