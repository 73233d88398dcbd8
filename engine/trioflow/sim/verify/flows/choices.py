"""All that can happen next in a state.

Answers, results, awaited signals and deadlines are the usual course of a flow. Anything else is *unusual*,
and a story has only so many such steps.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from trioflow.activities.skills.loading import Skills
from trioflow.core.decision import Decision
from trioflow.core.flow.jumps import special_targets
from trioflow.core.people.tasks import task_return_targets
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.jobs import Job, Timer
from trioflow.core.state.tasks import Task
from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.graph import Node
from trioflow.definition.kinds import actions_of
from trioflow.sim.values import Slot, Values
from trioflow.sim.values.scalars import is_number
from trioflow.sim.verify.flows.futures import Futures
from trioflow.sim.verify.flows.steps import Step, label_of, open_tasks, recallable_tasks

Owner = tuple[int, int]
"""An instance's key and a run's id."""
_USUAL_ERRORS = {
    "skill": "FinalError",
    "http": "HttpError",
    "model": "ModelError",
    "source": "FinalError",
    "signal": "SignalRefused",
}
_ENGINE_ERRORS = ("ExpressionError", "ChildFailed", "GuardTripped")
_TIMER_NAMES = {"deadline": "deadline passes", "advance": "time is up", "repeat": "time comes round"}
_MAX_USUAL_COUNT = 10


class Choice(NamedTuple):
    step: Step
    owner: Owner | None
    """The one run that it concerns."""
    is_unusual: bool = False


class Choices:
    def __init__(self, values: Values, skills: Skills, futures: Mapping[str, Futures]) -> None:
        self._values, self._futures = values, futures
        self._result = cache(lambda name: values.slot_for(name, skills[name].result_schema if name else {}))

    def in_state(self, decision: Decision, failed: frozenset[str]) -> Iterator[Choice]:
        """`failed` are the activities whose work has failed before, which is then no longer unusual."""
        for job, ctx, base in _numbered(decision, decision.family.jobs.values(), "succeed"):
            if job.kind != "source":  # What it delivers is offered as its subscription's signals.
                yield from self._outcomes(ctx, job, base)
            yield from self._failures(ctx, job, base, is_unusual=base["activity_id"] not in failed)
        for task, ctx, base in _numbered(decision, open_tasks(decision), "operate"):
            yield from self._answers(ctx, task, base)
        for _, ctx, base in _numbered(decision, recallable_tasks(decision), "recall"):
            yield Choice(Step(**base, name="WITHDRAW"), ctx.ids, True)
        yield from self._signals(decision)
        yield from self._time(decision)

    def _of(self, ctx: RunContext, slot: Slot) -> list[Any]:
        """Once a call can be repeated, it matters whether its input has changed."""
        ledger = ctx.decision.family.ledger
        return self._values.of(slot, again=bool(ledger.questioned or ledger.reusable))

    def _with_values(
        self, ctx: RunContext, slot: Slot, step: Step, is_unusual: bool = False
    ) -> Iterator[Choice]:
        for value in self._of(ctx, slot):
            yield Choice(replace(step, value=value), ctx.ids, is_unusual)
        for value, name in self._values.unchecked(slot):
            yield Choice(replace(step, value=value, unchecked=name), ctx.ids, True)

    def _outcomes(self, ctx: RunContext, job: Job, base: dict[str, Any]) -> Iterator[Choice]:
        node = ctx.node
        own: dict[str, Any] = (
            {"do": "reply"} if job.kind == "model" else {"name": job.name if job.part else ""}
        )
        outputs: list[Any] = []
        if node.definition.type == "HUMAN":
            outputs = [{"action": action, "data": data} for action, data in self._forms(ctx)]
            outputs = [{"data": each} for each in outputs] if job.kind == "model" else outputs
        elif node.kind == "INTENT":
            outputs = [{"data": {"intent": intent}} for intent in node.config.intents]
        elif job.kind == "model" or not job.part:
            yield from self._with_values(ctx, self._values.outputs[node], Step(**base | own))
        else:
            outputs = self._values.of(self._result(job.name if job.kind == "skill" else ""))[:1]
        yield from (Choice(Step(**base | own, value=output), ctx.ids) for output in outputs)
        if job.kind == "model" and node.config.tools:
            has_called = ctx.run.conversation is not None and ctx.run.conversation.rounds > 0
            for index, tool in enumerate(node.config.tools):
                call: dict[str, Any] = base | {
                    "do": "call",
                    "name": tool.skill or tool.flow or tool.tool or tool.mcp,
                }
                yield from self._with_values(
                    ctx, self._values.arguments[node, index], Step(**call), has_called
                )

    def _failures(
        self, ctx: RunContext, job: Job, base: dict[str, Any], *, is_unusual: bool
    ) -> Iterator[Choice]:
        """Only where the flow has a say in what follows. Anywhere else a failure is the guard's job."""
        node = ctx.node
        fails_child = ctx.graph.guards.on_trip == "FAIL" and ctx.instance.parent is not None
        if node.definition.type == "HUMAN" or (job.part and job.kind not in ("model", "source")):
            return
        if node.error_routes or fails_child:
            error = self._values.errors[node]
            types = [constant for _, constant in error.key("type").tests if constant not in _ENGINE_ERRORS]
            types += error.key("type").sought
            named = [str(each) for each in types if each == "Timeout" or job.kind == "skill"]
            if job.kind == "source":
                named = []  # Any error but a final one only starts it again.
            if self._futures[ctx.instance.flow_id].counts_time_out(node):
                named.append("Timeout")
            for name in dict.fromkeys([_USUAL_ERRORS[job.kind], *named]):
                for message in self._values.of(error.key("message")):
                    step = Step("fail", base["activity_id"], base["nth"], name, message)
                    yield Choice(step, ctx.ids, is_unusual)

    def _forms(self, ctx: RunContext) -> list[tuple[str | None, Any]]:
        actions = actions_of(ctx.node.definition) or (None,)
        return [
            (action, data) for action in actions for data in self._of(ctx, self._values.outputs[ctx.node])
        ]

    def _answers(self, ctx: RunContext, task: Task, base: dict[str, Any]) -> Iterator[Choice]:
        if task.part:
            yield from (
                Choice(Step(**base, name="SEND", action=each), ctx.ids) for each in task.config["actions"]
            )
            return
        listed, person = ctx.node.config.operations, self._values.people[ctx.node]
        people = self._values.of(person) if person.is_used else [ADMIN.user]
        jumps = special_targets(ctx) if "SPECIAL_SEND" in listed else []
        for target in (None, *jumps):
            for action, data in self._forms(ctx):
                for by in people:
                    name = "SEND" if target is None else "SPECIAL_SEND"
                    step = Step(**base, name=name, action=action, value=data or None, target=target, by=by)
                    yield Choice(step, ctx.ids, target is not None)
        for data, name in self._values.unchecked(self._values.outputs[ctx.node]):
            for action in actions_of(ctx.node.definition) or (None,):
                for by in people:
                    step = Step(**base, name="SEND", action=action, value=data, by=by, unchecked=name)
                    yield Choice(step, ctx.ids, True)
        for target in task_return_targets(ctx, task) if "RETURN" in listed else ():
            yield Choice(Step(**base, name="RETURN", target=target), ctx.ids, True)
        for name in ("WITHDRAW", "DELEGATE_H2A", "DELEGATE_H2T", "DELEGATE_H2H", "TERMINATE"):
            if name in listed:
                deputy = "deputy" if name == "DELEGATE_H2H" else None
                yield Choice(Step(**base, name=name, target=deputy), ctx.ids, True)

    def _signals(self, decision: Decision) -> Iterator[Choice]:
        """A signal that comes early acts only once something subscribes, so it is sent just before that."""
        family = decision.family
        for each in family.subscriptions.values():
            ctx = RunContext.at(decision, each.instance, each.run)
            yield from self._payloads(ctx, ctx.node, each.event, is_unusual=ctx.node.kind == "LISTEN")
        awaited = {each.event for each in family.subscriptions.values()}
        for instance in family.instances.values():
            for run in instance.live_runs():
                ctx = RunContext(decision, instance, run)
                for node in self._futures[instance.flow_id].next_events(ctx.node):
                    if (name := node.config.event) and not is_template(name) and name not in awaited:
                        yield from self._payloads(ctx, node, name, is_unusual=True)

    def _payloads(self, ctx: RunContext, node: Node, name: str, *, is_unusual: bool) -> Iterator[Choice]:
        if ctx.decision.program.emits_to_itself(node):
            return
        yield from self._with_values(ctx, self._values.outputs[node], Step("signal", name=name), is_unusual)

    def _time(self, decision: Decision) -> Iterator[Choice]:
        """A repeating TIMER never runs out, so time can also pass it by, as it does in an outage."""
        timers = decision.family.running_timers()
        others = [timer for timer in timers if timer.purpose != "repeat"]
        for due_ms in sorted({min(timer.due_ms for timer in each) for each in (timers, others) if each}):
            due = sorted((t for t in timers if t.due_ms <= due_ms), key=lambda t: t.purpose == "repeat")
            owners = {(timer.instance, timer.run) for timer in due}
            step = Step(
                "wait",
                label_of(decision, due[0]),
                name=_TIMER_NAMES.get(due[0].purpose, "next attempt is due"),
                after_ms=due_ms - decision.now_ms,
            )
            is_unusual = all(self._is_spare(decision, timer) for timer in due)
            yield Choice(step, owners.pop() if len(owners) == 1 else None, is_unusual)

    def _is_spare(self, decision: Decision, timer: Timer) -> bool:
        """Whether it repeats, and is past every number that the flow compares its `count` with."""
        if timer.purpose != "repeat":
            return False
        tests = (
            self._values.outputs[RunContext.at(decision, timer.instance, timer.run).node].key("count").tests
        )
        highest = max((each for _, each in tests if is_number(each)), default=-1)
        return timer.count > min(highest + 1, _MAX_USUAL_COUNT)


def _numbered(
    decision: Decision, waiting: Iterable[Any], do: str
) -> Iterator[tuple[Any, RunContext, dict[str, Any]]]:
    """Each job or task with its run, and the fields by which a step names it."""
    seen: Counter[str] = Counter()
    for each in waiting:
        name = label_of(decision, each)
        yield (
            each,
            RunContext.at(decision, each.instance, each.run),
            {"do": do, "activity_id": name, "nth": seen[name]},
        )
        seen[name] += 1
