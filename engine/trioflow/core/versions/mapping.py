"""Which activity of the new version each one of the old becomes, and how the two differ."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from trioflow.definition.graph import Edge, Graph, Node
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput


class ActivityMapping:
    def __init__(self, old: Graph, new: Graph, renames: Mapping[str, str]) -> None:
        for before, after in renames.items():
            for name, graph, which in ((before, old, "instance's"), (after, new, "new")):
                if name not in graph.nodes:
                    problem = unknown("activity", name[:100], graph.nodes)
                    raise InvalidInput(f"`renames` does not fit the {which} version: {problem}")
        if len(taken := set(renames.values())) < len(renames):
            raise InvalidInput("`renames` gives two activities the same id.")
        self.old, self.new = old, new
        kept = {name: name for name in old.nodes if name in new.nodes and name not in taken}
        self._ids = kept | dict(renames)

    def __getitem__(self, activity: str) -> Node:
        return self.new.nodes[self._ids[activity]]

    def __contains__(self, activity: str) -> bool:
        return activity in self._ids

    def ids(self, activities: Iterable[str]) -> list[str | None]:
        """None stands for one that is removed."""
        return [self._ids.get(each) for each in activities]

    def keeps_group(self, activity: str) -> bool:
        before, after = self.old.nodes[activity].group, self[activity].group
        return (before and self._ids.get(before.id, "")) == (after and after.id)

    def keeps_targets(self, activity: str) -> bool:
        """Whether its forward routes lead to the same activities, and it joins in the same way."""
        before = self.old.nodes[activity]
        return (
            activity in self
            and before.definition.join == self[activity].definition.join
            and {*self.ids(each.id for each in before.successors())}
            == {each.id for each in self[activity].successors()}
        )

    def keeps_inputs(self, activity: str) -> bool:
        before = self.old.select(self.old.nodes[activity].inputs)
        return self.keeps_targets(activity) and {*self.ids(each.id for each in before)} == {
            each.id for each in self.new.select(self[activity].inputs)
        }

    def keeps_work(self, activity: str) -> bool:
        """Whether a run that has begun under the one can go on under the other."""
        before, after = self.old.nodes[activity], self[activity]
        jumps = self.ids(before.config.special_targets) == list(after.config.special_targets)
        return jumps and _work(before) == _work(after)


def _work(node: Node) -> tuple[Any, ...]:
    config = replace(node.config, activities=(), routes=(), special_targets=())
    if node.definition.type == "HUMAN":
        # An open task keeps its wording, and what may be done with it is read when that is done.
        config = replace(config, prompt=None, operations=())
    return node.kind, config, node.definition.timeout


def forward_routes(node: Node, *, on_error: bool) -> list[Edge]:
    return [edge for edge in (node.error_routes if on_error else node.routes) if not edge.backward]
