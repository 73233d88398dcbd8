"""Plays a recording through a flow on the pure core, which can call nothing.

Each wait takes as long as it did, and ends with the same result. Signals and operators come at their recorded
times, and the flow's own timers fire in between. It stops at a wait to which the recording has no answer.
"""

import dataclasses
import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.chats.records import FIRST_TURN, Carried, ChatPosition, TurnRecord, chat_variables
from trioflow.core.commands import (
    ChangeTrial,
    Command,
    FinishJob,
    Operate,
    Operation,
    Recover,
    Report,
    Signal,
    Start,
    Tick,
)
from trioflow.core.decide import decide, open_decision
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.conversations import PendingToolCall
from trioflow.core.state.facts.instances import ChildCreated
from trioflow.core.state.facts.work import JobAdded, Subscribed, TaskOpened, TimerSet
from trioflow.core.state.ids import child_id
from trioflow.core.state.jobs import Failure, Job, Timer
from trioflow.core.state.log import encode_facts
from trioflow.core.state.messages import TurnResult
from trioflow.core.state.tasks import Task
from trioflow.core.work.results import timed_out
from trioflow.definition.expressions.compiling import strings_in
from trioflow.definition.graph import Node, Program
from trioflow.errors import Refused
from trioflow.sim.recorded.places import Place, Places, WaitName
from trioflow.sim.recorded.recording import Intervention, Recording, SentSignal, Wait
from trioflow.sim.recorded.results import Answer, Interrupted, Output
from trioflow.variables import WorkflowVariableState
from trioflow.variables.files import key_in_link


class _Stop(Exception):
    """The recording cannot take the flow further."""


class Replay:
    """`original` holds the recorded program and the secrets of the log."""

    def __init__(
        self, recording: Recording, original: Decision, program: Program, services: CoreServices
    ) -> None:
        self.entries: list[bytes] = []
        """The log that the flow would have written."""
        self.stopped: str | None = None
        """Why it could not be played to its end."""
        self._recording, self._original, self._program, self._services = (
            recording,
            original,
            program,
            services,
        )
        self._places = Places()
        self._recorded: dict[WaitName, deque[Wait]] = defaultdict(deque)
        for wait in recording.waits:
            if not isinstance(wait.subject, Subscribed):
                self._recorded[recording.places.name_of(wait.subject)].append(wait)
        self._now_ms = recording.origin.started_at_ms
        self._due: list[tuple[int, float, int, Callable[[], None]]] = []
        self._ties = count()
        self._ids = {"": recording.origin.root}
        self._confirm_ids: dict[str, str] = {}
        """For each recorded task, the one that stands for it."""
        self._held: dict[int, tuple[Timer, Wait | None]] = {}
        """Timers that came due while their run was held, to fire once it is released."""

    def play(self) -> None:
        for at_ms, position, what in self._recording.unasked:
            self._at(at_ms, position, partial(self._come, what))
        try:
            self._start()
            while self._due and self._decision.family.root.ended_at_ms is None:
                at_ms, _, _, act = heapq.heappop(self._due)
                self._now_ms = max(self._now_ms, at_ms)
                act()
            if self._decision.family.root.ended_at_ms is None:
                raise _Stop("The flow still waits, and the recording has nothing more.")
        except _Stop as stop:
            self.stopped = str(stop)
        except Refused as refusal:
            self.stopped = f"The flow refuses what was recorded: {refusal}"

    def _at(self, at_ms: int, position: float, act: Callable[[], None]) -> None:
        heapq.heappush(self._due, (at_ms, position, next(self._ties), act))

    def _start(self) -> None:
        recording, origin = self._recording, self._recording.origin
        before, now = self._original.program.root.flow.variables, self._program.root.flow.variables
        # The log does not say which inputs were left out. One that equals its default is taken to have been.
        given = {
            name: value
            for name, value in recording.inputs.items()
            if name in now
            and not now[name].internal
            and not before[name].internal
            and value != before[name].default
        }
        start = Start(
            Caller(origin.user, ADMIN.roles),
            origin.root,
            self._program.root.flow.id,
            self._program.version,
            self._as_typed(recording.flow_id, given),
            origin.chat_id,
            self._original.secrets.unseal(origin.histories),
            origin.timezone,
        )
        self._decision = open_decision(
            self._program, start, self._services, Provided(), self._now_ms, self._position()
        )
        self._commit()

    def _position(self) -> ChatPosition:
        """A turn starts from the chat's variables that it found. Earlier messages are not in its log."""
        original, inputs = self._original, self._recording.inputs
        if (turn := original.family.turn) is None:
            return FIRST_TURN
        found = {
            name: Carried(each.type, each.items, inputs[name])
            for name, each in chat_variables(original).items()
            if name in inputs
        }
        return ChatPosition(
            turn.number, "begun", [TurnRecord("completed", [], found, original.family.secrets)]
        )

    def _as_typed(self, flow_id: str, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Variables as a person would give them."""
        original = self._original
        declared = original.program.graphs[flow_id].flow.variables
        state = WorkflowVariableState(declared, {}, original.variable_context(flow_id, None))
        return {
            name: original.secrets.unseal(value)
            if declared[name].type == "file"
            else state.to_runtime(name, declared[name], value)
            for name, value in stored.items()
        }

    def _decide(self, command: Command) -> None:
        decide(self._decision, command, self._now_ms)
        self._commit()

    def _commit(self) -> None:
        facts, _, _ = self._decision.drain()
        self.entries.append(encode_facts(facts))
        for fact in facts:
            self._places.take(fact)
            match fact:
                case ChildCreated():
                    parent_path = self._places.instances[fact.instance].path
                    self._ids[self._places.instances[fact.key].path] = child_id(
                        self._ids[parent_path], fact.key
                    )
                case JobAdded():
                    self._expect(fact.job)
                case TaskOpened():
                    self._expect(fact.task)
                case TimerSet():
                    self._expect(fact.timer)
        for running in self._decision.family.running_timers() if self._held else ():
            if running.id in self._held:
                timer, wait = self._held.pop(running.id)
                self._at(self._now_ms, wait.position if wait else 0, partial(self._fire, timer, wait))
        if self._decision.family.postponed:
            self._at(self._now_ms, 0, partial(self._decide, Tick()))

    def _expect(self, subject: Job | Task | Timer) -> None:
        queue = self._recorded.get(self._places.name_of(subject))
        wait, last_ms = queue.popleft() if queue else None, self._recording.now_ms
        if isinstance(subject, Timer):
            # A real timer fires a little late, or after an outage very late. Races then go as they did.
            late_ms = (wait.ended_ms or 0) - wait.due_ms if wait else 0
            self._at(
                subject.due_ms + max(late_ms, 0),
                wait.position if wait else 0,
                partial(self._fire, subject, wait),
            )
            return
        if wait is None:
            self._at(self._now_ms, math.inf, partial(self._end, subject, None))
            return
        if isinstance(subject, Task) and isinstance(wait.subject, Task):
            self._confirm_ids[wait.subject.confirm_id] = subject.confirm_id
        if wait.key_read is not None:
            at_ms, position = wait.key_read
            report = Report(subject.id, read_key=True)
            self._at(self._now_ms + at_ms - wait.began_ms, position, partial(self._decide, report))
        length_ms = (wait.ended_ms or last_ms) - wait.began_ms
        if (
            isinstance(subject, Job)
            and isinstance(wait.subject, Job)
            and subject.timeout_ms < min(length_ms, wait.subject.timeout_ms)
        ):
            wait, length_ms = (
                dataclasses.replace(wait, result=timed_out(subject.timeout_ms)),
                subject.timeout_ms,
            )
        self._at(self._now_ms + length_ms, wait.position or math.inf, partial(self._end, subject, wait))

    def _fire(self, timer: Timer, wait: Wait | None) -> None:
        if timer.id not in self._decision.family.timers:
            return
        if wait is not None and wait.ended_ms is None and self._now_ms > self._recording.now_ms:
            raise _Stop(f"The recording ends while {self._places.runs[timer.run]} waits.")
        self._decide(Tick())
        if timer.id in self._decision.family.timers:
            self._held[timer.id] = timer, wait

    def _end(self, subject: Job | Task, wait: Wait | None) -> None:
        family, place = self._decision.family, self._places.runs[subject.run]
        if subject.id not in family.jobs and getattr(subject, "confirm_id", None) not in family.tasks:
            return
        result = wait and wait.result
        if isinstance(subject, Task) and isinstance(result, Answer) and wait is not None:
            operation = self._answer(subject, wait.place, result)
            self._decide(Operate(_caller(result.entry), family.instances[subject.instance].id, operation))
        elif isinstance(result, Interrupted):
            self._decide(ChangeTrial(subject.id, "alone" if result.is_suspect else "shared"))
            self._decide(Recover([subject.id]))
        elif isinstance(result, Failure):
            self._decide(
                FinishJob(
                    subject.id, None, replace(result, message=self._original.secrets.mask(result.message))
                )
            )
        elif isinstance(result, Output) and wait is not None:
            self._finish(subject.id, wait.place, place, result.value)
        else:
            noun = "answer" if isinstance(subject, Task) else "result"
            raise _Stop(f"The recording has no {noun} for {place}.")

    def _finish(self, job_id: int, recorded_at: Place, place: Place, stored: Any) -> None:
        secrets = self._original.secrets
        if isinstance(stored, TurnResult):
            before, now = _node(self._original.program, recorded_at), _node(self._program, place)
            stored = msgspec.to_builtins(
                replace(stored, calls=[_retargeted(call, before, now) for call in stored.calls])
            )
        output = secrets.unseal(stored)
        uploads = (secrets.file(key_in_link(text) or "") for _, text in strings_in(output))
        if received := tuple(filter(None, uploads)):
            self._decide(Report(job_id, uploads=received))
        self._decide(FinishJob(job_id, output))

    def _answer(self, task: Task, recorded_at: Place, answer: Answer) -> Operation:
        entry, secrets = answer.entry, self._original.secrets
        operation = self._operation(entry)
        operation.confirm_id, operation.data = task.confirm_id, secrets.unseal(answer.data)
        if answer.variables is not None:
            operation.variables = self._as_typed(recorded_at.flow_id, answer.variables)
        node = _node(self._original.program, recorded_at)
        if (
            node.definition.type == "HUMAN"
            and answer.data is not None
            and (task.trip is None or operation.action)
        ):
            fields = _node(self._program, self._places.runs[task.run]).config.fields
            operation.data = {
                name: (secrets.mask if node.config.fields[name].type == "file" else secrets.unseal)(value)
                for name, value in answer.data["data"].items()
                if name in fields and name in node.config.fields and value is not None
            }
        elif (
            task.trip is not None
            and self._decision.instance(task.instance).runs[task.run].output == answer.data
        ):
            operation.data = None
        return operation

    def _operation(self, entry: dict[str, Any]) -> Operation:
        name, target = entry["operation"], entry.get("target")
        return Operation(
            operation=name,
            confirm_id=self._confirm_ids.get(entry.get("confirmId", "")),
            comment=self._original.secrets.unseal(entry.get("comment")),
            action=entry.get("action"),
            target=None if name == "DELEGATE_H2H" else target,
            to=target if name == "DELEGATE_H2H" else None,
            recall=entry.get("recall", False),
            grant=entry.get("grant"),
        )

    def _come(self, what: SentSignal | Intervention) -> None:
        if isinstance(what, SentSignal):
            instance_id, payload = (
                self._ids.get(what.path, self._ids[""]),
                self._original.secrets.unseal(what.payload),
            )
            # A flow that has no use for a signal refuses it and goes on, as it would in a server.
            with suppress(Refused):
                self._decide(Signal(what.sender, instance_id, what.name, payload))
        elif what.place.path in self._ids:
            self._decide(
                Operate(_caller(what.entry), self._ids[what.place.path], self._operation(what.entry))
            )
            # Timers that came due during a pause fire once it is over.
            self._at(self._now_ms, math.inf, partial(self._decide, Tick()))


def _caller(entry: dict[str, Any]) -> Caller:
    """The log has no roles. As an admin, the person can still answer a task that has other assignees."""
    return Caller(entry["by"], ADMIN.roles)


def _node(program: Program, place: Place) -> Node:
    return program.graphs[place.flow_id].nodes[place.activity]


def _retargeted(call: PendingToolCall, before: Node, now: Node) -> PendingToolCall:
    """A call names its tool by position, and the flow may now list other tools."""
    if call.problem is not None:
        return call
    named = [
        (tool.skill, tool.flow, tool.mcp, tool.tool)
        for tool in (before.config.tools[call.tool], *now.config.tools)
    ]
    if named[0] not in named[1:]:
        raise _Stop(f"The recorded model called {call.own_name}, which {now.id} no longer has.")
    return replace(call, tool=named[1:].index(named[0]))
