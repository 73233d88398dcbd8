"""A scenario from the recordings of many runs of one flow."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import pairwise
from statistics import fmean
from typing import Any, get_args

from trioflow.core.kinds.agents import TOOL_ACTIONS
from trioflow.core.state.facts.routing import Finished
from trioflow.core.state.facts.work import Subscribed
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.messages import TurnResult, Usage
from trioflow.core.state.tasks import Task
from trioflow.definition.graph import Node
from trioflow.definition.kinds import actions_of
from trioflow.sim.recorded.recording import Recording, Wait
from trioflow.sim.recorded.results import Answer, Output
from trioflow.sim.recorded.timing import Sample, arrivals_of, latency_of
from trioflow.sim.recorded.values import one_of, recipe_for, steers
from trioflow.sim.scenario.plan import Plan, keys_for
from trioflow.sim.scenario.shapes import Shape
from trioflow.sim.scenario.structs import MAX_SIGNALS, EscalationAnswer


@dataclass
class _Seen:
    """All that happened at one activity, or with one skill or tool."""

    ended: list[Sample] = field(default_factory=list)
    open_since_ms: list[int] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    attempts: Counter[str] = field(default_factory=Counter)
    actions: Counter[str] = field(default_factory=Counter)
    operations: Counter[str] = field(default_factory=Counter)
    usage: list[Usage] = field(default_factory=list)
    tool_calls: Counter[tuple[tuple[str, ...], ...]] = field(default_factory=Counter)
    subscriptions: int = 0


class Learner:
    """Activities are matched by id, so runs of an earlier version of the flow count too."""

    def __init__(self, plan: Plan) -> None:
        self.starts_ms: list[int] = []
        self.durations: list[float] = []
        """In seconds, of the runs that have ended."""
        self.routes: Counter[tuple[str, str | None, str]] = Counter()
        self._plan = plan
        self._latest_ms = 0
        self._inputs: dict[str, list[Any]] = defaultdict(list)
        self._activities: dict[tuple[str, str], _Seen] = defaultdict(_Seen)
        self._skills: dict[str, _Seen] = defaultdict(_Seen)
        self._people = _Seen()

    def take(self, recording: Recording) -> None:
        plan, began_ms = self._plan, recording.origin.started_at_ms
        self.starts_ms.append(began_ms)
        self._latest_ms = max(self._latest_ms, recording.now_ms)
        if recording.ended is not None:
            self.durations.append((recording.ended.at_ms - began_ms) / 1000)
        for name, declared in plan.program.root.flow.variables.items():
            if (
                name in recording.inputs
                and not declared.internal
                and steers(plan.shapes.variables[plan.flow_id].key(name))
            ):
                self._inputs[name].append(recording.inputs[name])
        for fact in (fact for facts in recording.entries for fact in facts if isinstance(fact, Finished)):
            place = recording.places.runs[fact.run]
            self.routes.update(
                (place.flow_id, place.activity, target) for target in fact.took if not fact.jumped
            )
        turns: dict[int, list[tuple[str, ...]]] = defaultdict(list)
        for wait in recording.waits:
            if (node := plan.nodes.get(wait.place[1:])) is None:
                continue
            if isinstance(wait.subject, Job):
                self._take_call(wait, wait.subject, node, turns[wait.subject.run])
            elif isinstance(wait.subject, Task):
                self._take_task(wait, wait.subject)
            elif isinstance(wait.subject, Subscribed):
                self._take_subscription(wait, node, recording)
        for place, _, payload in recording.payloads:
            self._activities[place[1:]].outputs.append(payload)

    def _take_call(self, wait: Wait, job: Job, node: Node, turns: list[tuple[str, ...]]) -> None:
        is_own = not job.part or (job.kind == "model" and node.definition.type != "HUMAN")
        if not is_own and (job.kind != "skill" or job.name not in self._plan.project.skills):
            return
        seen, result = self._activities[wait.place[1:]] if is_own else self._skills[job.name], wait.result
        timed_out = isinstance(result, Failure) and (wait.ended_ms or 0) - wait.began_ms >= job.timeout_ms
        _time(seen, wait, was_cut_short=timed_out or not isinstance(result, Output | Failure))
        if isinstance(result, Failure) and not timed_out:
            seen.attempts["retryable" if result.retryable else "final"] += 1
        elif isinstance(result, Output):
            seen.attempts["succeeded"] += 1
            if isinstance(turn := result.value, TurnResult):
                _take_turn(seen, turn, node, turns)
            elif is_own:
                seen.outputs.append(result.value)

    def _take_task(self, wait: Wait, task: Task) -> None:
        own, answer = self._activities[wait.place[1:]], wait.result
        is_own = task.trip is None and not task.part
        _time(own if is_own else self._people, wait, was_cut_short=answer is None)
        if not isinstance(answer, Answer):
            return
        if task.trip is not None:
            self._people.operations[answer.entry["operation"]] += 1
            return
        own.operations[answer.entry["operation"]] += 1
        if action := answer.entry.get("action"):
            own.actions[action] += 1
        if is_own and answer.data is not None:
            own.outputs.append(answer.data["data"])

    def _take_subscription(self, wait: Wait, node: Node, recording: Recording) -> None:
        seen = self._activities[wait.place[1:]]
        seen.subscriptions += 1
        if node.kind != "LISTEN":
            _time(seen, wait, was_cut_short=wait.result is None)
            return
        until_ms = wait.ended_ms or recording.now_ms
        taken = (
            at
            for place, at, _ in recording.payloads
            if place == wait.place and wait.began_ms <= at <= until_ms
        )
        seen.ended += [
            ((later - earlier) / 1000, False) for earlier, later in pairwise([wait.began_ms, *taken])
        ]

    def scenario(self, zone: tzinfo) -> dict[str, Any]:
        plan, variables = self._plan, self._plan.shapes.variables[self._plan.flow_id]
        answers = {
            name: count
            for name, count in self._people.operations.items()
            if name in get_args(EscalationAnswer)
        }
        return _without_blanks(
            arrivals=arrivals_of(self.starts_ms, zone),
            inputs={name: recipe_for(values, variables.key(name)) for name, values in self._inputs.items()},
            activities=_without_blanks(
                **{plan.label(*key): self._activity(key) for key in plan.nodes if key in self._activities}
            ),
            skills={
                name: _without_blanks(latency=self._latency(seen), failures=_failures(seen))
                for name, seen in self._skills.items()
            },
            people=_without_blanks(latency=self._latency(self._people), escalations=answers),
        )

    def _latency(self, seen: _Seen) -> Any:
        samples = seen.ended + [((self._latest_ms - since) / 1000, True) for since in seen.open_since_ms]
        return latency_of(samples) if samples else None

    def _activity(self, key: tuple[str, str]) -> dict[str, Any]:
        seen, node = self._activities[key], self._plan.nodes[key]
        shape = self._plan.shapes.outputs[key[0]].key(node.id)
        actions = TOOL_ACTIONS if node.kind == "CHAT" else actions_of(node.definition)
        operations = {
            name: seen.operations[name] for name in ("SEND", *node.config.operations) if seen.operations[name]
        }
        tokens = [
            round(fmean(counts))
            for counts in zip(
                *((each.prompt_tokens, each.completion_tokens) for each in seen.usage), strict=True
            )
        ]
        learnt = _without_blanks(
            latency=self._latency(seen),
            failures=_failures(seen),
            actions={action: seen.actions[action] for action in actions if seen.actions[action]},
            operations=operations if operations.keys() - {"SEND"} else None,
            data=_form(seen, node, shape.key("data")) if node.config.fields else None,
            output=recipe_for(seen.outputs, shape) if seen.outputs and steers(shape) else None,
            tokens=dict(zip(("input", "output"), tokens, strict=False)),
            signals=min(round(len(seen.outputs) / seen.subscriptions), MAX_SIGNALS)
            if seen.subscriptions
            else None,
        )
        if seen.tool_calls and node.config.tools:
            learnt["toolCalls"] = one_of(
                [([*map(list, turns)], count) for turns, count in seen.tool_calls.items()]
            )
        return {name: value for name, value in learnt.items() if name in keys_for(node)}


def _time(seen: _Seen, wait: Wait, *, was_cut_short: bool) -> None:
    if wait.ended_ms is None:
        seen.open_since_ms.append(wait.began_ms)
    else:
        seen.ended.append(((wait.ended_ms - wait.began_ms) / 1000, was_cut_short))


def _take_turn(seen: _Seen, turn: TurnResult, node: Node, turns: list[tuple[str, ...]]) -> None:
    """`turns` are the tools of the run's earlier turns."""
    seen.usage.append(turn.usage)
    # A simulated MCP server has one tool in place of those that the flow does not name.
    tools = node.config.tools
    named = {tool.skill or tool.flow or tool.tool for tool in tools}
    unnamed = next((f"{tool.mcp}_tool" for tool in tools if tool.mcp and not tool.tool), None)
    called = (
        call.own_name if call.own_name in named else unnamed for call in turn.calls if call.problem is None
    )
    if names := tuple(filter(None, called)):
        turns.append(names)
    elif not turn.calls and turn.miss is None:
        seen.tool_calls[tuple(turns)] += 1
        seen.outputs.append(
            turn.data
            if node.kind == "INTENT"
            else {"text": turn.message.get("content") or "", "data": turn.data}
        )


def _form(seen: _Seen, node: Node, record: Shape) -> dict[str, Any]:
    given = {name: [each[name] for each in seen.outputs if name in each] for name in node.config.fields}
    return {
        name: recipe_for(values, record.key(name))
        for name, values in given.items()
        if values and steers(record.key(name))
    }


def _failures(seen: _Seen) -> dict[str, float]:
    total = seen.attempts.total()
    return {
        kind: math.floor(seen.attempts[kind] / total * 1e5) / 1e5
        for kind in ("retryable", "final")
        if seen.attempts[kind]
    }


def _without_blanks(**members: Any) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value is not None and value != {}}
