"""How many standing runs the manual allows each activity, judged from the graph and from history alone.

A pass is one journey through the flow. An instance makes one. Each match of a LISTEN begins another, and so
does each further arrival at an END or at `join: EACH`. An activity runs once in each pass that can reach it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

from trioflow.core.queries.history import Record
from trioflow.core.state.family import InstanceState
from trioflow.definition.graph import Graph, Node
from trioflow.definition.reach import onward_avoiding

History = Mapping[str, Sequence[Record]]


def standing(history: History, activity: str) -> list[Record]:
    """Work that was cancelled may start again, when what cancelled it is undone."""
    return [run for run in history.get(activity, ()) if not run["undone"] and run["status"] != "cancelled"]


def surplus_run(graph: Graph, history: History) -> str | None:
    """In words, the first activity that has more standing runs than passes."""
    passes = _Passes(graph, history)
    for activity, runs in history.items():
        if len(runs) > 1:
            node = graph.nodes[activity]
            count = sum(_is_a_start(node, run) for run in standing(history, activity))
            if count > 1 and count > (allowed := passes.count(node)):
                where = "one pass" if allowed == 1 else f"{allowed} passes"
                return f"{activity} has {count} runs in {where}, and none of them was undone."
    return None


def can_be_skipped(graph: Graph, instance: InstanceState, node: Node) -> bool:
    """Whether conditions can lead all live and waiting work past it. One in a group is not judged."""
    waiting = (name for scope in instance.scopes.values() for name in scope.unread)
    sources = [graph.nodes[each] for each in (*waiting, *(run.activity for run in instance.live_runs()))]
    return node.group is None and can_avoid(sources, node)


def can_avoid(sources: Iterable[Node], node: Node) -> bool:
    """Whether conditions can lead each of the sources past it, when all work succeeds."""

    @cache
    def can_pass(source: Node) -> bool:
        forward = [edge for edge in source.routes if not edge.backward]
        choices = [edge.target for edge in forward if edge.condition is not None or edge.otherwise]
        always = (edge.target for edge in forward if edge.condition is None and not edge.otherwise)
        return (
            source is not node and all(map(can_pass, always)) and (not choices or any(map(can_pass, choices)))
        )

    return all(map(can_pass, sources))


def _is_a_start(node: Node, run: Record) -> bool:
    """History also has a record for each match of a LISTEN, and for a join that could not start."""
    reasons = [each["reasonCode"] for each in run.get("escalations", ())]
    # A jump from a join to which more has come since it escalated is recorded apart from that escalation.
    is_stuck = "join_unreachable" in reasons or (run["status"] == "skipped" and not reasons)
    return not is_stuck and not (node.opens_matches and "signal" in run)


@lru_cache(maxsize=256)
def repeaters(graph: Graph) -> list[Node]:
    """The activities at which further passes begin."""
    return [node for node in graph.nodes.values() if node.opens_matches or node.definition.join == "EACH"]


def count_passes(graph: Graph, history: History, node: Node) -> int:
    return _Passes(graph, history).count(node)


@lru_cache(maxsize=4_096)
def fewest_passes(graph: Graph, activity: str) -> int:
    """So many runs are allowed whatever has happened."""
    return count_passes(graph, {}, graph.nodes[activity])


class _Passes:
    def __init__(self, graph: Graph, history: History) -> None:
        self._graph, self._history = graph, history
        self._known: dict[Node, frozenset[object]] = {}

    def count(self, node: Node) -> int:
        return max(len(self._reaching(node)), 1)

    def _reaching(self, node: Node) -> frozenset[object]:
        if node not in self._known:
            sources = self._graph.select(node.inputs)
            arrivals = Counter(each for source in sources for each in self._leaving(source))
            if node.kind == "START":
                self._known[node] = frozenset([""]) if node.group is None else self._reaching(node.group)
            elif node.is_end or node.definition.join == "EACH":
                further = [(node.id, each, n) for each, count in arrivals.items() for n in range(1, count)]
                self._known[node] = frozenset([*arrivals, *further])
            else:
                self._known[node] = frozenset(arrivals)
        return self._known[node]

    def _leaving(self, node: Node) -> frozenset[object]:
        if not node.opens_matches:
            return self._reaching(node)
        runs = standing(self._history, node.id)
        matches = frozenset(run["activityInstId"] for run in runs if "signal" in run)
        # A subscription that fails, or that a person moves on from, goes on in the pass that opened it.
        goes_on = any(run["status"] != "live" and "signal" not in run for run in runs)
        is_bypassed = self._is_jumped_over(node) or self._is_gone_back_behind(node)
        return matches | self._reaching(node) if goes_on or is_bypassed else matches

    def _is_gone_back_behind(self, listen: Node) -> bool:
        """A backward route from outside the matches starts its target in its own pass."""
        start = self._graph.start if listen.group is None else listen.group.start
        assert start is not None
        outside = onward_avoiding(start, listen.bit)
        return any(
            each.source.bit & outside and listen.leads_to(each.target) for each in self._graph.backward_edges
        )

    def _is_jumped_over(self, node: Node) -> bool:
        nodes = self._graph.nodes
        return any(
            entry.get("target") in nodes and node.leads_to(nodes[entry["target"]])
            for activity in self._history
            if nodes[activity].leads_to(node)
            for run in standing(self._history, activity)
            for entry in run["operations"]
        )
