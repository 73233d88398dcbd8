"""One stored log, read as what the instance waited for and what came unasked."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from trioflow.core.decide import CLOCK_SKEW_MS
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.conversations import PendingToolCall
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.chats import TurnBegun
from trioflow.core.state.facts.conversations import CallAnswered, CallEdited, CallsDispatched, TurnTaken
from trioflow.core.state.facts.effects import KeyRead
from trioflow.core.state.facts.instances import Created, Ended, Operated, VariablesChanged
from trioflow.core.state.facts.runs import Noted, Produced, Retried
from trioflow.core.state.facts.signals import GivenBackTaken
from trioflow.core.state.facts.work import (
    JobAdded,
    JobEnded,
    SignalKept,
    SignalTaken,
    Subscribed,
    TaskClosed,
    TaskOpened,
    TimerEnded,
    TimerSet,
    Unsubscribed,
)
from trioflow.core.state.ids import instance_key
from trioflow.core.state.jobs import Failure, Job, Timer
from trioflow.core.state.log import facts_in
from trioflow.core.state.tasks import Task
from trioflow.events.contract import FlowToolCall
from trioflow.events.encoding import decode_events
from trioflow.sim.recorded.places import Place, Places
from trioflow.sim.recorded.results import Answer, Interrupted, Output, job_result, task_answer
from trioflow.sim.recorded.stored import StoredLog

_TOOL_CALL = b'{"eventType":"flow_tool_call"'


@dataclass
class Wait:
    subject: Job | Task | Timer | Subscribed
    place: Place
    began_ms: int
    ended_ms: int | None = None
    position: int = 0
    """Of the fact that ended it, which orders the waits that ended at the same time."""
    result: Output | Failure | Interrupted | Answer | None = None
    """None if it was cancelled, or is still open."""
    key_read: tuple[int, int] | None = None
    """The time and position at which a skill read its idempotency key."""
    due_ms: int = 0
    """Of a timer, in the recording's time."""


class SentSignal(NamedTuple):
    name: str
    payload: Any
    sender: Caller
    path: str
    """Of the instance that it was sent to."""


class Intervention(NamedTuple):
    """An operation on an instance, or the recall of a task."""

    entry: dict[str, Any]
    place: Place


class Unasked(NamedTuple):
    at_ms: int
    position: int
    what: SentSignal | Intervention


def _begins_again(timer: Timer, following: Fact | None) -> bool:
    """Tells a timer that fired from one that was cancelled, where a recovery comes first in the commit."""
    if isinstance(following, JobAdded):
        return timer.job is not None and (following.job.run, following.job.part) == (
            timer.run,
            timer.job.part,
        )
    return timer.purpose == "retry" and isinstance(following, Retried) and following.run == timer.run


class Recording:
    def __init__(self, log: StoredLog) -> None:
        self.places = Places()
        self.entries = [list(facts_in([entry])) for entry in log.entries]
        created = self.entries[0][0]
        assert isinstance(created, Created)
        self.origin, self.flow_id = created.origin, created.flow_id
        self.inputs = next(fact.assigned for fact in self.entries[0] if isinstance(fact, VariablesChanged))
        for facts in self.entries:
            # A turn that was queued got its chat's variables when it began.
            for fact, following in pairwise(facts):
                if isinstance(fact, TurnBegun) and isinstance(following, VariablesChanged):
                    self.inputs = self.inputs | following.assigned
        self.waits: list[Wait] = []
        """In the order in which they began."""
        self.unasked: list[Unasked] = []
        self.ended: Ended | None = None
        self.now_ms = self.origin.started_at_ms
        """The time of the fact being read, and afterwards of the last."""
        self.payloads: list[tuple[Place, int, Any]] = []
        """Each signal that was taken: where, when, and its payload."""
        self._position = 0
        self._set_back_ms = 0
        """How far the clock has been set back so far. The recording's time adds this, and so only rises."""
        self._takers: set[int] = set()
        """The subscriptions that took the latest signal of this commit."""
        self._is_given_back = False
        self._open: dict[object, Wait] = {}
        self._calls: dict[int, list[PendingToolCall]] = {}
        # The facts of an agent's turns have no time in them, but its events do.
        lines = (line for line in log.events.splitlines(keepends=True) if line.startswith(_TOOL_CALL))
        self._tool_times: dict[tuple[str, bool], deque[int]] = {}
        for event in decode_events(b"".join(lines)):
            assert isinstance(event, FlowToolCall)
            self._tool_times.setdefault((event.activity_inst_id, event.done), deque()).append(event.timestamp)
        for facts in self.entries:
            self._read(facts)

    def _read(self, facts: list[Fact]) -> None:
        times = []
        self._takers.clear()
        for fact in facts:
            self.places.take(fact)
            times.append(self._time_in(fact))
        # A command's first facts have no time of their own, and share that of the next fact that has one.
        for at in reversed(range(len(times) - 1)):
            times[at] = times[at] or times[at + 1]
        for at, (fact, at_ms) in enumerate(zip(facts, times, strict=True)):
            self._position += 1
            if at_ms and (step_back_ms := self.now_ms - at_ms - self._set_back_ms) > CLOCK_SKEW_MS:
                self._set_back_ms += step_back_ms
            self.now_ms = max(self.now_ms, at_ms + self._set_back_ms)
            if isinstance(fact, JobAdded | TaskOpened | TimerSet | Subscribed):
                self._begin(fact)
            else:
                self._take(fact, facts, at)

    def _time_in(self, fact: Fact) -> int:
        match fact:
            case TaskOpened():
                return fact.task.opened_at_ms
            case Operated():
                return int(fact.entry["at"])
            case Noted():
                return max(
                    (each.get("at", 0) for each in fact.appended.values() if isinstance(each, dict)),
                    default=0,
                )
            case TurnTaken():
                self._calls[fact.run] = list(fact.calls)
            case CallEdited():
                self._calls[fact.run][fact.index] = fact.call
            case CallsDispatched() | CallAnswered():
                is_done = isinstance(fact, CallAnswered)
                times = self._tool_times.get(
                    (f"{self.places.runs[fact.run].activity}-{fact.run}", is_done), deque()
                )
                count = min(1 if is_done else len(self._calls[fact.run]), len(times))
                return max((times.popleft() for _ in range(count)), default=0)
        return getattr(fact, "at_ms", 0)

    def _begin(self, fact: JobAdded | TaskOpened | TimerSet | Subscribed) -> None:
        subject: Job | Task | Timer | Subscribed
        match fact:
            case JobAdded(job=subject) | TimerSet(timer=subject):
                key: object = subject.id
            case TaskOpened(task=subject):
                key = subject.confirm_id
            case _:
                subject, key = fact, ("signal", fact.run)
        self.waits.append(wait := Wait(subject, self.places.runs[subject.run], self.now_ms))
        if isinstance(subject, Timer):
            wait.due_ms = subject.due_ms + self._set_back_ms
        self._open[key] = wait

    def _end(self, key: object) -> Wait:
        wait = self._open.pop(key)
        wait.ended_ms, wait.position = self.now_ms, self._position
        return wait

    def _take(self, fact: Fact, facts: list[Fact], at: int) -> None:
        after = (facts[later] for later in range(at + 1, len(facts)))
        match fact:
            case JobEnded():
                wait = self._end(fact.job)
                assert isinstance(wait.subject, Job)
                wait.result = job_result(
                    wait.subject, self._calls.get(wait.subject.run, ()), facts[at - 1] if at else None, after
                )
            case KeyRead(is_certain=True):
                self._open[fact.job].key_read = self.now_ms, self._position
            case TaskClosed():
                wait = self._end(fact.confirm_id)
                assert isinstance(wait.subject, Task)
                wait.result = task_answer(fact, wait.subject, after)
            case TimerEnded():
                timer = self._open[fact.timer].subject
                # The commit in which a timer fires may name no other time.
                if isinstance(timer, Timer) and (at == 0 or _begins_again(timer, next(after, None))):
                    self.now_ms = max(self.now_ms, timer.due_ms + self._set_back_ms)
                self._end(fact.timer)
            case Unsubscribed():
                wait = self._end(("signal", fact.run))
                wait.result = Output(None) if isinstance(next(after, None), SignalTaken) else None
            case GivenBackTaken():
                self._is_given_back = True
            case SignalKept(signal=signal):
                path = self.places.instances[instance_key(signal.instance_id)].path
                self._came(SentSignal(signal.name, signal.payload, signal.sender, path))
            case SignalTaken():
                # The fact before names the run that subscribed, which for a LISTEN is not the match's own.
                self._signal_taken(fact, getattr(facts[at - 1], "run", 0), after)
            case Operated(entry=entry) if entry["operation"] != "ARCHIVE":
                self._came(Intervention(entry, self.places.instances[fact.instance]))
            case Noted(appended={"operations": entry}) if entry.get("recall"):
                self._came(Intervention(entry, self.places.runs[fact.run]))
            case Ended(instance=0):
                self.ended = fact

    def _came(self, what: SentSignal | Intervention) -> None:
        self.unasked.append(Unasked(self.now_ms, self._position, what))

    def _signal_taken(self, taken: SignalTaken, subscription: int, after: Iterator[Fact]) -> None:
        place, own = (
            self.places.runs[taken.run],
            (fact for fact in after if getattr(fact, "run", 0) == taken.run),
        )
        note = next(fact.fields for fact in own if isinstance(fact, Noted))
        payload = next(fact.output for fact in own if isinstance(fact, Produced))
        self.payloads.append((place, self.now_ms, payload))
        was_given_back, self._is_given_back = self._is_given_back, False
        if taken.signal or was_given_back:
            return
        signal = SentSignal(note["signal"], payload, Caller(note["by"], ADMIN.roles), place.path)
        last = self.unasked[-1] if self.unasked else None
        if last and self._takers and last.what[:3] == signal[:3] and subscription not in self._takers:
            # One signal went to several subscriptions, so it was sent to an instance above them all.
            self.unasked[-1] = last._replace(what=signal._replace(path=""))
        else:
            self._takers.clear()
            self._came(signal)
        self._takers.add(subscription)
