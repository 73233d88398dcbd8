"""Whether the guard would still know each effect that a family has made."""

from collections import deque
from collections.abc import Iterator, Mapping

from trioflow.core.state.family import Family
from trioflow.core.versions.mapping import ActivityMapping
from trioflow.definition.graph import Graph, Node


def lost_effects(
    family: Family, root: ActivityMapping, children: Mapping[str, ActivityMapping]
) -> Iterator[str]:
    """The ledger knows a call by its place and what it called, so neither may change."""
    present_ids = {first: present for present, first in family.root.first_ids.items()}
    made = (each for each in family.ledger.effects.values() if each.is_under_way or each.outcome != "nothing")
    for work in dict.fromkeys(effect.work for effect in made):
        *place, callee = work.split("/")
        mapping, parts = root, deque(place)
        while parts:
            name, _, arrival = parts.popleft().partition(".")
            activity = present_ids.get(name, name) if mapping is root else name
            if (before := mapping.old.nodes.get(activity)) is None:
                break  # A relative on another version made it.
            if activity not in mapping or not _calls_the_same(mapping, before):
                yield (
                    f"{before.id!r} has made an effect ({callee}), and is removed, moved or calls something "
                    "else, so the guard could not tell if that effect were made again."
                )
                break
            if parts and before.opens_matches and not arrival:
                parts.popleft()  # The number of the match.
            elif parts and not arrival and parts[0] not in _flows_called(before):
                break  # The rest is a tool's name that has a slash.
            elif parts and not arrival:
                mapping = children[parts.popleft()]  # A child's place has its flow's id next.


def _flows_called(node: Node) -> set[str | None]:
    return {node.config.flow, *(tool.flow for tool in node.config.tools)}


def _calls_the_same(mapping: ActivityMapping, before: Node) -> bool:
    after = mapping[before.id]
    arrives_alike = (before.per_arrival, before.opens_matches) == (after.per_arrival, after.opens_matches)
    calls_alike = before.kind == after.kind and _callees(before) <= _callees(after)
    return arrives_alike and calls_alike and _has_same_passes(mapping, before)


def _has_same_passes(mapping: ActivityMapping, node: Node) -> bool:
    """Each LISTEN and `join: EACH` on the way to an activity is a part of its place."""

    def openers(graph: Graph, last: Node | None) -> Iterator[str]:
        while last is not None:
            for each in graph.nodes.values():
                if (each.opens_matches or each.definition.join == "EACH") and each.leads_to(last):
                    yield each.id
            last = last.group

    return {*mapping.ids(openers(mapping.old, node))} == {*openers(mapping.new, mapping[node.id])}


def _callees(node: Node) -> set[tuple[object, ...]]:
    config = node.config
    own = (config.skill, config.delegate_skill, config.flow, config.method, config.effect, config.to)
    return {own, *((tool.skill, tool.flow, tool.mcp, tool.tool, tool.effect) for tool in config.tools)}
