"""What ended a job or a task, worked out from the facts that follow in the same commit.

A log holds what the core decided and not what it was told, so this reads each decision backwards. Values
stay in their stored form.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from trioflow.core.state.conversations import PendingToolCall
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.conversations import CallAnswered, CallEdited, TurnTaken
from trioflow.core.state.facts.effects import EffectEnded
from trioflow.core.state.facts.instances import VariablesChanged
from trioflow.core.state.facts.routing import Finished
from trioflow.core.state.facts.runs import Failed, Noted, Produced
from trioflow.core.state.facts.work import JobAdded, TaskClosed, TaskOpened, TimerSet
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.messages import TurnResult
from trioflow.core.state.tasks import Task

_TOOL_ERROR = "Error: "
_INTERRUPTED = "it was interrupted"


class Output(NamedTuple):
    value: Any


class Interrupted(NamedTuple):
    """The engine stopped while the job ran."""

    is_suspect: bool = False
    """It was taken for the cause, and a person was asked."""


class Answer(NamedTuple):
    entry: dict[str, Any]
    """The operation as history has it."""
    data: Any = None
    variables: dict[str, Any] | None = None


def job_result(
    job: Job, calls: Sequence[PendingToolCall], before: Fact | None, after: Iterable[Fact]
) -> Output | Failure | Interrupted | None:
    """None if it was cancelled. `calls` are the run's latest, and `before` precedes the job's end."""
    own = (fact for fact in after if _run_of(fact) == job.run)
    for fact in own:
        match fact:
            case TurnTaken(messages=[message, *again]):
                produced = (
                    None if fact.calls or again else next((f for f in own if isinstance(f, Produced)), None)
                )
                miss = again[0]["content"].partition(": ")[2].rpartition("\n")[0] if again else None
                output = produced.output if produced else {}
                # Only an agent's output has `usage`. An intent's or a delegate's is the answer itself.
                data = output["data"] if "usage" in output else output or None
                return Output(TurnResult(message, fact.usage, job.name, fact.calls, data, miss))
            case CallAnswered() if job.part.endswith(f".{fact.index}"):
                content = fact.content.removeprefix(calls[fact.index].remark)
                if content.startswith(_TOOL_ERROR):
                    return Failure(content.removeprefix(_TOOL_ERROR), retryable=False, reported=True)
                return Output(content)
            case Produced():
                return Output(fact.output)
            case Failed():
                failure = fact.failure
                return replace(failure, refused=not (failure.retryable or failure.outcome_unknown))
            case Noted(appended={"failedAttempts": attempt}):
                timer = next(each.timer for each in own if isinstance(each, TimerSet))
                is_unknown = job.idempotent and not isinstance(before, EffectEnded)
                return Failure(
                    attempt["error"], outcome_unknown=is_unknown, retry_after_ms=timer.due_ms - attempt["at"]
                )
            case Noted(appended={"failedDelegations": attempt}):
                return Failure(attempt["error"].partition(": ")[2], retryable=False)
            case TaskOpened(task=Task(trip=trip)) if trip is not None and trip.job is not None:
                if trip.reason == "repeatedly_interrupted" or _INTERRUPTED in trip.message:
                    return Interrupted(trip.reason == "repeatedly_interrupted")
                return Failure("Its outcome is unknown.", outcome_unknown=True)
            case JobAdded() | TimerSet():
                return Interrupted()
            case Finished():
                break
    return None


def task_answer(closed: TaskClosed, task: Task, after: Iterable[Fact]) -> Answer | None:
    """None if the engine closed it, as at a deadline."""
    if closed.by is None:
        return None
    rest = iter(after)
    own = (fact for fact in rest if _run_of(fact) == task.run)
    entry = next(
        fact.appended["operations"]
        for fact in own
        if isinstance(fact, Noted) and "operations" in fact.appended
    )
    if entry.get("variables"):
        changed = next((fact.assigned for fact in rest if isinstance(fact, VariablesChanged)), {})
        return Answer(entry, variables=changed)
    if entry["operation"] in ("SEND", "SPECIAL_SEND"):
        for fact in own:
            match fact:
                case Produced():
                    return Answer(entry, fact.output)
                case CallEdited():
                    return Answer(entry, fact.call.arguments)
                case CallAnswered() if task.trip is not None:
                    return Answer(entry, fact.content)
                case JobAdded() | TaskOpened() | CallAnswered() | Finished():
                    break
    return Answer(entry)


def _run_of(fact: Fact) -> int | None:
    match fact:
        case JobAdded():
            return fact.job.run
        case TaskOpened():
            return fact.task.run
        case TimerSet():
            return fact.timer.run
    return getattr(fact, "run", None)
