"""A family that cannot be loaded or decided. Nothing of it runs, and it is in nobody's way.

Setting it aside appends one entry to its log, and changes no earlier byte. That entry takes it out of the
indexes of work, timers, tasks and signals. While it is the last, the family is not loaded, until a restart or
an admin tries again.
"""

import logging
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.chats.records import decode_record
from trioflow.core.commands import Operate
from trioflow.core.queries.usage import UsageView
from trioflow.core.queries.views import InstanceView, view_instance
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.instances import SetAside
from trioflow.core.state.log import encode_facts
from trioflow.errors import Unavailable
from trioflow.events.contract import Event, FlowFailed, FlowStatus
from trioflow.events.encoding import encode_events
from trioflow.runtime.actor.dependencies import ActorServices
from trioflow.runtime.actor.journal import Journal
from trioflow.runtime.actor.loader import Broken, mark_of, refusal_of
from trioflow.runtime.actor.mailbox import Envelope, Inspect, Request
from trioflow.runtime.services.lookup import find_log, find_row, store_needed
from trioflow.runtime.services.streams import Chunk
from trioflow.store.facets import changed_terms
from trioflow.store.interface import FamilyRow, IndexChanges, StoredFamily, TurnRow, Write

_logger = logging.getLogger("trioflow")


class SetAsideFamily:
    """Anyone may read it, but only the family's actor may change it."""

    def __init__(self, services: ActorServices, stored: StoredFamily, row: FamilyRow) -> None:
        self._services, self._stored, self._row = services, stored, row
        self._mark = mark_of(stored)
        self.may_have_changed = False
        """An admin's operation has got as far as its commit, and the family must be read again."""

    @classmethod
    async def read(cls, services: ActorServices, root: str) -> "SetAsideFamily | None":
        stored, found = await find_log(services.store, root), await find_row(services.store, root)
        return None if stored is None or found is None else cls(services, stored, found[0])

    def view(self, instance_id: str, caller: Caller) -> InstanceView | None:
        """A view from the family's row, for admins and its starter. Its other viewers are only in the log."""
        row, mark = self._row, self._mark
        if mark is None or instance_id != row.root or not caller.among((row.started_by,)):
            return None
        is_open = mark.terminated_by is None
        return InstanceView(
            process_inst_id=row.root,
            flow_id=row.flow_id,
            status="set_aside" if is_open else "terminated",
            paused_reason=None,
            started_by=row.started_by,
            started_at=row.started_at_ms,
            ended_at=row.ended_at_ms,
            version=row.facets.version,
            labels=row.facets.labels,
            process_def_id="",
            parent_inst_id=None,
            can_see_parent=False,
            impersonator=None,
            variables={},
            outputs={},
            result=None,
            error=mark.cause if is_open else _terminated(mark),
            reason_code="set_aside",
            activities=[],
            children=[],
            tasks=[],
            recallable=[],
            available_operations=["RESUME", "TERMINATE"] if is_open and caller.is_admin else [],
            last_event_id=self._stored.last_seq,
            usage=UsageView(cost=None, partial=True),
        )

    async def mark(self, fault: Broken) -> None:
        root = self._row.root
        if self._mark is not None:
            return
        if self._row.ended_at_ms is not None:
            _logger.error("The instance %s has ended, and cannot be read.", root, exc_info=fault.__cause__)
            return
        with store_needed():
            changes = IndexChanges(closed_tasks=await self._services.store.task_ids(root), subscriptions=[])
        row = replace(self._row, status="set_aside", paused_reason=None, executing=False, wake_at_ms=None)
        facets = replace(row.facets, activities=(), task_flows=(), escalations=(), end_reason="set_aside")
        changes.terms = changed_terms(root, row.started_by, row.facets, facets)
        row = replace(row, facets=facets)
        mark = SetAside(0, self._services.now_ms(), str(fault))
        await self._append(mark, FlowStatus(status="set_aside", paused_reason=None), row, changes)
        _logger.error("The instance %s is set aside. %s", root, fault, exc_info=fault.__cause__)

    async def answer(self, envelope: Envelope, fault: Broken) -> Any:
        request, mark, key = envelope.command, self._mark, envelope.receipt_key
        if not isinstance(request, Request | Inspect):
            return None
        if mark is None:
            raise fault
        if isinstance(request, Request) and (operation := admins_operation(request, self._row.root)):
            if operation == "TERMINATE" and key is not None and key == mark.receipt_key:
                return self.view(request.instance_id, request.caller)
            if operation == "TERMINATE" and mark.terminated_by is None:
                await self._terminate(mark, request.caller, key)
                return self.view(request.instance_id, request.caller)
            if operation == "RESUME" and mark.terminated_by is None:
                return await self._restore(request.caller)
        raise refusal_of(mark)

    async def _terminate(self, mark: SetAside, caller: Caller, key: str | None) -> None:
        mark = SetAside(0, self._services.now_ms(), mark.cause, caller.credit, key)
        event = FlowFailed(
            status="terminated", error=_terminated(mark), reason_code="set_aside", success=False
        )
        with store_needed():
            turn = await self._services.store.turn(self._row.root)
        changes = None if turn is None else IndexChanges(turn=_dropped(turn, event.error))
        self.may_have_changed = True
        row = replace(self._row, status="terminated", ended_at_ms=mark.at_ms)
        await self._append(mark, event, row, changes)

    async def _restore(self, caller: Caller) -> InstanceView:
        services = self._services
        decision = await services.loader.replay(self._stored)
        root = decision.family.root
        try:
            decision.now_ms = services.now_ms()
            decision.announce(root, FlowStatus(status=root.status, paused_reason=root.paused_reason))
            view = view_instance(decision, root, caller)
            write = Journal(self._stored).rewrite(decision)
        except Exception as error:
            raise Broken.by(error, "read") from error
        self.may_have_changed = True
        await self._commit(write)
        _logger.info("The instance %s is no longer set aside.", root.id)
        return view

    async def _append(
        self, mark: SetAside, event: Event, row: FamilyRow, changes: IndexChanges | None
    ) -> None:
        stored = self._stored
        event.seq, event.process_inst_id, event.timestamp = stored.last_seq + 1, row.root, mark.at_ms
        facts, events = encode_facts([mark]), encode_events([event])
        await self._commit(Write(row.root, stored.number + 1, event.seq, facts, events, row, changes))

    async def _commit(self, write: Write) -> None:
        services = self._services
        with store_needed():
            if not await services.committer.commit(write):
                raise Unavailable("The instance was changed meanwhile. Try again.")
        assert write.row is not None
        chunk = Chunk(self._stored.last_seq, write.last_seq, write.events)
        services.publisher.publish(
            write.root, services.publisher.feed(write.root), chunk, write.row.ended_at_ms is not None
        )
        self._stored = StoredFamily(None, [write.facts], write.number, write.last_seq)
        self._row, self._mark = write.row, mark_of(self._stored)


def admins_operation(command: object, root: str) -> str | None:
    if isinstance(command, Operate) and command.instance_id == root and command.caller.is_admin:
        return command.operation.operation
    return None


def _dropped(turn: TurnRow, error: str) -> TurnRow:
    """What the turn did cannot be read, so its chat goes on from the turn before."""
    record = replace(decode_record(turn.record), status="terminated", error=error, reason_code="set_aside")
    return replace(turn, state="dropped", record=msgspec.json.encode(record))


def _terminated(mark: SetAside) -> str:
    assert mark.terminated_by is not None
    return f"{mark.terminated_by['by']} terminated it while it was set aside. {mark.cause}"
