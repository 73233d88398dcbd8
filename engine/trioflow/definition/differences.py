"""How two versions of a flow, with the flows that they call, differ."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trioflow.definition.graph import Graph, Program

PartKind = Literal["setting", "variable", "activity", "route"]


class Difference(Struct, rename="camel"):
    """`before` is None for a part that was added, and `after` for one that was removed."""

    flow_id: str
    part: PartKind
    name: str
    before: Any
    after: Any


def differences(old: Program, new: Program) -> Iterator[Difference]:
    for flow_id in old.graphs | new.graphs:
        before, after = (
            _parts(each.graphs[flow_id]) if flow_id in each.graphs else {} for each in (old, new)
        )
        for key in before | after:
            if before.get(key) != after.get(key):
                yield Difference(flow_id, *key, before.get(key), after.get(key))


def _parts(graph: Graph) -> dict[tuple[PartKind, str], Any]:
    flow = msgspec.json.decode(msgspec.json.encode(graph.flow))
    parts: dict[tuple[PartKind, str], Any] = {}

    def take_level(level: dict[str, Any], group: dict[str, str]) -> None:
        for activity in level.pop("activities", ()):
            parts["activity", activity["id"]] = activity | group
            take_level(activity.get("config", {}), {"group": activity["id"]})
        # An activity's routes are one part, since their order decides which is taken.
        for route in level.pop("routes", ()):
            parts.setdefault(("route", route.pop("from")), []).append(route)

    take_level(flow, {})
    for name, declaration in flow.pop("variables", {}).items():
        parts["variable", name] = declaration
    for name, value in flow.items():
        parts["setting", name] = value
    return parts
