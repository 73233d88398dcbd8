"""A flow's `properties`, checked as one story unfolds. Whoever runs it tells a monitor what happens."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext, RunNames
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ids import is_within
from trioflow.core.state.jobs import Job
from trioflow.definition.expressions.compiling import ExpressionError, KeyPath, compile_condition, mentions_in
from trioflow.definition.expressions.values import look_up, plain
from trioflow.definition.graph import Node, Program
from trioflow.definition.structs import Property

_CALLING_KINDS = ("SKILL", "HTTP", "CALL", "EACH", "LOOP", "SCENE_GROUP")
_QUOTED_CHARS = 80


class Entry(NamedTuple):
    instance: str
    name: str
    """`inputs`, `operations`, `escalations`, `effects.NAME`, or `once.INDEX` for an `atMostOnce`."""
    value: Any
    key: str = ""
    """The idempotency key under which a call cannot take effect again."""


class Breach(Struct, frozen=True):
    flow_id: str
    index: int
    """Of the property."""
    activity: str | None
    message: str


def condition_of(each: Property) -> str | None:
    return each.holds or each.at_end or each.sometimes


def paths_of(each: Property) -> tuple[KeyPath, ...]:
    text = condition_of(each)
    return () if text is None else mentions_in(text, "condition").paths


class Properties:
    """Those of one program, with which of them have applied in any story so far."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.applied: set[tuple[str, int]] = set()
        self.by_activity: dict[Node, list[tuple[int, Property]]] = defaultdict(list)
        self.paths: set[KeyPath] = set()
        for graph in program.graphs.values():
            for index, each in enumerate(graph.flow.properties):
                self.paths.update(path[:2] for path in paths_of(each))
                if activity := each.before or each.at_most_once or each.may_escalate:
                    self.by_activity[graph.nodes[activity]].append((index, each))
        self._names = {path[0] for path in self.paths}

    def reads(self, name: str, key: str | None = None) -> bool:
        """Whether any condition reads this name, or this key of it."""
        return name in self._names if key is None else not self.paths.isdisjoint([(name,), (name, key)])

    def never_applied(self, flow_id: str) -> Iterator[Breach]:
        flow = self.program.graphs[flow_id].flow
        for index, each in enumerate(flow.properties):
            if (flow.id, index) not in self.applied:
                if each.sometimes:
                    why = f"`{each.sometimes}` is true at no end."
                elif each.may_escalate:
                    why = f"This property never applied: {each.may_escalate!r} never meets {each.reason}."
                elif each.at_end:
                    why = "This property never applied: the flow never ends."
                else:
                    what = "starts" if each.before else "takes effect"
                    why = f"This property never applied: {each.before or each.at_most_once!r} never {what}."
                yield Breach(flow.id, index, each.before or each.at_most_once or each.may_escalate, why)


class Monitor:
    """`entries` are the story so far. They hold only what some property reads."""

    def __init__(self, properties: Properties, entries: tuple[Entry, ...] = ()) -> None:
        self._properties = properties
        self.entries = entries
        self.breaches: list[Breach] = []

    def instance_began(self, decision: Decision, instance: InstanceState) -> None:
        if self._properties.reads("inputs"):
            given = deepcopy(decision.secrets.unseal(instance.variables))
            read = {name: value for name, value in given.items() if self._properties.reads("inputs", name)}
            self.entries += (Entry(instance.id, "inputs", read),)

    def operated(self, instance: InstanceState, operation: str) -> None:
        if self._properties.reads("operations"):
            self.entries += (Entry(instance.id, "operations", operation),)

    def escalated(self, ctx: RunContext, reason: str) -> bool:
        """Whether a property says that it is meant."""
        if self._properties.reads("escalations"):
            self.entries += (Entry(ctx.instance.id, "escalations", reason),)
        meant = [
            index for index, each in self._properties.by_activity.get(ctx.node, ()) if each.reason == reason
        ]
        self._properties.applied.update((ctx.instance.flow_id, index) for index in meant)
        return bool(meant)

    def is_meant(self, node: Node, reason: str) -> bool:
        return any(each.reason == reason for _, each in self._properties.by_activity.get(node, ()))

    def activity_started(self, ctx: RunContext) -> None:
        for index, each in self._properties.by_activity.get(ctx.node, ()):
            if each.holds is not None:
                story = self._story_names(ctx.decision, ctx.instance)
                own = {"outputs", *ctx.graph.flow.variables}
                names = _Names({name: value for name, value in story.items() if name not in own}, ctx.names())
                self._require(
                    ctx.instance, index, each.holds, names, ctx.node.id, f"as {ctx.node.name!r} starts"
                )

    def activity_completed(self, ctx: RunContext) -> None:
        """An activity that can call nothing takes effect by completing."""
        if ctx.node.kind not in _CALLING_KINDS and not ctx.node.config.tools:
            self._took_effect(ctx, ctx.node, ctx.node.id, "")

    def call_succeeded(self, ctx: RunContext, job: Job, *, is_effect: bool) -> None:
        """Of a skill, a request or an MCP tool. A service is taken to honour the key of idempotent work."""
        name = ctx.node.id if job.kind == "http" else job.name
        key = job.key if is_effect and job.idempotent else ""
        if self._properties.reads("effects", name) and not self._has(f"effects.{name}", key):
            details = ctx.decision.secrets.unseal_without_signatures(job.input)
            self.entries += (Entry(ctx.instance.id, f"effects.{name}", details, key),)
        if ctx.node.kind in ("SKILL", "HTTP") and not is_effect:
            self._took_effect(ctx, ctx.node, name, key)
        elif is_effect:
            for around, node in _activities_around(ctx):
                if node.definition.type != "HUMAN":
                    self._took_effect(around, node, f"{ctx.node.id}.{name}", key)

    def instance_ended(self, decision: Decision, instance: InstanceState) -> None:
        for index, each in enumerate(decision.graph(instance).flow.properties):
            if (text := each.at_end or each.sometimes) is None:
                continue
            unseal = decision.secrets.unseal
            names = self._story_names(decision, instance)
            names |= {
                "status": instance.status,
                "result": unseal(instance.result),
                "error": unseal(instance.error),
            }
            if each.at_end:
                self._require(instance, index, text, names, None, f"when the flow has {instance.status}")
            elif _judge(text, names) is True:
                self._properties.applied.add((instance.flow_id, index))

    def _has(self, name: str, key: str) -> bool:
        return bool(key) and any(each.name == name and each.key == key for each in self.entries)

    def _took_effect(self, ctx: RunContext, node: Node, work: str, key: str) -> None:
        for index, each in self._properties.by_activity.get(node, ()):
            if each.at_most_once and not self._has(name := f"once.{index}", key):
                self._properties.applied.add((ctx.instance.flow_id, index))
                entry = Entry(ctx.instance.id, name, work, key)
                if any(earlier[:3] == entry[:3] for earlier in self.entries):
                    message = f"{node.name!r} takes effect twice, and `atMostOnce` allows it once."
                    self.breaches.append(Breach(ctx.instance.flow_id, index, node.id, message))
                self.entries += (entry,)

    def _story_names(self, decision: Decision, instance: InstanceState) -> dict[str, Any]:
        listed: dict[str, list[Any]] = defaultdict(list)
        effects: dict[str, list[Any]] = defaultdict(list)
        for entry in self.entries:
            if is_within(entry.instance, instance.id):
                name, _, key = entry.name.partition(".")
                (effects[key] if name == "effects" else listed[name]).append(entry.value)
        unseal = decision.secrets.unseal
        return {
            "inputs": next(iter(listed["inputs"]), {}),
            "variables": unseal(decision.variables(instance).to_store_record()),
            "outputs": {run.activity: unseal(run.output) for run in instance.runs.values() if run.produced},
            "effects": effects,
            "escalations": listed["escalations"],
            "operations": listed["operations"],
        }

    def _require(
        self, instance: InstanceState, index: int, text: str, names: Any, activity: str | None, when: str
    ) -> None:
        self._properties.applied.add((instance.flow_id, index))
        if (verdict := _judge(text, names)) is not True:
            problem = (
                f"`{text}` is false {when}" if verdict is False else f"A property fails {when}, {verdict}"
            )
            message = f"{problem}.{values_read(text, names)}"
            self.breaches.append(Breach(instance.flow_id, index, activity, message))


class _Names(Struct):
    story: dict[str, Any]
    run: RunNames

    def __getitem__(self, name: str) -> Any:
        return self.story[name] if name in self.story else self.run[name]


def _judge(text: str, names: Any) -> bool | ExpressionError:
    try:
        return compile_condition(text)(names)
    except ExpressionError as error:
        return error


def values_read(text: str, names: Any) -> str:
    """A sentence with the value of each name that the condition reads."""
    shown = []
    for path in dict.fromkeys(mentions_in(text, "condition").paths):
        try:
            value = names[path[0]]
            for key in path[1:]:
                value = look_up(value, key)
            written = msgspec.json.encode(plain(value)).decode()
        except (KeyError, ExpressionError):
            written = "missing"
        shown.append(f"{'.'.join(path)} is {written[:_QUOTED_CHARS]}{'…' * (len(written) > _QUOTED_CHARS)}")
    return f" Here {', '.join(shown)}." if shown else ""


def _activities_around(ctx: RunContext) -> Iterator[tuple[RunContext, Node]]:
    """The run's own activity, its groups, and the same for the run that started its instance."""
    node: Node | None = ctx.node
    while node is not None:
        yield ctx, node
        node = node.group
    if (parent := ctx.instance.parent) is not None:
        yield from _activities_around(RunContext.at(ctx.decision, parent.instance, parent.run))
