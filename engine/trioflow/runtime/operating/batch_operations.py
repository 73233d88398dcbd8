"""What a batch can do to one target, for real or on a copy."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trioflow.core.commands import Archive, Operate, Operation, OperationName
from trioflow.core.decide import decide
from trioflow.core.decision import Decision
from trioflow.core.state.callers import Caller
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.errors import InvalidInput
from trioflow.runtime.actor.intake import prepared
from trioflow.runtime.actor.loader import Broken
from trioflow.runtime.actor.mailbox import receipt_key
from trioflow.runtime.host import Host
from trioflow.runtime.operating.filters import InstanceFilter
from trioflow.runtime.services.lookup import find_row


class BatchOperation(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """An operation without its `confirmId`, which the batch fills in."""

    operation: OperationName | Literal["ARCHIVE"]
    comment: str | None = None
    action: str | None = None
    data: Any = None
    target: str | None = None
    to: str | None = None
    instruction: str | None = None
    variables: dict[str, Any] | None = None
    grant: int | None = None


class Target(Struct, frozen=True, array_like=True):
    root: str
    confirm_id: str | None = None


def read_operation(given: str | Mapping[str, Any] | BatchOperation) -> BatchOperation:
    try:
        fields = {"operation": given.upper()} if isinstance(given, str) else given
        # Through JSON, so that a dry run sees what a stored batch would.
        operation = msgspec.json.decode(msgspec.json.encode(fields), type=BatchOperation)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"That is not an operation for a batch: {error!s:.300}") from None
    if operation.operation == "ARCHIVE" and operation != BatchOperation(operation="ARCHIVE"):
        raise InvalidInput("ARCHIVE takes no arguments.")
    return operation


def acts_on_tasks(given: BatchOperation, wanted: InstanceFilter) -> bool:
    """RESUME both ends a pause and answers an escalation, so the filter says which is meant."""
    if given.operation == "RESUME":
        return bool(wanted.escalated) or wanted.reason_code not in (None, "set_aside")
    return given.operation not in ("PAUSE", "TERMINATE", "ARCHIVE")


def _command(caller: Caller, given: BatchOperation, target: Target) -> Operate | Archive:
    if given.operation == "ARCHIVE":
        return Archive(caller, target.root)
    return Operate(
        caller, target.root, Operation(confirm_id=target.confirm_id, **msgspec.structs.asdict(given))
    )


async def act(host: Host, caller: Caller, given: BatchOperation, batch_id: str, target: Target) -> None:
    key = receipt_key(caller.user, f"batch:{batch_id}:{target.root}:{target.confirm_id or ''}")
    await host.deliver(_command(caller, given, target), key)


async def rehearse(host: Host, caller: Caller, given: BatchOperation, target: Target) -> None:
    def copy(decision: Decision) -> Decision:
        return decision.with_state(replay(encode_snapshot(decision.family)), decision.seq)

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
