"""A handle on one instance, for one caller. It holds nothing but the id."""

from collections.abc import Mapping
from typing import Any, Literal, overload

import msgspec

from trioflow.core.commands import Archive, ForkPoint, Migrate, Operate, Operation
from trioflow.core.queries.views import InstanceView
from trioflow.core.state.callers import Caller
from trioflow.core.state.ids import root_id
from trioflow.core.versions.fork_view import ForkView
from trioflow.core.versions.migrate import MigrationView, require_admin
from trioflow.errors import InstanceFailed, InvalidInput, no_such_instance
from trioflow.events.contract import Status
from trioflow.runtime.actor.loader import Broken
from trioflow.runtime.actor.mailbox import receipt_key
from trioflow.runtime.actor.set_aside import SetAsideFamily
from trioflow.runtime.flows.versions import Versions
from trioflow.runtime.forks import make_fork, rehearse_fork
from trioflow.runtime.host import Host
from trioflow.runtime.queries import open_reader, read_history, read_state
from trioflow.runtime.services.lookup import find_row
from trioflow.runtime.services.streams import Events, Reader
from trioflow.variables.values import plain

_FIELD_NAMES = {field.name: field.encode_name for field in msgspec.structs.fields(Operation)}


class Instance:
    __slots__ = ("_host", "caller", "id", "start_status")

    def __init__(
        self, host: Host, instance_id: str, caller: Caller, start_status: Status | None = None
    ) -> None:
        self._host = host
        self.id = instance_id
        self.caller = caller
        self.start_status = start_status
        """On the handle that `start` returns, the status that the start left it in."""

    def __repr__(self) -> str:
        return f"<Instance {self.id}>"

    async def state(self) -> InstanceView:
        try:
            return await read_state(self._host, self.id, self.caller)
        except Broken:
            family = await SetAsideFamily.read(self._host.actor_services, self.id)
            if family is None or (view := family.view(self.id, self.caller)) is None:
                raise
            return view

    async def history(self, activity_id: str) -> dict[str, Any]:
        return await read_history(self._host, self.id, activity_id, self.caller)

    async def operate(
        self,
        operation: str | Operation,
        *,
        caller: Caller | None = None,
        idempotency_key: str | None = None,
        **arguments: Any,
    ) -> InstanceView:
        """`arguments` are the fields of `Operation`, such as `confirm_id`, `action` and `data`."""
        caller = caller or self.caller
        if isinstance(operation, str):
            fields = {_FIELD_NAMES.get(name, name): value for name, value in arguments.items()}
            try:
                operation = msgspec.convert({**fields, "operation": operation.upper()}, Operation)
            except msgspec.ValidationError as error:
                raise InvalidInput(f"That is not an operation: {error}") from None
        elif arguments:
            raise TypeError("An Operation already holds its arguments.")
        request = Operate(caller, self.id, operation, self._host.callers_span())
        view: InstanceView = await self._host.deliver(request, receipt_key(caller.user, idempotency_key))
        return view

    async def archive(self, *, idempotency_key: str | None = None) -> InstanceView:
        key = receipt_key(self.caller.user, idempotency_key)
        view: InstanceView = await self._host.deliver(Archive(self.caller, self.id), key)
        return view

    async def migrate(
        self,
        version: str | None = None,
        *,
        renames: Mapping[str, str] | None = None,
        variables: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> MigrationView:
        """Move it to a version of its flow, by default the latest.

        `renames` maps old activity ids to new. `variables` gives new variables their values, as templates.
        """
        host = self._host
        require_admin(self.caller)
        if (found := await find_row(host.store, root_id(self.id))) is None:
            raise no_such_instance(self.id)
        program = await Versions(host.catalogue).program(found[0].flow_id, version)
        await host.catalogue.pin(program)
        given = plain(dict(variables or {}), host.actor_services.limits.value_bytes)
        request = Migrate(self.caller, self.id, program.version, dict(renames or {}), dry_run, given)
        key = None if dry_run else receipt_key(self.caller.user, idempotency_key)
        view: MigrationView = await host.deliver(request, key)
        return view

    @overload
    async def fork(
        self, from_: str, variables: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None
    ) -> "Instance": ...

    @overload
    async def fork(
        self, from_: str, variables: Mapping[str, Any] | None = None, *, dry_run: Literal[True]
    ) -> ForkView: ...

    async def fork(
        self,
        from_: str,
        variables: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> "Instance | ForkView":
        """A new instance, which is this one as it was when that activity last started, or a report of it."""
        host, caller, point = self._host, self.caller, ForkPoint(self.id, from_)
        if dry_run:
            return await rehearse_fork(host, caller, point, variables or {})
        key = receipt_key(caller.user, idempotency_key)
        started = await make_fork(host, caller, point, variables or {}, key)
        return Instance(host, started.process_inst_id, caller, started.status)

    def events(self, after: int = 0) -> Events:
        """Every event whose `seq` is past `after`, until the instance has ended."""
        return Events(lambda: self.reader(after))

    async def reader(self, after: int = 0) -> Reader:
        """The same events as bytes, in batches."""
        return await open_reader(self._host, self.id, after, self.caller)

    async def result(self) -> Any:
        """Waits for the end, and raises `InstanceFailed` unless the instance completed."""
        state = await self.state()
        if state.ended_at is None:
            await (await self.reader(state.last_event_id)).skip_to_end()
            state = await self.state()
        if state.error is not None:
            raise InstanceFailed(state.error, state.status, state.reason_code)
        return state.result
