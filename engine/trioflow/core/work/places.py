"""Reading a place in the ledger, such as "hear/.3/bill/invoice/pay/", against a flow."""

from collections import deque
from collections.abc import Iterator

from trioflow.core.state.family import InstanceState
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.definition.graph import Node, Program


def activities_in(program: Program, instance: InstanceState, place: str) -> Iterator[Node]:
    """The activity of `instance`, then that of its child, and so on. `place` starts within `instance`.

    It may also be a call's work. This stops at a name that the version lacks, as in a relative's effect.
    """
    parts = deque(place.split("/")[:-1])
    graph = program.graphs.get(instance.flow_id)
    present_ids = {first: present for present, first in instance.first_ids.items()}
    while parts and graph is not None:
        if "." in (name := parts.popleft()):
            continue  # An arrival at a `join: EACH`.
        if (node := graph.nodes.get(present_ids.get(name, name))) is None:
            return
        if parts and node.opens_matches:
            parts.popleft()  # The number of the match.
            continue
        yield node
        graph, present_ids = program.graphs.get(parts.popleft()) if parts else None, {}


def makes_call(node: Node, callee: str) -> bool:
    """Whether the activity itself calls that. In a relative's version, its id may have meant other work."""
    config = node.config
    if node.kind == "EMIT":
        return callee == f"{WITHIN_FAMILY if config.to is None else 'signal'}:emit"
    if node.kind == "HTTP":
        return callee == f"http:{config.method}"
    return callee == f"skill:{config.skill or config.delegate_skill}"
