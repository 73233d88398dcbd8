"""A group's next attempt finds the variables that only the group updates as its first attempt found them."""

from copy import deepcopy
from typing import Any

from trioflow.core.state.facts.routing import Started
from trioflow.core.state.facts.runs import Noted, Retried
from trioflow.definition.graph import Graph, Node
from trioflow.sim.harness.trace import Trace, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.invariants.passes import repeaters


class RetryStartsAfresh(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._found: dict[tuple[int, str], dict[str, Any]] = {}
        """By instance and group."""
        self._retried: set[tuple[int, str]] = set()

    @on(Retried)
    def note_retry(self, retried: Retried) -> None:
        node = self.trace.node(self.trace.family.instances[retried.instance], retried.run)
        if node.start is not None:
            self._retried.add((retried.instance, node.id))

    @on(Noted)
    def note_correction(self, noted: Noted) -> None:
        """What a person has set stays."""
        for name in noted.appended.get("operations", {}).get("variables", ()):
            for found in self._found.values():
                found.pop(name, None)

    @on(Started)
    def check(self, started: Started) -> None:
        instance = self.trace.family.instances[started.instance]
        graph = self.world.plan.program.graphs[instance.flow_id]
        node = graph.nodes[started.activity]
        if node.start is not None and not any(
            each.leads_to(node) or each is node for each in repeaters(graph)
        ):
            own = _updated_only_in(graph, node) if node.group is None else ()
            self._found[instance.key, node.id] = {
                name: deepcopy(instance.variables.get(name)) for name in own
            }
            self._retried.discard((instance.key, node.id))
        elif node.group is not None and (place := (instance.key, node.group.id)) in self._retried:
            self._retried.remove(place)
            for name, value in self._found.get(place, {}).items():
                if instance.variables.get(name) != value:
                    self.broken(
                        f"{node.group.id} is tried again, and its last attempt's {name!r} still stands."
                    )


def _updated_only_in(graph: Graph, group: Node) -> list[str]:
    """Passwords and files are left out, since one value has many stored forms."""
    inside: dict[str, bool] = {}
    for node in graph.nodes.values():
        for name in filter(None, (update.variable for update in node.definition.set)):
            inside[name] = inside.get(name, True) and node.group is group
    declared = graph.flow.variables
    return [name for name, only in inside.items() if only and declared[name].type not in ("password", "file")]
