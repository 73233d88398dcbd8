"""What can happen next in a state: all that people are offered, jobs' outcomes, timers and signals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trioflow.core.commands import Command, FinishJob, Operate, Operation, Recover, Signal, Tick
from trioflow.core.decision import Decision
from trioflow.core.queries.views import TaskView, view_instance
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.messages import TurnResult, Usage
from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.kinds import actions_of

Cost = Literal["moves_back", "detours", "retries", "signals", "faults", "pauses"]
COSTS: tuple[Cost, ...] = ("moves_back", "detours", "retries", "signals", "faults", "pauses")
FAILURES = {
    "fails having done nothing": Failure("The service is busy.", "RetryableError"),
    "is refused for good": Failure("The service refused.", "FinalError", retryable=False, refused=True),
    "fails with an unknown outcome": Failure("No reply came.", "Timeout", outcome_unknown=True),
}


class Budget(Struct, frozen=True, kw_only=True):
    """`states` and `seconds` bound the whole search, and the others each story."""

    moves_back: int = 2
    """By people: returns, recalls, interventions that go back, and raised limits."""
    detours: int = 1_000
    """Jumps, withdrawals, and interventions that go ahead."""
    retries: int = 2
    """By people, of an activity that failed. A deadline can pass again any number of times."""
    signals: int = 2
    faults: int = 1
    """Failed jobs, restarts, and timers that fire late."""
    pauses: int = 0
    depth: int | None = None
    states: int = 100_000
    seconds: float | None = None
    """Of processor time."""


class Move(Struct, frozen=True, gc=False):
    command: Command
    words: str
    at_ms: int
    cost: Cost | None = None
    activity: str = ""
    """Whose task or job it answers."""
    may_be_refused: bool = False
    """An escalation lists all its answers, even those that would only trip the guard again."""


class Inputs:
    """The values that come from outside. Each one is tried, and a subclass can give others."""

    def outputs(self, step: RunContext, job: Job) -> Iterable[Any]:
        """Of a job that succeeds."""
        node = step.node
        actions = actions_of(node.definition) if node.definition.type == "HUMAN" else ()
        answers: list[Any] = [{"action": action} for action in actions]
        if job.kind == "model":
            answers += [{"intent": intent} for intent in node.config.intents]
            return [model_turn(data=answer) for answer in answers or [None]]
        return answers or [{"status": 200, "body": None} if job.kind == "http" else None]

    def forms(self, task: TaskView) -> Iterable[Any]:
        """The `data` of a person's answer."""
        return [None]

    def corrections(self, task: TaskView) -> Iterable[dict[str, Any] | None]:
        """The `variables` of an intervention."""
        return [None]

    def payloads(self, name: str) -> Iterable[Any]:
        return [None]

    def allows(self, task: TaskView, operation: str) -> bool:
        """Whether to try an operation that a task offers."""
        return True


def model_turn(data: Any = None, calls: Sequence[Any] = (), text: str = "Done.") -> Any:
    """The output of a model's job: tool calls, or else a final answer."""
    message = {"role": "assistant", "content": "" if calls else text}
    return msgspec.to_builtins(TurnResult(message, Usage(), "explorer", list(calls), data))


def moves_in(decision: Decision, inputs: Inputs) -> Iterator[Move]:
    """Each has words of its own, also where an activity is open in several passes."""
    said: Counter[str] = Counter()
    for move in _moves_in(decision, inputs):
        said[move.words] += 1
        yield move if said[move.words] == 1 else replace(move, words=f"{move.words} [{said[move.words]}]")


def _moves_in(decision: Decision, inputs: Inputs) -> Iterator[Move]:
    """TERMINATE is left out: it is always possible, and nothing follows it."""
    family, now_ms = decision.family, decision.now_ms
    if family.root.ended_at_ms is not None:
        return
    yield from _outcomes(decision, inputs)
    view = view_instance(decision, family.root, ADMIN)
    for task in view.tasks:
        yield from (_interventions if task.escalation else _answers)(task, inputs, now_ms)
    yield from _ticks(decision)
    named = (node.awaited_event for node in decision.program.nodes())
    names = [name for name in named if name and not is_template(name)]
    for name in dict.fromkeys(names + [each.event for each in family.subscriptions.values()]):
        for payload in inputs.payloads(name):
            words = f"The signal {name} comes{_with(payload)}"
            yield Move(Signal(ADMIN, family.root.id, name, payload), words, now_ms, "signals", "", True)
    for sent in view.recallable:
        recall = Operation(operation="WITHDRAW", confirm_id=sent.confirm_id, recall=True)
        words = f"{sent.activity_id} is recalled"
        yield Move(Operate(ADMIN, family.root.id, recall), words, now_ms, "moves_back", sent.activity_id)
    for instance in family.instances.values():
        if instance.ended_at_ms is None:
            who = f"The child {instance.flow_id}" if instance.parent else "The instance"
            if instance.paused_by is None:
                pause = Operate(ADMIN, instance.id, Operation(operation="PAUSE"))
                yield Move(pause, f"{who} is paused", now_ms, "pauses")
            else:
                resume = Operate(ADMIN, instance.id, Operation(operation="RESUME"))
                yield Move(resume, f"{who} is resumed", now_ms)


def _outcomes(decision: Decision, inputs: Inputs) -> Iterator[Move]:
    jobs, now_ms = decision.family.jobs, decision.now_ms
    for job in jobs.values():
        step = RunContext.at(decision, job.instance, job.run)
        activity = step.node.id
        work = f"{activity}'s {'model' if job.kind == 'model' else job.name}" if job.part else activity
        for output in inputs.outputs(step, job):
            words = f"{work} {_said(output) if job.kind == 'model' else 'succeeds' + _with(output)}"
            yield Move(
                FinishJob(job.id, output), words, now_ms, "faults" if job.kind == "source" else None, activity
            )
        for words, failure in FAILURES.items():
            yield Move(FinishJob(job.id, None, failure), f"{work} {words}", now_ms, "faults", activity)
    if jobs:
        yield Move(Recover(list(jobs)), "A restart interrupts the work under way", now_ms, "faults")


def _answers(task: TaskView, inputs: Inputs, now_ms: int) -> Iterator[Move]:
    def move(name: Any, words: str, cost: Cost | None = None, **arguments: Any) -> Move:
        operation = Operation(operation=name, confirm_id=task.confirm_id, **arguments)
        command = Operate(ADMIN, task.process_inst_id, operation)
        return Move(command, f"{task.activity_id} {words}", now_ms, cost, task.activity_id)

    actions = task.config["actions"] or [None]
    for name in task.available_operations:
        if not inputs.allows(task, name):
            continue
        if name in ("SEND", "SPECIAL_SEND"):
            for target in [None] if name == "SEND" else task.config["specialTargets"]:
                for action in actions:
                    for data in inputs.forms(task):
                        words = "sends" if target is None else f"jumps to {target}"
                        words += (f" ({action})" if len(actions) > 1 else "") + _with(data)
                        yield move(
                            name,
                            words,
                            "detours" if target else None,
                            target=target,
                            action=action,
                            data=data,
                        )
        elif name == "RETURN":
            for target in task.return_targets:
                yield move(name, f"returns to {target}", "moves_back", target=target)
        elif name == "WITHDRAW":
            yield move(name, "is withdrawn", "detours")
        elif name == "DELEGATE_H2H":
            yield move(name, "is handed to a deputy", to="deputy")
        elif name in ("DELEGATE_H2A", "DELEGATE_H2T"):
            yield move(name, f"is handed to its {'model' if name == 'DELEGATE_H2A' else 'skill'}")


def _interventions(task: TaskView, inputs: Inputs, now_ms: int) -> Iterator[Move]:
    escalation = task.escalation
    assert escalation is not None
    answers: list[tuple[Any, str | None, Any]] = [("RESUME", None, None)]
    answers += [("SEND", target, None) for target in (None, *escalation.send_targets)]
    for variables in inputs.corrections(task):
        # With neither a target nor variables, an intervention is the same as RESUME.
        targets = [None] * bool(variables) + escalation.intervene_targets
        answers += [("INTERVENE_EXCEPTION", target, variables) for target in targets]
    for name, target, variables in answers:
        if inputs.allows(task, name):
            raises_limit = escalation.limit_size is not None and name != "SEND" and target is None
            cost: Cost | None = "detours" if target and name != "SEND" else None
            if raises_limit or target in task.return_targets:
                cost = "moves_back"
            elif escalation.reason_code == "activity_failed" and name != "SEND" and target is None:
                cost = "retries"
            given = Operation(operation=name, confirm_id=task.confirm_id, target=target, variables=variables)
            words = f"{escalation.reason_code} at {task.activity_id} is answered with {name}"
            words += (f" to {target}" if target else "") + _with(variables)
            command = Operate(ADMIN, task.process_inst_id, given)
            yield Move(command, words, now_ms, cost, task.activity_id, may_be_refused=True)


def _ticks(decision: Decision) -> Iterator[Move]:
    family, now_ms = decision.family, decision.now_ms
    if family.postponed:
        yield Move(Tick(), "The engine goes on", now_ms)
        return
    timers = sorted(family.running_timers(), key=lambda timer: timer.due_ms)
    for index, at_ms in enumerate(dict.fromkeys(max(timer.due_ms, now_ms) for timer in timers)):
        due = [
            f"{RunContext.at(decision, timer.instance, timer.run).node.id}'s "
            f"{_TIMER_NAMES.get(timer.purpose, 'timer')}"
            for timer in timers
            if timer.due_ms <= at_ms
        ]
        words = f"Time passes until {' and '.join(due)} {'is' if len(due) == 1 else 'are'} due"
        repeats = timers[0].purpose == "repeat"
        yield Move(Tick(), words, at_ms, "faults" if index else "signals" if repeats else None)


_TIMER_NAMES = {"deadline": "deadline", "retry": "retry", "job": "next attempt"}


def _said(output: Any) -> str:
    turn = msgspec.convert(output, TurnResult)
    calls = [f"{call[1]}{_with(call[2])}" for call in turn.calls]
    return f"calls {' and '.join(calls)}" if calls else f"answers{_with(turn.data)}"


def _with(value: Any) -> str:
    return "" if value is None else f" with {msgspec.json.encode(value).decode()}"
