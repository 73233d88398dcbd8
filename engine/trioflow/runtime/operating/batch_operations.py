"""What a batch can do to one target, for real or on a copy."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trioflow.core.commands import Archive, Migrate, Operate, Operation, OperationName
from trioflow.core.decide import decide
from trioflow.core.decision import Decision
from trioflow.core.state.callers import Caller
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.errors import InvalidInput
from trioflow.runtime.actor.intake import prepared
from trioflow.runtime.actor.loader import Broken
from trioflow.runtime.actor.mailbox import receipt_key
from trioflow.runtime.flows.versions import Versions
from trioflow.runtime.host import Host
from trioflow.runtime.operating.filters import InstanceFilter, RootId, Text
from trioflow.runtime.services.lookup import find_row
from trioflow.store.interface import TaskRow

_MIGRATION_FIELDS = ("version", "renames")


class BatchOperation(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """An operation without its `confirmId`, which the batch fills in."""

    operation: OperationName | Literal["ARCHIVE", "MIGRATE"]
    comment: str | None = None
    action: str | None = None
    data: Any = None
    target: str | None = None
    to: str | None = None
    instruction: str | None = None
    variables: dict[str, Any] | None = None
    grant: int | None = None
    version: str | None = None
    renames: dict[str, str] | None = None


class Target(Struct, frozen=True, array_like=True):
    root: str
    confirm_id: str | None = None


class NamedTarget(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """A target as a dry run lists it, and as a later batch can be given it."""

    process_inst_id: RootId
    confirm_id: Text | None = None


def read_targets(given: Sequence[NamedTarget | Mapping[str, Any]]) -> list[NamedTarget]:
    try:
        return list(dict.fromkeys(msgspec.convert(msgspec.to_builtins(given), list[NamedTarget])))
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"Those are not a batch's `targets`: {error!s:.300}") from None


def read_operation(given: str | Mapping[str, Any] | BatchOperation) -> BatchOperation:
    try:
        fields = {"operation": given.upper()} if isinstance(given, str) else given
        # Through JSON, so that a dry run sees what a stored batch would.
        operation = msgspec.json.decode(msgspec.json.encode(fields), type=BatchOperation)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"That is not an operation for a batch: {error!s:.300}") from None
    name = operation.operation
    takes = {"ARCHIVE": (), "MIGRATE": (*_MIGRATION_FIELDS, "variables")}.get(
        name, Operation.__struct_fields__
    )
    if extra := sorted(msgspec.to_builtins(operation).keys() - {"operation", *takes}):
        raise InvalidInput(f"{name} takes no `{extra[0]}`.")
    return operation


async def with_version(host: Host, given: BatchOperation, wanted: InstanceFilter) -> BatchOperation:
    """A migration's version is settled once, so that a later deployment does not split the batch."""
    if given.operation != "MIGRATE":
        return given
    if wanted.flow_id is None:
        raise InvalidInput("MIGRATE needs a `flowId` in the filter, since a version belongs to one flow.")
    program = await Versions(host.catalogue).program(wanted.flow_id, given.version)
    await host.catalogue.pin(program)
    return msgspec.structs.replace(given, version=program.version)


def acts_on_tasks(given: BatchOperation, wanted: InstanceFilter) -> bool:
    """RESUME both ends a pause and answers an escalation, so the filter says which is meant."""
    if given.operation == "RESUME":
        return bool(wanted.escalated) or wanted.reason_code not in (None, "set_aside")
    return given.operation not in ("PAUSE", "TERMINATE", "ARCHIVE", "MIGRATE")


def is_meant(task: TaskRow, given: BatchOperation, wanted: InstanceFilter) -> bool:
    """Whether to act on a task that fits the filter. A broad filter must not skip or repeat a payment."""
    if task.reason is None or wanted.reason_code is not None or given.operation == "DELEGATE_H2H":
        return True
    if not wanted.escalated and given.operation != "INTERVENE_EXCEPTION":
        return False  # SEND would go on without the work that failed.
    if task.reason in ("outcome_unknown", "repeated_effect"):
        raise InvalidInput(
            f"The filter matches an escalation with {task.reason}, in instance {task.root}. An answer to it "
            "may repeat an effect or leave it out, so give the filter the `reasonCode` that you mean."
        )
    return True


def _command(caller: Caller, given: BatchOperation, target: Target) -> Operate | Archive:
    if given.operation == "ARCHIVE":
        return Archive(caller, target.root)
    fields = {
        name: value for name, value in msgspec.structs.asdict(given).items() if name not in _MIGRATION_FIELDS
    }
    return Operate(caller, target.root, Operation(confirm_id=target.confirm_id, **fields))


def _migration(caller: Caller, given: BatchOperation, target: Target, *, dry_run: bool = False) -> Migrate:
    assert given.version is not None
    return Migrate(caller, target.root, given.version, given.renames or {}, dry_run, given.variables or {})


async def act(host: Host, caller: Caller, given: BatchOperation, batch_id: str, target: Target) -> None:
    key = receipt_key(caller.user, f"batch:{batch_id}:{target.root}:{target.confirm_id or ''}")
    build = _migration if given.operation == "MIGRATE" else _command
    await host.deliver(build(caller, given, target), key)


async def rehearse(host: Host, caller: Caller, given: BatchOperation, target: Target) -> None:
    def copy(decision: Decision) -> Decision:
        return decision.with_state(replay(encode_snapshot(decision.family)), decision.seq)

    if given.operation == "MIGRATE":
        await host.deliver(_migration(caller, given, target, dry_run=True), None)
        return
    try:
        decision = await host.inspect(target.root, copy)
    except Broken:
        # A family that is set aside has no state to copy, and can be terminated without one.
        found = await find_row(host.store, target.root)
        if given.operation == "TERMINATE" and found and found[0].status == "set_aside":
            return
        raise
    command = await prepared(host.actor_services, decision, _command(caller, given, target))
    decide(decision, command, host.now_ms())
