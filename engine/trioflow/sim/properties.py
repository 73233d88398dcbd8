"""A flow's `properties`, checked as one story unfolds. Whoever runs it tells a monitor what happens."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import combinations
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
from trioflow.definition.graph import Node, Program, with_groups
from trioflow.definition.structs import Property

_CALLING_KINDS = ("SKILL", "HTTP", "CALL", "EACH", "LOOP", "SCENE_GROUP")
_QUOTED_CHARS = 80
_MAX_DOUBTS_COMBINED = 8


class Entry(NamedTuple):
    instance: str
    name: str
    """`inputs`, `operations`, `escalations`, `effects.NAME`, or `once.INDEX` for an `atMostOnce`."""
    value: Any
    key: str = ""
    """The idempotency key under which a call cannot take effect again."""
    doubted: str = ""
    """The name of the activity that made the call, if the call may or may not have taken effect."""


class Call(NamedTuple):
    """Of a skill, a request or an MCP tool."""

    ctx: RunContext
    job: Job
    is_effect: bool

    @property
    def name(self) -> str:
        return self.ctx.node.id if self.job.kind == "http" else self.job.name

    @property
    def key(self) -> str:
        """A service is taken to honour the key of idempotent work."""
        return self.job.key if self.is_effect and self.job.idempotent else ""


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
        self._once = {n for n, own in self.by_activity.items() if any(each.at_most_once for _, each in own)}

    def counts_calls(self, node: Node, name: str) -> bool:
        """Whether it can matter to a property that this activity's call to `name` took effect."""
        is_in_child = self.program.root.nodes.get(node.id) is not node
        return (
            self.reads("effects", name)
            or not self._once.isdisjoint(with_groups(node))
            or (is_in_child and any(each.kind not in ("SKILL", "HTTP") for each in self._once))
        )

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

    def activity_started(self, ctx: RunContext, under_way: Iterable[Call] = ()) -> None:
        """Each call that is `under_way` may have taken effect already."""
        conditions = [(i, p.holds) for i, p in self._properties.by_activity.get(ctx.node, ()) if p.holds]
        if not conditions:
            return
        entries, own = self.entries, {"outputs", *ctx.graph.flow.variables}
        for call in under_way:
            entries = self._with_call(entries, call, call.ctx.node.name)
        for index, text in conditions:
            cases = (
                (
                    _Names({name: value for name, value in story.items() if name not in own}, ctx.names()),
                    taken,
                )
                for story, taken in _stories(ctx.decision, ctx.instance, entries, text)
            )
            self._require(ctx.instance, index, text, cases, ctx.node.id, f"as {ctx.node.name!r} starts")

    def activity_completed(self, ctx: RunContext) -> None:
        """An activity that can call nothing takes effect by completing."""
        if ctx.node.kind not in _CALLING_KINDS and not ctx.node.config.tools:
            self._took_effect(ctx, ctx.node, ctx.node.id, "")

    def call_succeeded(self, ctx: RunContext, job: Job, *, is_effect: bool) -> None:
        self._count(Call(ctx, job, is_effect), "")

    def call_given_up(self, call: Call) -> None:
        """It was cut short or got no answer, so the properties must hold whether or not it took effect."""
        self._count(call, call.ctx.node.name)

    def counts(self, call: Call) -> bool:
        return self._properties.counts_calls(call.ctx.node, call.name)

    def instance_ended(self, decision: Decision, instance: InstanceState) -> None:
        for index, each in enumerate(decision.graph(instance).flow.properties):
            if (text := each.at_end or each.sometimes) is None:
                continue
            unseal = decision.secrets.unseal
            end = {
                "status": instance.status,
                "result": unseal(instance.result),
                "error": unseal(instance.error),
            }
            cases = (
                (story | end, taken) for story, taken in _stories(decision, instance, self.entries, text)
            )
            if each.at_end:
                self._require(instance, index, text, cases, None, f"when the flow has {instance.status}")
            elif any(_judge(text, names) is True for names, _ in cases):
                self._properties.applied.add((instance.flow_id, index))

    def _count(self, call: Call, doubted: str) -> None:
        ctx = call.ctx
        self.entries = self._with_call(self.entries, call, doubted)
        if ctx.node.kind in ("SKILL", "HTTP") and not call.is_effect:
            self._took_effect(ctx, ctx.node, call.name, call.key, doubted)
        elif call.is_effect:
            for around, node in _activities_around(ctx):
                if node.definition.type != "HUMAN":
                    self._took_effect(around, node, f"{ctx.node.id}.{call.name}", call.key, doubted)

    def _with_call(self, entries: tuple[Entry, ...], call: Call, doubted: str) -> tuple[Entry, ...]:
        if not self._properties.reads("effects", call.name):
            return entries
        details = call.ctx.decision.secrets.unseal_without_signatures(call.job.input)
        return _with(entries, Entry(call.ctx.instance.id, f"effects.{call.name}", details, call.key, doubted))

    def _took_effect(self, ctx: RunContext, node: Node, work: str, key: str, doubted: str = "") -> None:
        for index, each in self._properties.by_activity.get(node, ()):
            if not each.at_most_once:
                continue
            entry, before = Entry(ctx.instance.id, f"once.{index}", work, key, doubted), self.entries
            self.entries = _with(before, entry)
            self._properties.applied.add((ctx.instance.flow_id, index))
            alike = [other for other in self.entries if other[:3] == entry[:3]]
            if self.entries is not before and len(alike) > 1:
                likeliest = sorted(alike, key=lambda other: other.doubted)[:2]
                message = f"{node.name!r} takes effect twice, and `atMostOnce` allows it once."
                self.breaches.append(
                    Breach(ctx.instance.flow_id, index, node.id, message + _supposing(likeliest))
                )

    def _require(
        self,
        instance: InstanceState,
        index: int,
        text: str,
        cases: Iterable[tuple[Any, Sequence[Entry]]],
        activity: str | None,
        when: str,
    ) -> None:
        """Each case has the names to read, and the calls in doubt that it takes to have had their effect."""
        self._properties.applied.add((instance.flow_id, index))
        for names, taken in cases:
            if (verdict := _judge(text, names)) is not True:
                problem = (
                    f"`{text}` is false {when}" if verdict is False else f"A property fails {when}, {verdict}"
                )
                message = f"{problem}.{values_read(text, names)}{_supposing(taken)}"
                self.breaches.append(Breach(instance.flow_id, index, activity, message))
                return


def _with(entries: tuple[Entry, ...], new: Entry) -> tuple[Entry, ...]:
    """Calls under one key count once, and a success among them ends the doubt."""
    same = next((each for each in entries if new.key and (each.name, each.key) == (new.name, new.key)), None)
    if same is not None and (new.doubted or not same.doubted):
        return entries
    return (*(each for each in entries if each is not same), new)


def _stories(
    decision: Decision, instance: InstanceState, entries: Iterable[Entry], text: str
) -> Iterator[tuple[dict[str, Any], Sequence[Entry]]]:
    """The names that a condition can read, for each choice of the calls in doubt that took effect."""
    own = [each for each in entries if is_within(each.instance, instance.id)]
    read = {".".join(path[:2]) for path in mentions_in(text, "condition").paths}
    doubts = [
        at for at, each in enumerate(own) if each.doubted and read & {each.name, each.name.partition(".")[0]}
    ]
    unseal = decision.secrets.unseal
    state = {
        "variables": unseal(decision.variables(instance).to_store_record()),
        "outputs": {run.activity: unseal(run.output) for run in instance.runs.values() if run.produced},
    }
    for taken in _choices_among(doubts):
        listed: dict[str, list[Any]] = defaultdict(list)
        effects: dict[str, list[Any]] = defaultdict(list)
        for at, entry in enumerate(own):
            if not entry.doubted or at in taken:
                name, _, key = entry.name.partition(".")
                (effects[key] if name == "effects" else listed[name]).append(entry.value)
        story = {
            "inputs": next(iter(listed["inputs"]), {}),
            "effects": effects,
            "escalations": listed["escalations"],
            "operations": listed["operations"],
        }
        yield state | story, [own[at] for at in taken]


def _choices_among(doubts: list[int]) -> Iterator[Sequence[int]]:
    """The smallest first. Of too many to combine, each alone and the first two, three and so on."""
    for size in range(len(doubts) + 1):
        is_affordable = size < 2 or len(doubts) <= _MAX_DOUBTS_COMBINED
        yield from combinations(doubts, size) if is_affordable else [doubts[:size]]


def _supposing(entries: Iterable[Entry]) -> str:
    names = [repr(each.doubted) for each in entries if each.doubted]
    calls = "a call" if len(names) == 1 else f"{len(names)} calls"
    by = " and ".join(dict.fromkeys(names))
    return f" This counts {calls} by {by} that had no answer, but may have taken effect." if names else ""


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
    yield from ((ctx, node) for node in with_groups(ctx.node))
    if (parent := ctx.instance.parent) is not None:
        yield from _activities_around(RunContext.at(ctx.decision, parent.instance, parent.run))
