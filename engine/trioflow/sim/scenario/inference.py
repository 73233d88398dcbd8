"""The shape of every input and output of a program, from its declarations and from how it uses them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from trioflow.activities.skills.loading import Skills
from trioflow.definition.graph import Graph, Node, Program
from trioflow.definition.kinds import DELIVERY
from trioflow.definition.structs import VariableDefinition
from trioflow.sim.scenario.shapes import Shape
from trioflow.sim.scenario.uses import Uses

_TEMPLATES = (
    "message",
    "url",
    "headers",
    "query",
    "json",
    "form",
    "body",
    "system",
    "prompt",
    "files",
    "event",
    "payload",
    "to",
)
_DATES = ["2020-01-01", "2027-01-16 09:00", "2027-02-01T09:00:00+01:00"]
"""Before and after the simulation's clock begins."""


class Shapes:
    """Each flow's variables and each activity's output are the keys of one shape."""

    def __init__(self, program: Program, skills: Skills) -> None:
        self.variables: dict[str, Shape] = defaultdict(Shape)
        self.outputs: dict[str, Shape] = defaultdict(Shape)
        self._results: dict[str, Shape] = defaultdict(Shape)
        self._skills = skills
        places = [(graph, node) for graph in program.graphs.values() for node in graph.nodes.values()]
        for flow_id, graph in program.graphs.items():
            _declare_variables(self.variables[flow_id], graph.flow.variables)
        for graph, node in places:
            self._declare_output(self.outputs[graph.flow.id].key(node.id), node)
        for graph, node in places:
            self._read_expressions(graph, node)
        # Last, since `dict[str, float]` gives a type only to the keys that are known by then.
        for graph, node in places:
            if node.config.skill is not None:
                self.outputs[graph.flow.id].key(node.id).declare(self.returned_by(node.config.skill))

    def returned_by(self, skill: str) -> dict[str, Any]:
        return self._skills[skill].result_schema

    def _declare_output(self, output: Shape, node: Node) -> None:
        config = node.config
        if node.definition.type == "HUMAN":
            _declare_variables(output.key("data"), config.fields)
        elif node.kind == "HTTP":
            output.key("status").declare({"type": "integer"})
            output.key("headers").declare({"type": "object"})
            output.key("body")
        elif node.kind == "EMIT":
            output.declare(DELIVERY)
        elif node.kind == "INTENT":
            output.key("intent").declare({"enum": list(config.intents)})
        elif node.kind == "CHAT":
            output.key("text").declare({"type": "string"})
            output.key("data").declare(config.output_schema)

    def _read_expressions(self, graph: Graph, node: Node) -> None:
        config, variables, outputs = node.config, self.variables[graph.flow.id], self.outputs[graph.flow.id]
        output, item = outputs.key(node.id), Shape()
        names = {"output": output, "payload": output, "last": output, "outputs": outputs, "item": item}
        uses = Uses(lambda name: names.get(name) or variables.own.keys.get(name) or Shape())
        is_timer = node.kind == "TIMER"
        for text in (
            None if is_timer else config.until,
            config.filter,
            *(route.when for route in _routes_from(graph, node)),
        ):
            if text is not None:
                uses.condition(text)
        for key in _TEMPLATES:
            uses.template(getattr(config, key))
        uses.template(config.duration).suggest("number")
        for period in filter(None, (config.every, node.definition.timeout)):
            uses.template(period).declare({"minimum": 3_600}).suggest("number")
        if is_timer and config.until is not None:
            uses.template(config.until).declare({"enum": _DATES})
        for update in node.definition.set:
            value = uses.template(update.value)
            if update.op not in ("assign", "append"):
                value.suggest("number")
            elif update.variable is not None:
                target = variables.key(update.variable)
                (target.element() if update.op == "append" else target).merge(value)
        given = uses.template(config.input)
        if (skill := config.skill or config.source) is not None:
            schema = self._skills[skill].tool_schema.parameters
            for name in config.input:
                given.key(name).declare(
                    schema["properties"].get(name, schema["additionalProperties"]), schema
                )
        if config.flow is not None:
            for name in config.input:
                self.variables[config.flow].key(name).merge(given.key(name))
            (output.element() if node.kind == "EACH" else output).merge(self._results[config.flow])
            uses.template(config.items).element().merge(item)
        if node.is_end:
            result = self._results[graph.flow.id] if node.group is None else outputs.key(node.group.id)
            result.merge(uses.template(config.output))


def _routes_from(graph: Graph, node: Node) -> list[Any]:
    routes = graph.flow.routes if node.group is None else node.group.config.routes
    return [route for route in routes if route.source == node.id]


def _declare_variables(record: Shape, declarations: Mapping[str, VariableDefinition]) -> None:
    record.declare({"type": "object"})
    for name, declared in declarations.items():
        shape = record.key(name)
        if declared.type != "any":
            shape.declare({"type": declared.type})
        if declared.items not in (None, "any"):
            shape.element().declare({"type": declared.items})
