"""A checked definition, compiled for running.

Forward routes form a graph without cycles, so "what lies ahead of this activity" is one integer with a
bit for each activity. Joins and jumps are then a few bitwise operations, whatever the size of the flow.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import msgspec

from trioflow.definition.durations import seconds
from trioflow.definition.expressions.compiling import Names, compile_condition, compile_template, is_template
from trioflow.definition.kinds import opens_matches
from trioflow.definition.structs import ActivityDefinition, FlowDefinition, Route

SCENE_ENDINGS = {"executing": "", "completed": "_done", "paused": "_wait", "failed": "_fail"}
"""For each phase of a step inside a scene, what its event's name has after the activity's id."""


def milliseconds(duration: object) -> int:
    return round(seconds(duration) * 1000)


class Edge:
    def __init__(self, route: Route, source: "Node", target: "Node") -> None:
        self.source = source
        self.target = target
        self.condition = route.when
        self.otherwise = route.otherwise
        self.backward = route.backward
        self.rework = route.rework

    @cached_property
    def when(self) -> Callable[[Names], bool] | None:
        """Compiled at its first use, since listing or deploying flows builds the graphs of all."""
        return None if self.condition is None else compile_condition(self.condition)


class Node:
    def __init__(
        self, activity: ActivityDefinition, flow: FlowDefinition, group: "Node | None", bit: int
    ) -> None:
        self.definition = activity
        self.id = activity.id
        self.name = activity.name or activity.id
        self.kind: str = activity.sub_mode or activity.type
        self.is_end = activity.type == "END"
        self.config = activity.config
        self.group = group
        self.depth: int = 0 if group is None else group.depth + 1
        self.bit = bit
        self.onward = bit
        """This activity and all that forward routes lead to, error routes included."""
        self.inputs = 0
        """The activities with a forward route to this one."""
        self.routes: list[Edge] = []
        self.error_routes: list[Edge] = []
        self.start: Node | None = None
        """A group's own START."""
        self.waits = False
        """Whether an arrival may have to wait for others."""
        self.per_arrival = self.is_end or activity.join == "EACH"
        self.quorum = activity.join if isinstance(activity.join, int) else 0
        self.is_strict = activity.join == "ALL" or bool(self.quorum)
        """Whether the guard asks when inputs are missing, however they were lost."""
        self.is_in_timed_group: bool = group is not None and (group.has_timeout or group.is_in_timed_group)
        self.updates = [(update, compile_template(update.value)) for update in activity.set]
        self.display = flow.event_display_configs | activity.event_display_configs
        self.own_display = activity.event_display_configs
        self.has_timeout: bool = activity.timeout is not None
        is_fixed = self.has_timeout and not is_template(activity.timeout)
        self.timeout_ms: int | None = milliseconds(activity.timeout) if is_fixed else None
        """None too if it is an expression. `RunContext.timeout_ms` gives either."""
        self.opens_matches = opens_matches(activity)
        self.awaited_event = None if self.kind == "EMIT" else activity.config.event
        self.estimate_ms = None if activity.estimate is None else milliseconds(activity.estimate)
        self._compiled: dict[str, Callable[[Names], Any]] = {}

    def template(self, key: str) -> Callable[[Names], Any]:
        """The compiled value of one `config` key."""
        if key not in self._compiled:
            self._compiled[key] = compile_template(msgspec.to_builtins(getattr(self.config, key)))
        return self._compiled[key]

    def condition(self, key: str) -> Callable[[Names], bool]:
        if key not in self._compiled:
            self._compiled[key] = compile_condition(getattr(self.config, key))
        return self._compiled[key]

    def tool_input(self, index: int) -> dict[str, Any]:
        """What a tool's entry binds. An entry for one MCP tool adds to what its server's entry binds."""
        tool, inherited = self.config.tools[index], {}
        if tool.tool is not None:
            whole = (each.input for each in self.config.tools if each.mcp == tool.mcp and each.tool is None)
            inherited = next(whole, {})
        return inherited | tool.input

    def successors(self) -> Iterator["Node"]:
        return (edge.target for edge in self.routes + self.error_routes if not edge.backward)

    def leads_to(self, other: "Node") -> bool:
        return self is not other and bool(self.onward & other.bit)


def with_groups(node: Node | None) -> Iterator[Node]:
    """The activity, and the groups around it from the innermost."""
    while node is not None:
        yield node
        node = node.group


class Graph:
    def __init__(self, flow: FlowDefinition) -> None:
        self.flow = flow
        self.name = flow.name or flow.id
        self.guards = flow.guards
        self.process_def_id = f"{flow.id}@{_digest(msgspec.json.encode(flow))}"
        self.nodes: dict[str, Node] = {}
        self.backward_edges: list[Edge] = []
        self.start = self._add(flow.activities, flow.routes, None)
        nodes = self.nodes.values()
        self.ends = sum(node.bit for node in nodes if node.is_end)
        self.may_ask = [n for n in nodes if n.definition.type in ("HUMAN", "SUBPROCESS", "SCENE_GROUP")]
        self.allows_recall = any("WITHDRAW" in node.config.operations for node in nodes)

    def _add(
        self, activities: Iterable[ActivityDefinition], routes: Iterable[Route], group: Node | None
    ) -> Node:
        """Compile the flow's or one group's activities, and return their START."""
        added = []
        for activity in activities:
            node = self.nodes[activity.id] = Node(activity, self.flow, group, 1 << len(self.nodes))
            added.append(node)
            if activity.type == "SCENE_GROUP":
                node.start = self._add(activity.config.activities, activity.config.routes, node)
        for route in routes:
            edge = Edge(route, self.nodes[route.source], self.nodes[route.target])
            (edge.source.error_routes if route.on_error else edge.source.routes).append(edge)
            if route.backward:
                self.backward_edges.append(edge)
            else:
                edge.target.inputs |= edge.source.bit
        for node in TopologicalSorter({node: list(node.successors()) for node in added}).static_order():
            for successor in node.successors():
                node.onward |= successor.onward
            node.waits = node.inputs.bit_count() > 1 and not node.per_arrival
        return next(node for node in added if node.kind == "START")

    def select(self, bits: int) -> list[Node]:
        return [node for node in self.nodes.values() if node.bit & bits]

    def scene_events(self) -> list[str]:
        """Every scene event that this flow can emit."""
        names = []
        for node in self.nodes.values():
            names += [scene_event_name(node, step) for step in node.config.scene_events]
            if node.group is not None and node.group.config.scene:
                names += [scene_event_name(node.group, node.id + ending) for ending in SCENE_ENDINGS.values()]
        return names


def scene_event_name(group: Node, step: str) -> str:
    prefix = f"flow_{group.config.scene}_"
    return prefix + step.removeprefix(prefix)


class Program:
    """A flow with every flow that it can call, versioned as one so that an instance never sees a change."""

    def __init__(self, flow_id: str, flows: Mapping[str, FlowDefinition]) -> None:
        self.graphs = _with_callees(flow_id, lambda callee: Graph(flows[callee]))
        self.root = self.graphs[flow_id]
        self.encoded = msgspec.json.encode([graph.flow for graph in self.graphs.values()])
        self.version = _digest(self.encoded)
        self.emits = any(node.kind == "EMIT" for node in self.nodes())

    @classmethod
    def decode(cls, encoded: bytes) -> "Program":
        flows = msgspec.json.decode(encoded, type=list[FlowDefinition])
        return cls(flows[0].id, {flow.id: flow for flow in flows})

    def nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs.values() for node in graph.nodes.values())

    def emits_to_itself(self, node: Node) -> bool:
        """Whether a WAIT or LISTEN seems meant for the family's own EMITs alone."""
        return not (node.config.senders or node.config.source) and node.awaited_event in self._own_events

    @cached_property
    def _own_events(self) -> set[str | None]:
        return {node.config.event for node in self.nodes() if node.kind == "EMIT" and node.config.to is None}

    def reached_from(self, flow_id: str) -> Iterable[Graph]:
        """That flow, and every flow that it can call."""
        return _with_callees(flow_id, self.graphs.__getitem__).values()


def _with_callees(flow_id: str, graph_of: Callable[[str], Graph]) -> dict[str, Graph]:
    graphs = {flow_id: graph_of(flow_id)}
    unvisited = [graphs[flow_id]]
    while unvisited:
        for node in unvisited.pop().nodes.values():
            for callee in (node.config.flow, *(tool.flow for tool in node.config.tools)):
                if callee is not None and callee not in graphs:
                    graphs[callee] = graph_of(callee)
                    unvisited.append(graphs[callee])
    return graphs


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
