"""What each activity of a flow can still lead to, and what it shares with others, from the definition alone.

Sets of activities are integers with a bit for each, as in the compiled graph.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import or_

from trioflow.definition.expressions.compiling import KeyPath, is_template, mentions_in
from trioflow.definition.graph import Graph, Node
from trioflow.sim.properties import Properties, paths_of
from trioflow.sim.values.tracing import expressions_of, paths_read_by

_INSTANT_KINDS = ("START", "PASS", "BRANCH", "SCENE_GROUP", "EMIT")
_STEERING_KEYS = (
    "when",
    "set",
    "items",
    "until",
    "filter",
    "event",
    "duration",
    "every",
    "timeout",
    "payload",
)


def bits_of(nodes: Iterable[Node]) -> int:
    return reduce(or_, (node.bit for node in nodes), 0)


def futures_of(properties: Properties) -> "dict[str, Futures]":
    """Where all parallel work is independent, so is the order in which its timers fall due."""
    graphs = properties.program.graphs
    futures = {key: Futures(graph, properties, time_matters=False) for key, graph in graphs.items()}
    has_timers = any(_has_timer(node, properties) for node in properties.program.nodes())
    if has_timers and any(each.has_races() for each in futures.values()):
        return {key: Futures(graph, properties, time_matters=True) for key, graph in graphs.items()}
    return futures


class Futures:
    def __init__(self, graph: Graph, properties: Properties, *, time_matters: bool) -> None:
        self.time_matters = time_matters
        self.graph, self._properties, self._program = graph, properties, properties.program
        nodes = self._nodes = list(graph.nodes.values())
        self._groups = {node: bits_of(_inside(node, nodes)) for node in nodes if node.start is not None}
        self._ahead: dict[Node, int] = {}
        self._rivals: dict[tuple[Node, bool], int] = {}
        self._next_events: dict[Node, list[Node]] = {}
        self.routes_back = bits_of(edge.source for edge in graph.backward_edges) | bits_of(
            node for node in nodes if _is_retried(node) and (node.start or node.config.flow)
        )
        """The activities from which the flow itself can come to do work again."""
        self.people_back = bits_of(node for node in nodes if "RETURN" in node.config.operations)
        self.users: dict[KeyPath, int] = defaultdict(int)
        """Who needs each variable `(NAME,)` and each `("outputs", ID)`. All do, if an end's property does."""
        for node in nodes:
            for path in self._paths(node) | self._written(node):
                self.users[path] |= node.bit
        for each in graph.flow.properties:
            for path in paths_of(each) if each.before is None else ():
                for used in self._resolved(path):
                    self.users[used] = -1
        for text in graph.guards.assignees:
            for path in mentions_in(text).paths:
                for used in self._resolved(path):
                    self.users[used] = -1

    def ahead(self, node: Node) -> int:
        """The activity and all that can follow it without going back."""
        if node not in self._ahead:
            bits = node.onward | sum(
                inner
                for group, inner in self._groups.items()
                if group.bit & node.onward and group.group is node.group
            )
            if node.group is not None:
                bits |= self.ahead(node.group) & ~self._groups[node.group]
            self._ahead[node] = bits
        return self._ahead[node]

    def next_events(self, node: Node) -> list[Node]:
        """The WAITs and LISTENs that may subscribe as soon as this activity is over."""
        if node not in self._next_events:
            found: dict[Node, None] = {}
            unvisited = _targets(node) if self._has_events else []
            while unvisited:
                if (each := unvisited.pop()) not in found:
                    found[each] = None
                    if each.config.flow is not None:
                        unvisited.append(self._program.graphs[each.config.flow].start)
                    elif each.kind in _INSTANT_KINDS:
                        unvisited += [each.start] if each.start else _targets(each)
            self._next_events[node] = [each for each in found if each.awaited_event]
        return self._next_events[node]

    def rivals(self, node: Node, people_can_deviate: bool) -> int:
        """The activities whose order matters against this one, or against any that it leads to."""
        if (node, people_can_deviate) not in self._rivals:
            disruptive = self._disruptive | self._deviating * people_can_deviate
            rivals, waiting = 0, self.ahead(node) & ~self._repeated
            for mine in self.graph.select(self.ahead(node)):
                clashes = -1 if mine.bit & disruptive else disruptive | self._clashes(mine)
                rivals |= clashes & ~waiting & ~(0 if mine.bit & self._repeated else self._behind(mine))
            self._rivals[node, people_can_deviate] = rivals
        return self._rivals[node, people_can_deviate]

    def has_races(self) -> bool:
        """Whether any work can meet other work that it is not independent of."""
        for node in self._nodes:
            if (node.start or node.config.flow or node.opens_matches) and node.has_timeout:
                return True
            if node.opens_matches or (node.kind == "EACH" and self.shared_with_siblings(node)):
                return True
        if not any(map(_forks, self._nodes)):
            return False
        everything = bits_of(self._nodes)
        return any(
            node.kind in ("STOP", "FAIL")
            or node.definition.join == "EACH"
            or self.graph.guards.on_trip == "FAIL"
            or self.rivals(node, True) & everything & ~self._behind(node) & ~(self.ahead(node) ^ node.bit)
            for node in self._nodes
        )

    def counts_time_out(self, node: Node) -> bool:
        return _counts_time_out(node, self._properties)

    def shared_with_siblings(self, node: Node) -> bool:
        """Whether the order among the children of this activity can matter."""
        return bool(self._outside(node))

    @cached_property
    def _has_events(self) -> bool:
        return any(node.config.event for node in self._program.nodes())

    def _behind(self, node: Node) -> int:
        """Those for which it waits."""
        return bits_of(each for each in self._nodes if each is not node and self.ahead(each) & node.bit)

    @cached_property
    def _repeated(self) -> int:
        """Those that may start while work that leads to them is still under way."""
        early = (n for n in self._nodes if n.quorum or n.definition.join == "EACH" or n.opens_matches)
        # Whatever follows a group waits for all inside it, so each END counts only for itself.
        ends = bits_of(node for node in self._nodes if node.is_end)
        return reduce(or_, map(self.ahead, early), ends)

    @cached_property
    def _ending_matters(self) -> bool:
        """Whether anything reads how the instance ended, and so which branch got there first."""
        flow = self.graph.flow
        return self.graph is not self._program.root or any(p.at_end or p.sometimes for p in flow.properties)

    @cached_property
    def _disruptive(self) -> int:
        """Those that can cancel, undo or hold other work."""
        if self._ending_matters and self.graph.guards.on_trip == "FAIL":
            return -1
        return self.routes_back | bits_of(
            node
            for node in self._nodes
            if node.quorum
            or node.opens_matches
            or (node.start and (node.has_timeout or node.config.human_strategy == "CRITICAL_PAUSE"))
            or (node.group and node.group.config.human_strategy == "CRITICAL_PAUSE")
            or (node.kind in ("STOP", "FAIL") and self._ending_matters)
            or ("escalations",) in self._paths(node)
        )

    @cached_property
    def _deviating(self) -> int:
        moves = {"RETURN", "SPECIAL_SEND", "WITHDRAW", "TERMINATE"}
        return bits_of(node for node in self._nodes if moves.intersection(node.config.operations))

    def _clashes(self, node: Node) -> int:
        clashes = 0
        for resource, way in self._accesses(node):
            for other_way, bits in self._accessors[resource].items():
                if way == "write" or way != other_way:
                    clashes |= bits
        return clashes

    @cached_property
    def _accessors(self) -> dict[KeyPath, dict[str, int]]:
        table: dict[KeyPath, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for node in self._nodes:
            for resource, way in self._accesses(node):
                table[resource][way] |= node.bit
        return table

    def _accesses(self, node: Node) -> Iterator[tuple[KeyPath, str]]:
        """Two accesses in the same way commute, unless that is `write`."""
        yield from ((path, "read") for path in self._paths(node))
        yield from ((path, "write") for path in self._outside(node))
        for update in node.definition.set:
            if update.variable is None:
                yield ("outputs", str(update.output).partition(".")[0]), "write"
            elif update.op in ("add", "subtract"):
                yield (update.variable,), "add"
            else:
                is_free = update.op == "append" and not self._minds_order(update.variable)
                yield (update.variable,), "append" if is_free else "write"
        if node.is_end and node.config.output is not None and (self._ending_matters or node.group):
            yield ("", "result"), "write" if is_template(node.config.output) else repr(node.config.output)

    def _minds_order(self, name: str) -> bool:
        """Whether the order of a list's elements can change a route, a call's key or a property."""
        if self.routes_back or self.people_back or self.graph.allows_recall or self.users[name,] == -1:
            return True
        whole = re.compile(rf"\b{re.escape(name)}\b(?!\s*\|\s*(length|count)\b)")
        picked = re.compile(rf"\b{re.escape(name)}\s*(\[|\|\s*(first|last)\b)")
        if any(whole.search(each.holds or "") for each in self.graph.flow.properties):
            return True
        for node in self._nodes:
            is_seen = node.config.flow or (node.is_end and (self._ending_matters or node.group))
            for key, text, _ in expressions_of(node):
                if (
                    whole if key in _STEERING_KEYS or is_seen or self._properties.reads("effects") else picked
                ).search(text):
                    return True
        return False

    def _outside(self, node: Node) -> set[KeyPath]:
        """What it, or a child of it, changes that all instances of the family share."""
        callees = filter(None, (node.config.flow, *(tool.flow for tool in node.config.tools)))
        graphs = {graph for callee in callees for graph in self._program.reached_from(callee)}
        shared: set[KeyPath] = set()
        for each in (node, *(inner for graph in graphs for inner in graph.nodes.values())):
            config = each.config
            if self.time_matters and _has_timer(each, self._properties):
                shared.add(("", "clock"))
            if config.event:
                shared.add(("", "signal", "" if self._has_built_event_names else config.event))
            if (each.definition.type == "HUMAN" or config.tools) and self._properties.reads("operations"):
                shared.add(("operations",))
            calls = (config.skill, config.delegate_skill, *(t.skill or t.tool or t.mcp for t in config.tools))
            for name in filter(None, (*calls, each.id if each.kind == "HTTP" else None)):
                if self._properties.reads("effects", name):
                    shared.add(("effects", name))
                    shared |= self._properties.paths & {("effects",)}
        return shared

    @cached_property
    def _has_built_event_names(self) -> bool:
        return any(is_template(node.config.event) for node in self._program.nodes())

    def _paths(self, node: Node) -> set[KeyPath]:
        before = (path for _, each in self._properties.by_activity.get(node, ()) for path in paths_of(each))
        return {used for path in (*paths_read_by(node), *before) for used in self._resolved(path)}

    def _resolved(self, path: KeyPath) -> list[KeyPath]:
        variables = self.graph.flow.variables
        if path[0] == "variables" and "variables" not in variables:
            return [(name,) for name in path[1:2] or variables]
        if path == ("outputs",):
            return [("outputs", activity) for activity in self.graph.nodes]
        return [path[:2] if path[0] in ("outputs", "effects") else path[:1]]

    def _written(self, node: Node) -> set[KeyPath]:
        updates = node.definition.set
        return {
            (u.variable,) if u.variable else ("outputs", str(u.output).partition(".")[0]) for u in updates
        }


def _forks(node: Node) -> bool:
    for edges in node.routes, node.error_routes:
        always = sum(edge.condition is None and not edge.otherwise for edge in edges)
        chosen = sum(edge.condition is not None for edge in edges)
        others = max(
            chosen if node.definition.split == "ALL" else min(chosen, 1), len(edges) - always - chosen
        )
        if always + others > 1:
            return True
    return False


def _counts_time_out(node: Node, properties: Properties) -> bool:
    """Whether a property can tell a call that timed out, and may have taken effect, from a refused one."""
    return node.kind in ("SKILL", "HTTP") and properties.counts_calls(node, node.config.skill or node.id)


def _has_timer(node: Node, properties: Properties) -> bool:
    """Work is made to time out, and so to wait for its next attempt, only if a route or property can tell."""
    if _is_retried(node) and _counts_time_out(node, properties):
        return True
    if node.kind in ("SKILL", "HTTP", "CHAT", "INTENT"):
        return any("Timeout" in (edge.condition or "") for edge in node.error_routes)
    return node.kind == "TIMER" or node.has_timeout or _is_retried(node)


def _is_retried(node: Node) -> bool:
    return (node.definition.retry.attempts or 1) > 1


def _inside(group: Node, nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        around = node.group
        while around is not None and around is not group:
            around = around.group
        if around is group:
            yield node


def _targets(node: Node) -> list[Node]:
    if node.is_end and node.group is not None:
        return _targets(node.group)
    return [edge.target for edge in node.routes + node.error_routes]
