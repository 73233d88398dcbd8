"""Whether a move back redoes the payments that it undoes, or begins another round."""

from trioflow.definition.graph import Graph, Node
from trioflow.sim.invariants.passes import repeaters
from trioflow.sim.invariants.payments.payment import Standing


def kind_of_route(
    graph: Graph, origin: str, targets: tuple[str, ...], fallen: list[Node], *, undoes_outcome: bool
) -> Standing:
    """For a backward route from `origin`. With `undoes_outcome` it undoes a person's answer or a failure."""
    said = {edge.rework for edge in graph.nodes[origin].routes if edge.backward and edge.target.id in targets}
    if len(said) > 1:
        return "unclear"
    if None in said:
        if undoes_outcome:
            return "either"
        # A delegate's answer or a withdrawal may count as a person's, and a tool or a match may have failed.
        may_hide_one = (node in graph.may_ask or node.config.tools or node.opens_matches for node in fallen)
        return "unclear" if any(may_hide_one) else "loop"
    return "rework" if True in said else "loop"


def fate_of_round(
    graph: Graph, heads: tuple[str, ...], fallen: list[Node], move: Standing
) -> Standing | None:
    """A loop's earlier rounds fall with what came before the loop, and not with its present round."""
    loop = [graph.nodes[head] for head in heads]
    outside = (node for node in fallen if not any(head.onward & node.bit for head in loop))
    if not any(_comes_before(node, head) for node in outside for head in loop):
        return None
    is_plain = not repeaters(graph) and all(head in fallen for head in loop)
    return move if is_plain and move != "either" else "unclear"


def _comes_before(node: Node, later: Node) -> bool:
    return node.leads_to(later) or (later.group is not None and _comes_before(node, later.group))
