"""Following values from where they come in, through `set` and children, to where they are read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any

import msgspec

from trioflow.activities.skills.loading import Skills
from trioflow.definition.expressions.compiling import Form, KeyPath, is_template, mentions_in, strings_in
from trioflow.definition.graph import Graph, Node, Program
from trioflow.definition.kinds import DELIVERY, actions_of
from trioflow.definition.structs import Tool
from trioflow.sim.values.boundaries import Boundaries
from trioflow.sim.values.candidates import Candidates
from trioflow.sim.values.reading import (
    Reader,
    Terms,
    demand,
    elements,
    lengths,
    limited,
    member,
    slots,
    slots_within,
    use,
)
from trioflow.sim.values.scalars import PROSE
from trioflow.sim.values.slots import Constant, Record, Schema, Series, Slot, declarations_schema, options_of
from trioflow.sim.values.unchecked import unchecked

STARTER = "starter"
"""The user who starts each instance."""
_CONDITIONS = ("until", "filter")
_REQUEST_PARTS = ("url", "headers", "query", "json", "form", "body")
_NOT_EXPRESSIONS = ("activities", "routes", "outputSchema", "fields", "intents", "tools", "delegateAgent")
_PERIODS = ("duration", "every", "timeout")
_USUAL_PERIOD_SECONDS = 3_600
"""A few seconds would let no work finish, and make a timer flood its flow."""
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_PASSES = 3
"""A value reaches a reader that lies before its writer, or in another flow, one pass later."""
_TEXT: Schema = {"type": "string"}
_LINK: Schema = _TEXT | {"format": "uri"}
_DATE: Schema = _TEXT | {"format": "date-time"}
_DURATION: Schema = {"type": "number", "exclusiveMinimum": 0}
_REPLY: Schema = {
    "properties": {
        "status": {"type": "integer", "minimum": 200, "maximum": 299},
        "headers": {"type": "object", "additionalProperties": _TEXT},
        "body": {},
    },
    "required": ["status", "headers", "body"],
}


def expressions_of(node: Node) -> Iterator[tuple[str, str, Form]]:
    """Each expression that the activity evaluates: its key in the file, its text and its form."""
    for key, value in msgspec.to_builtins(node.config).items():
        if key not in _NOT_EXPRESSIONS:
            for _, text in strings_in(value):
                is_condition = key in _CONDITIONS and node.kind != "TIMER"
                if is_condition or is_template(text):
                    yield key, text, "condition" if is_condition else "template"
    if isinstance(timeout := node.definition.timeout, str) and is_template(timeout):
        yield "timeout", timeout, "template"
    for tool in node.config.tools:
        yield from (("tools", text, "template") for _, text in strings_in(tool.input) if is_template(text))
        if isinstance(tool.confirm, str):
            yield "tools", tool.confirm, "condition"
    for update in node.definition.set:
        yield from (("set", text, "template") for _, text in strings_in(update.value) if is_template(text))
    yield from (
        ("when", edge.condition, "condition") for edge in node.routes + node.error_routes if edge.condition
    )


def paths_read_by(node: Node) -> set[KeyPath]:
    return {path for _, text, form in expressions_of(node) for path in mentions_in(text, form).paths}


class Values:
    """The slots of one program. A skill's output has the type of its annotation."""

    def __init__(self, program: Program, skills: Skills, expectations: tuple[str, ...] = ()) -> None:
        """`expectations` are further conditions on the root's end."""
        self._expectations = expectations
        self._program, self._skills, self._numbers = program, skills, count(2)
        self.outputs: dict[Node, Slot] = {}
        """A skill's or request's output, a form's `data`, a model's `text` and `data`, or a payload."""
        self.arguments: dict[tuple[Node, int], Slot] = {}
        """What a model gives each of its tools."""
        self.people: dict[Node, Slot] = {}
        """Who answers a task."""
        self.errors: dict[Node, Slot] = defaultdict(lambda: self._slot("error", {}))
        self.payloads: dict[str, Slot] = defaultdict(lambda: self._slot("payload", {}))
        """By the `event` as it is written."""
        self.inputs: dict[str, Slot] = {}
        """Of the root, and of each flow that a model may call."""
        self._variables: dict[str, dict[str, Terms]] = defaultdict(lambda: defaultdict(list))
        self._outputs: dict[str, dict[str, Terms]] = defaultdict(lambda: defaultdict(list))
        self._results: dict[str, Terms] = defaultdict(list)
        self._calls: dict[str, Terms] = defaultdict(list)
        self._candidates: dict[tuple[Slot, bool], Candidates] = {}
        self._unchecked: dict[Slot, list[tuple[Any, str]]] = {}
        self._failing = {
            graph: [node for node in graph.nodes.values() if node.error_routes]
            for graph in program.graphs.values()
        }
        tools = {tool.flow for node in program.nodes() for tool in node.config.tools}
        for graph in program.graphs.values():
            self._declare(graph, is_open=graph is program.root or graph.flow.id in tools)
        for _ in range(_PASSES):
            self._boundaries = Boundaries()
            for graph in program.graphs.values():
                self._trace(graph)
        self._boundaries.solve()

    def of(self, slot: Slot, *, again: bool = False) -> list[Any]:
        """The values to try. With `again`, also those of a second pass: see `Candidates`."""
        if (slot, again) not in self._candidates:
            self._candidates[slot, again] = Candidates(slot, again=again)
        return self._candidates[slot, again].values

    def unchecked(self, slot: Slot) -> list[tuple[Any, str]]:
        """Further values, each with the name of the one part that may not suit its use."""
        if slot not in self._unchecked:
            changed = (each for value in self.of(slot) for each in unchecked(slot, value))
            known = set(map(repr, self.of(slot)))
            distinct = {repr(value): (value, name) for value, name in changed}
            self._unchecked[slot] = [each for text, each in distinct.items() if text not in known]
        return self._unchecked[slot]

    @property
    def is_sampled(self) -> bool:
        """Whether any slot so far has had too many combinations to give them all."""
        return any(each.is_sampled for each in self._candidates.values())

    def slot_for(self, name: str, schema: Schema) -> Slot:
        """For a value that no expression reads, such as a tool's result."""
        slot = self._slot(name, schema)
        slot.is_in_call = True
        return slot

    def _slot(self, name: str, schema: Schema) -> Slot:
        return Slot(name, options_of(schema), self._numbers)

    def _declare(self, graph: Graph, *, is_open: bool) -> None:
        flow, variables = graph.flow, self._variables[graph.flow.id]
        own = _working_variables(graph)
        offered = {name: each for name, each in flow.variables.items() if is_open and not each.internal}
        given = self.inputs[flow.id] = Slot("input", [declarations_schema(offered)], self._numbers)
        for name, declared in flow.variables.items():
            if name in offered:
                given.key(name).is_fixed = name in own
            is_given = name in offered and name not in own
            variables[name] = [given.key(name) if is_given else Constant(declared.default)]
        for node in graph.nodes.values():
            self._outputs[flow.id][node.id] = self._declare_output(node)

    def _declare_output(self, node: Node) -> Terms:
        config = node.config
        if node.definition.type == "HUMAN":
            data = self.outputs[node] = Slot("data", [declarations_schema(config.fields)], self._numbers)
            is_named = config.assignees and not any(
                is_template(each) or ":" in each for each in config.assignees
            )
            users = (
                {"enum": list(config.assignees)}
                if is_named
                else {}
                if config.assignees
                else {"const": STARTER}
            )
            by = self.people[node] = self._slot(f"person at {node.id}", _TEXT | {"minLength": 1} | users)
            return [
                Record({"data": [data], "by": [by], "action": [*map(Constant, actions_of(node.definition))]})
            ]
        if node.kind == "INTENT":
            return [Record({"intent": [*map(Constant, config.intents)]})]
        if node.kind == "CHAT":
            data_options = options_of(config.output_schema or {"type": "null"})
            parts = {"text": [_TEXT], "data": data_options}
            schema = {"type": "object", "properties": parts, "required": list(parts)}
            self.outputs[node] = Slot(node.id, [schema], self._numbers)
        elif config.skill is not None:
            self.outputs[node] = self._slot(node.id, self._skills[config.skill].result_schema)
        elif node.kind == "HTTP":
            self.outputs[node] = self._slot(node.id, _REPLY)
            self.outputs[node].key("status").number = 200
        elif node.kind == "EMIT":
            self.outputs[node] = self._slot(node.id, DELIVERY)
        elif config.every is not None:
            self.outputs[node] = self._slot(node.id, {"properties": {"count": {"type": "integer"}}})
        elif config.event is not None:
            self.outputs[node] = self.payloads[config.event]
        return [self.outputs[node]] if node in self.outputs else []

    def _reader(self, graph: Graph, **names: Terms) -> Reader:
        variables, outputs = self._variables[graph.flow.id], self._outputs[graph.flow.id]
        sent_back = [term for edge in graph.backward_edges for term in outputs[edge.source.id]]
        names = {"outputs": [Record(outputs)], "userId": [Constant(STARTER)], **names}
        if "errors" not in graph.flow.variables:
            names["errors"] = [Record({node.id: [self.errors[node]] for node in self._failing[graph]})]
        names["returned"] = [Record({"output": sent_back})]
        return Reader(lambda name: names.get(name) or variables.get(name, []), self._boundaries)

    def _trace(self, graph: Graph) -> None:
        writers = Counter(update.variable for node in graph.nodes.values() for update in node.definition.set)
        for node in sorted(graph.nodes.values(), key=lambda node: -node.onward.bit_count()):
            self._trace_work(graph, node)
            for index, tool in enumerate(node.config.tools):
                self._trace_tool(graph, node, index, tool)
            output = self._outputs[graph.flow.id][node.id]
            self._trace_updates(graph, node, self._reader(graph, output=output), writers)
            for edge in node.routes + node.error_routes:
                if edge.condition is not None:
                    names = {"output": output} if edge in node.routes else {"error": [self.errors[node]]}
                    self._reader(graph, **names).condition(edge.condition)
        self._trace_properties(graph)

    def _trace_work(self, graph: Graph, node: Node) -> None:
        config, outputs = node.config, self._outputs[graph.flow.id]
        written = {key for key, _, _ in expressions_of(node)}
        items = self._reader(graph).template(config.items)
        result = self._results[config.flow] if config.flow else []
        names = {"item": elements(items)} if node.kind == "EACH" else {"last": result} if config.flow else {}
        reader = self._reader(graph, **names, **({"payload": outputs[node.id]} if node.awaited_event else {}))
        for key, text, form in expressions_of(node):
            if key != "when" and form == "condition":
                reader.condition(text)
            elif key not in ("set", "when", "tools") and form == "template":
                terms = reader.template(text)
                if key in ("url", "assignees", "senders", "event", "to", "until", *_PERIODS):
                    use(terms + reader.inserted, "number" if key in _PERIODS else None)
                for slot in slots(terms) if key in ("every", "timeout") else ():
                    slot.number = _USUAL_PERIOD_SECONDS
                for slot in slots(terms) if key == "until" else ():
                    slot.wanted = _DATE
                if key == "until" or key in _PERIODS:
                    demand(terms + reader.inserted, _DATE if key == "until" else _DURATION)
                if key in ("input", "payload") or key in _REQUEST_PARTS:
                    for slot in slots_within(terms + reader.inserted):
                        slot.is_in_call = True
                reader.inserted = []
        given = {name: reader.template(value) for name, value in config.input.items()}
        if config.skill is not None and "input" in written:
            self._trace_arguments(config.skill, given)
        if config.skill or node.kind == "HTTP":
            call = given if config.skill else {"json": reader.template(config.json)}
            self._calls[config.skill or node.id] = limited(
                [Record(call), *self._calls[config.skill or node.id]]
            )
        if config.flow is not None:
            declared = self._program.graphs[config.flow].flow.variables
            for name, terms in given.items():
                if name in declared:
                    self._assign(config.flow, name, use(terms) if declared[name].required else terms)
            for slot in slots(items):
                slot.is_iterated = True
            outputs[node.id] = [Series(result, lengths(items))] if node.kind == "EACH" else result
        if node.kind == "EMIT":
            for flow_id, other in self._program.graphs.items():
                for taker in (each for each in other.nodes.values() if each.awaited_event == config.event):
                    taken = self._outputs[flow_id]
                    taken[taker.id] = limited(reader.template(config.payload) + taken[taker.id])
        if node.is_end:
            outputs[node.id] = reader.template(config.output)
            table, key = (outputs, node.group.id) if node.group else (self._results, graph.flow.id)
            table[key] = limited(outputs[node.id] + table[key])

    def _trace_tool(self, graph: Graph, node: Node, index: int, tool: Tool) -> None:
        if (node, index) not in self.arguments:
            self.arguments[node, index] = self._arguments_of(tool)
        reader = self._reader(graph)
        bound = {name: reader.template(value) for name, value in tool.input.items()}
        for slot in slots_within([*reader.inserted, Record(bound)]):
            slot.is_in_call = True
        arguments: Terms = [self.arguments[node, index], Record(bound)]
        if isinstance(tool.confirm, str):
            self._reader(graph, arguments=arguments).condition(tool.confirm)
        if tool.skill is not None:
            self._calls[tool.skill] = limited(arguments + self._calls[tool.skill])
        elif tool.flow is not None:
            for name in bound.keys() & self._program.graphs[tool.flow].flow.variables.keys():
                self._assign(tool.flow, name, bound[name])

    def _arguments_of(self, tool: Tool) -> Slot:
        """Without those that the flow gives. A flow's share their slots with its input."""
        if tool.flow is not None:
            whole = self.inputs[tool.flow]
        else:
            parameters = self._skills[tool.skill].tool_schema.parameters if tool.skill else {"type": "object"}
            whole = self._slot("arguments", parameters)
        [schema] = whole.schemas
        properties = {k: v for k, v in schema.get("properties", {}).items() if k not in tool.input}
        required = [name for name in schema.get("required", ()) if name not in tool.input]
        slot = Slot("arguments", [schema | {"properties": properties, "required": required}], self._numbers)
        slot.keys, slot.is_in_call = {name: whole.key(name) for name in properties}, True
        return slot

    def _trace_arguments(self, skill: str, given: Mapping[str, Terms]) -> None:
        [parameters] = options_of(self._skills[skill].tool_schema.parameters)
        for name, terms in given.items():
            wanted = [each for each in parameters["properties"].get(name, []) if each.get("type") != "null"]
            for slot in slots(terms) if wanted and wanted != [{}] else ():
                slot.is_used, slot.wanted = True, slot.wanted or wanted[0]
            for option in wanted:
                demand(terms, option)

    def _assign(self, flow_id: str, name: str, terms: Terms) -> None:
        declared = self._program.graphs[flow_id].flow.variables[name]
        kind = declared.type
        for slot in slots(terms):
            slot.suggest(None if kind in ("any", "password") else kind)
            is_text = slot.schemas[0].get("type") == "string"
            if kind == "file" and slot.schemas[0].get("type") != "file":
                link = _LINK if slot.schemas[0].get("items") else {"type": "link"}
                links = {"type": "array", "items": [link], "maxItems": declared.max_files}
                slot.wanted = slot.wanted or (_LINK if is_text else links)
                demand([slot], slot.wanted)
            elif kind == "array" and declared.items not in (None, "any") and slot.kind == "array":
                slot.element().suggest(declared.items)
            elif is_text and kind in ("number", "boolean", "object") and PROSE not in slot.samples:
                slot.samples.append(PROSE)
        self._variables[flow_id][name] = limited(terms + self._variables[flow_id][name])

    def _trace_updates(
        self, graph: Graph, node: Node, reader: Reader, writers: Mapping[str | None, int]
    ) -> None:
        variables, outputs = self._variables[graph.flow.id], self._outputs[graph.flow.id]
        for update in node.definition.set:
            activity, _, key = (update.output or "").partition(".")
            current = variables[update.variable] if update.variable else member(outputs[activity], key)
            terms = reader.template(update.value)
            if update.op in _SIGNS:
                # Unless the flow can repeat the update, an earlier pass's result is not its starting point.
                operands = set() if _can_repeat(graph) else set(slots_within(terms))
                current = [each for each in current if operands.isdisjoint(slots_within([each]))]
                terms = reader.calculate(_SIGNS[update.op], current or [Constant(0)], terms)
            elif update.op == "append":
                terms = [Series(terms, [])]
            elif update.op == "assign" and writers[update.variable] > 1:
                for slot in slots(terms):
                    slot.must_vary = True
            if update.variable is None:
                outputs[activity] = limited([*outputs[activity], Record({key: terms})])
            else:
                self._assign(graph.flow.id, update.variable, terms)

    def _trace_properties(self, graph: Graph) -> None:
        flow = graph.flow
        variables: Terms = [Record(self._variables[flow.id])]
        story: dict[str, Terms] = {
            "inputs": [self.inputs[flow.id]] if graph is self._program.root else variables,
            "variables": variables,
            "result": self._results[flow.id],
            "effects": [Record({name: [Series(calls, [])] for name, calls in self._calls.items()})],
        }
        for each in flow.properties:
            if text := each.holds or each.at_end or each.sometimes:
                hidden = flow.variables if each.holds else ()
                self._reader(graph, **{k: v for k, v in story.items() if k not in hidden}).condition(text)
        for text in self._expectations if graph is self._program.root else ():
            self._reader(graph, **story).condition(text)


def _working_variables(graph: Graph) -> set[str]:
    """The optional variables that the flow counts in, or that it sets before it reads them."""
    writers: dict[str, list[Node]] = defaultdict(list)
    counted = set()
    for node in graph.nodes.values():
        for update in node.definition.set:
            if update.variable and not graph.flow.variables[update.variable].required:
                writers[update.variable].append(node)
                if update.op != "assign" or (update.variable,) in paths_read_by(node):
                    counted.add(update.variable)
    counted = {name for name in counted if graph.flow.variables[name].default is not None}
    read_first = {
        path[0]
        for node in graph.nodes.values()
        for path in paths_read_by(node)
        if path[0] in writers and not any(_precedes(writer, node) for writer in writers[path[0]])
    }
    return counted | (writers.keys() - read_first)


@lru_cache(maxsize=64)
def _can_repeat(graph: Graph) -> bool:
    return bool(graph.backward_edges) or any(
        node.opens_matches or node.definition.join == "EACH" or "RETURN" in node.config.operations
        for node in graph.nodes.values()
    )


def _precedes(one: Node, other: Node) -> bool:
    if one.group is not other.group:
        if one.depth >= other.depth:
            return one.group is not None and _precedes(one.group, other)
        return other.group is not None and _precedes(one, other.group)
    return one.leads_to(other)
