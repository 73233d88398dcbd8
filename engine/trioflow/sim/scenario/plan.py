"""A flow and its scenario, checked against each other and made ready for any number of runs."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trioflow.activities.skills.loading import Skills, load_skills
from trioflow.core.work.jobs import DEFAULT_TIMEOUT_MS
from trioflow.definition.checks.properties import (
    END_NAMES,
    READS_NOTHING,
    effect_names,
    is_constant,
    story_names,
)
from trioflow.definition.expressions.compiling import SYSTEM_NAMES, compile_condition, mentions_in, names_in
from trioflow.definition.graph import Node, Program
from trioflow.definition.kinds import actions_of
from trioflow.definition.reading.documents import Document, Place, read_document, read_text
from trioflow.definition.reading.shapes import fit_document
from trioflow.errors import InvalidInput
from trioflow.runtime.opening import Project
from trioflow.sim.model_script import ModelScript, load_script
from trioflow.sim.scenario.effect_names import recorded_names
from trioflow.sim.scenario.fault_kinds import OTHERS, POINT_OF, POINTS
from trioflow.sim.scenario.inference import Shapes
from trioflow.sim.scenario.office import Office
from trioflow.sim.scenario.recipes import Recipe, checked, compile_recipe
from trioflow.sim.scenario.structs import ActivityScenario, Delay, Latency, PoolScenario, Scenario
from trioflow.sim.virtual.virtual_time import in_lockstep

_POOL_KEYS = PoolScenario.__struct_encode_fields__
DEFAULT_MODEL = "default"
_WORK_KEYS, _PEOPLE_KEYS = ("latency", "output"), ("latency", "actions", "data", "operations")
_CALLING_KINDS = ("SKILL", "HTTP", "CHAT", "INTENT")
_KEYS_BY_KIND = {
    **dict.fromkeys(("SKILL", "HTTP", "EMIT"), (*_WORK_KEYS, "failures")),
    "INTENT": (*_WORK_KEYS, "failures", "tokens"),
    "WAIT": _WORK_KEYS,
    **dict.fromkeys(("CONFIRM", "CHOICE", "FORM"), _PEOPLE_KEYS),
    "CHAT": (*_WORK_KEYS, "actions", "failures", "tokens", "toolCalls"),
    "LISTEN": (*_WORK_KEYS, "signals"),
}


def keys_for(node: Node) -> tuple[str, ...]:
    """What a scenario can say of this activity."""
    return _KEYS_BY_KIND.get(node.kind, ())


class Conduct(Struct):
    """How the world behaves at one activity, or for one skill."""

    written: ActivityScenario = ActivityScenario()
    delay: Delay | None = None
    output: Recipe | None = None
    data: Recipe | None = None
    tool_calls: Recipe | None = None


UNWRITTEN = Conduct()


class Request(Struct, frozen=True):
    """All that another process needs to make the same plan."""

    flow: Path
    scenario: Path | None = None
    skills: str | None = None
    change: tuple[str, Any] | None = None
    """A parameter of the scenario, and the value to give it."""

    def plan(self) -> "Plan":
        if self.flow.is_dir():
            raise InvalidInput(f"{self.flow} is a folder. Name the file of the flow to start.")
        project = Project(self.flow, self.skills)
        if self.scenario is None:
            return Plan(project, Document("scenario", {}), Path())
        document = read_document(str(self.scenario), read_text(self.scenario))
        if self.change is not None:
            _change(document, *self.change)
        return Plan(project, document, self.scenario.parent)


def _change(document: Document, parameter: str, value: Any) -> None:
    owner, rest = document.value, parameter
    pools: Any = owner.setdefault("pools", {}) if isinstance(owner, dict) else None
    # A key may have a dot of its own, as an activity of a child flow has.
    while isinstance(owner, dict) and rest not in owner and "." in rest:
        key = next((key for key in owner if rest.startswith(key + ".")), rest.partition(".")[0])
        if owner is pools and key not in owner and rest.rpartition(".")[2] not in _POOL_KEYS:
            break
        if owner is pools and not isinstance(owner.get(key, {}), dict):
            owner[key] = {"size": owner[key]}
        owner, rest = owner.setdefault(key, {}), rest[len(key) + 1 :]
    if not isinstance(owner, dict):
        raise InvalidInput(f"{document.name} has no parameter {parameter!r:.100} to sweep.")
    if owner is pools and isinstance(owner.get(rest), dict) and not isinstance(value, dict):
        owner, rest = owner[rest], "size"  # The pool keeps its hours, priority and cost.
    owner[rest] = value


class Plan:
    """The flow is the project's first. Files that the scenario names are looked for in `folder`."""

    def __init__(
        self, project: Project, document: Document, folder: Path, stand_ins: Skills | None = None
    ) -> None:
        self.flow_id = next(iter(project.flows))
        self.program = Program(self.flow_id, {key: flow.definition for key, flow in project.flows.items()})
        self.nodes = {
            (flow_id, node.id): node
            for flow_id, g in self.program.graphs.items()
            for node in g.nodes.values()
        }
        self.project = copy.copy(project)
        # Beats cost real time, so there are just a few in the longest time that a call can take.
        timeouts = [node.timeout_ms or 0 for node in self.nodes.values() if node.kind in _CALLING_KINDS]
        heartbeat_seconds = max(DEFAULT_TIMEOUT_MS, *timeouts, 0) / 4_000
        self.project.settings = replace(project.settings, heartbeat_seconds=heartbeat_seconds)
        self.shapes = Shapes(self.program, project.skills)
        self.folder = folder
        self.document = document
        scenario = fit_document(document, Scenario)
        document.raise_problems()
        assert scenario is not None
        self.scenario = scenario
        self.inputs = self._inputs()
        self.people_delay = self._delay(("people",), scenario.people.latency)
        self.model_delay = self._delay(("model",), scenario.model.latency)
        self.activities: dict[tuple[str, str], Conduct] = {}
        self.skills: dict[str, Conduct] = {}
        self.callable_skills = self._stand_ins(stand_ins or {})
        self._read_activities()
        self._read_skills()
        self.expectations = self._expectations()
        self.script: ModelScript | None = None
        if (script := scenario.model.script) is not None:
            self.script = checked(self.document, ("model", "script"), lambda: load_script(folder / script))
        variables = (name for graph in self.program.graphs.values() for name in graph.flow.variables)
        self.office = Office(document, scenario, {*variables, *SYSTEM_NAMES, "outputs", "activity"})
        self._check_the_rest()
        document.raise_problems()

    def label(self, flow_id: str, activity: str) -> str:
        """How a scenario and a report name an activity."""
        return activity if flow_id == self.flow_id else f"{flow_id}.{activity}"

    def _known(self, place: Place, kind: str, valid: Any) -> bool:
        if place[-1] not in valid:
            self.document.report_unknown(place, kind, str(place[-1]), valid)
        return place[-1] in valid

    def _delay(self, place: Place, latency: Latency | None) -> Delay | None:
        return (
            None if latency is None else checked(self.document, (*place, "latency"), lambda: Delay(latency))
        )

    def _inputs(self) -> Recipe:
        declared = [name for name, each in self.program.root.flow.variables.items() if not each.internal]
        return self._record(("inputs",), self.scenario.inputs, "input", declared, ("instance",))

    def _record(
        self, place: Place, written: dict[str, Any], noun: str, valid: Any, names: tuple[str, ...]
    ) -> Recipe:
        members = {
            key: compile_recipe(self.document, (*place, key), value, names)
            for key, value in written.items()
            if self._known((*place, key), noun, valid)
        }
        return lambda dice, scope: {key: member(dice, scope) for key, member in members.items()}

    def _conduct(self, place: Place, written: ActivityScenario) -> Conduct:
        conduct = Conduct(written, self._delay(place, written.latency))
        if written.output is not None:
            conduct.output = compile_recipe(self.document, (*place, "output"), written.output, ("input",))
        if written.tool_calls is not None:
            conduct.tool_calls = compile_recipe(self.document, (*place, "toolCalls"), written.tool_calls, ())
        return conduct

    def _read_activities(self) -> None:
        by_label = {self.label(*key): key for key in self.nodes}
        for label, written in self.scenario.activities.items():
            if self._known(place := ("activities", label), "activity", by_label):
                node = self.nodes[by_label[label]]
                conduct = self.activities[by_label[label]] = self._conduct(place, written)
                conduct.data = self._record((*place, "data"), written.data, "field", node.config.fields, ())
                self._check_activity(place, node, written)

    def _check_activity(self, place: Place, node: Node, written: ActivityScenario) -> None:
        taken = keys_for(node)
        for key in msgspec.to_builtins(written):
            if key not in taken:
                takes = f"it takes {', '.join(taken)}" if taken else "nothing outside the engine acts there"
                self.document.report((*place, key), f"this means nothing for a {node.kind} activity; {takes}")
        actions = ("approve", "reject") if node.kind == "CHAT" else actions_of(node.definition)
        for action in written.actions:
            self._known((*place, "actions", action), "action", actions)
        for name in written.operations:
            self._known((*place, "operations", name), "operation", ["SEND", *node.config.operations])
        self._check_weights((*place, "actions"), written.actions)

    def _check_weights(self, place: Place, weights: Mapping[Any, float]) -> None:
        if weights and not any(weights.values()):
            self.document.report(place, "at least one weight must be above zero")

    def _stand_ins(self, given: Skills) -> Skills:
        if (file := self.scenario.stand_ins) is not None:
            given = (
                checked(self.document, ("standIns",), lambda: load_skills(self.folder / file, ())) or {}
            ) | given
            if not given and not self.document.is_faulty(("standIns",)):
                self.document.report(("standIns",), f"{file} has no function marked with @trioflow.skill")
        for name in given:
            if name not in self.project.skills:
                self.document.report_unknown(("standIns",), "skill", name, self.project.skills)
        self._running = list(given.values())
        return {name: in_lockstep(each) for name, each in given.items()}

    def _read_skills(self) -> None:
        for name, written in self.scenario.skills.items():
            if not self._known(place := ("skills", name), "skill", self.project.skills):
                continue
            if written.run + (written.output is not None) + (name in self.callable_skills) > 1:
                self.document.report(place, "a skill has only one of `run`, `output` and a stand-in")
            if written.run:
                self._running.append(self.project.skills[name])
                self.callable_skills[name] = in_lockstep(self.project.skills[name])
            as_activity = ActivityScenario(
                latency=written.latency, output=written.output, failures=written.failures
            )
            self.skills[name] = self._conduct(place, as_activity)

    def _expectations(self) -> dict[str, Callable[[Any], bool]]:
        compiled, root = {}, self.program.root
        flows = {key: graph.flow for key, graph in self.program.graphs.items()}
        invented = effect_names(root.flow, flows)
        recorded = recorded_names(self._running) if self.scenario.expect else None
        effects = None if invented is None or recorded is None else invented | recorded
        for index, text in enumerate(self.scenario.expect):
            if condition := checked(self.document, ("expect", index), partial(compile_condition, text)):
                compiled[text] = condition
                if is_constant(text):
                    self.document.report(("expect", index), READS_NOTHING)
                paths = mentions_in(text, "condition").paths
                named = [*story_names(text, root.flow, effects)]
                named += [("name", name, END_NAMES) for name in sorted(names_in(text, "condition"))]
                named += [("activity", p[1], root.nodes) for p in paths if p[0] == "outputs" and p[1:]]
                for kind, name, valid in named:
                    if valid is not None and name not in valid:
                        self.document.report_unknown(("expect", index), kind, name, valid)
        return compiled

    def _check_the_rest(self) -> None:
        scenario = self.scenario
        for kind in scenario.faults:
            self._known(("faults", kind), "fault", [*POINT_OF, OTHERS])
        for kinds in POINTS.values():
            if sum(scenario.faults.get(kind, 0) for kind in kinds) > 1:
                self.document.report(("faults",), f"the rates of {', '.join(kinds)} add up to more than 1")
        served = [self.label(*key) for key, node in self.nodes.items() if node.kind in _KEYS_BY_KIND]
        for graph in self.program.graphs.values():
            served += graph.guards.assignees
        served += [name for node in self.nodes.values() for name in node.config.assignees]
        for name in scenario.pools:
            self._known(("pools", name), "assignee, activity or skill", {*served, *self.project.skills})
        self._check_weights(("people", "escalations"), scenario.people.escalations)
        asking = (node.config.delegate_agent or node.config for node in self.nodes.values())
        models = {DEFAULT_MODEL, *(each.model for each in asking if each.model)}
        for name in scenario.model.prices:
            self._known(("model", "prices", name), "model", models)
