"""One AG-UI run: a stretch of an instance's stream, which stops at its end or where it waits for people."""

from collections.abc import Iterable
from typing import Self

import msgspec
from msgspec import Struct

from trioflow.core.decision import Decision
from trioflow.core.queries.views import view_tasks
from trioflow.definition.graph import Program
from trioflow.events.contract import GuardEscalation, HumanConfirm
from trioflow.events.encoding import decode_events
from trioflow.runtime.instance import Instance
from trioflow.runtime.services.streams import Reader
from trioflow_server.agui.inputs import RunAgentInput
from trioflow_server.agui.interrupted import Position
from trioflow_server.agui.interrupts import InterruptId, OpenTask, interrupt, open_tasks
from trioflow_server.agui.projection import AguiEvent, Projection
from trioflow_server.http.endpoints import Call

PROTOCOL_VERSION = "1.0"


def _frames(events: Iterable[AguiEvent]) -> bytes:
    return b"".join([b"data: %b\n\n" % msgspec.json.encode(event) for event in events])


class Opening(Struct):
    """What the request has settled before the stream begins."""

    seen: int = 0
    """The client has the events up to this one."""
    stored: int = 0
    """The instance has at least this many."""
    abandoned: set[str] = set()
    """The tasks whose interrupts the client has cancelled."""
    warnings: list[str] = []
    """Warnings about the parts of the input that were left out."""


class Run:
    def __init__(
        self, call: Call, given: RunAgentInput, root: str, source: tuple[Reader, Projection], opening: Opening
    ) -> None:
        self._call = call
        self._root = root
        self._reader, self._projection = source
        self._seen, self._stored = opening.seen, opening.stored
        self._abandoned = opening.abandoned
        self._projection.given = given.messages
        self._names = {"threadId": given.thread_id, "runId": given.run_id}
        self._ready: list[AguiEvent] = [
            {"type": "RUN_STARTED", **self._names, "protocolVersion": PROTOCOL_VERSION},
            *({"type": "CUSTOM", "name": "warning", "value": {"message": each}} for each in opening.warnings),
        ]
        self._is_over = False
        self._has_asked = self._reader.cursor > 0
        if self._has_asked:
            self._ready += self._projection.reopen()

    @classmethod
    async def open(
        cls, call: Call, given: RunAgentInput, instance: Instance, program: Program, opening: Opening
    ) -> Self:
        kept = call.service.interrupted_runs.take(Position(instance.id, program.version, opening.seen))
        reader = await instance.reader(0 if kept is None else opening.seen)
        return cls(call, given, instance.id, (reader, kept or Projection(program)), opening)

    async def frames(self) -> bytes:
        """All that is ready, or nothing after the end. Cancelling it loses nothing."""
        while not self._ready and not self._is_over:
            if self._reader.finished:
                self._end()
            elif (
                self._has_asked
                and self._reader.cursor >= self._stored
                and (tasks := await self._call.engine.host.inspect(self._root, self._waiting))
            ):
                self._interrupt(tasks)
            else:
                self._take(await self._reader.lines())
        ready, self._ready = self._ready, []
        return _frames(ready)

    def last_frame(self, cause: Exception) -> bytes:
        """The client would take a stream that merely stops for a success."""
        error = {"type": "RUN_ERROR", "message": str(cause), "code": getattr(cause, "code", "")}
        return _frames([*self._ready, error])

    def _take(self, lines: bytes) -> None:
        self._projection.read_bytes += len(lines)
        for event in decode_events(lines):
            self._has_asked = self._has_asked or isinstance(event, HumanConfirm | GuardEscalation)
            projected = list(self._projection.take(event))
            if event.seq > self._seen:
                self._ready += projected
            elif event.seq == self._seen > 0:
                self._ready += self._projection.reopen()

    def _waiting(self, decision: Decision) -> list[OpenTask]:
        """The open tasks, once all is read and no work is under way. A scene's task pauses no instance."""
        family = decision.family
        if decision.seq > self._reader.cursor or family.jobs or family.postponed:
            return []
        return open_tasks(decision, view_tasks(decision, family.tasks.values(), self._call.caller))

    def _interrupt(self, tasks: list[OpenTask]) -> None:
        raised = [
            interrupt(
                InterruptId(self._root, self._reader.cursor, task.view.confirm_id),
                task,
                self._projection.tool_call_id(
                    (task.view.process_inst_id, task.view.activity_inst_id),
                    task.view.config.get("toolCallId"),
                ),
            )
            for task in tasks
            if task.view.confirm_id not in self._abandoned
        ]
        outcome = {"type": "interrupt", "interrupts": raised} if raised else {"type": "cancelled"}
        self._close({"type": "RUN_FINISHED", **self._names, "outcome": outcome})
        self._projection.given = []
        position = Position(self._root, self._projection.program.version, self._reader.cursor)
        self._call.service.interrupted_runs.keep(position, self._projection)

    def _end(self) -> None:
        failure, result = self._projection.failure, self._projection.result
        if failure is not None:
            self._close({"type": "RUN_ERROR", "message": failure.error, "code": failure.reason_code})
        else:
            finished = {"type": "RUN_FINISHED", **self._names, "outcome": {"type": "success"}}
            self._close(finished if result is None else finished | {"result": result})

    def _close(self, last: AguiEvent) -> None:
        self._ready += [*self._projection.close_all(), last]
        self._is_over = True
