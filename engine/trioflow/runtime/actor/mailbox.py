"""What comes into an actor's mailbox, and how a repeated request gets its first reply."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from trioflow.core.commands import Archive, Command, Migrate, NoteFork, Operate, Signal, Start, Verify
from trioflow.core.decision import Decision
from trioflow.core.queries.views import InstanceView, SignalView, StartedView
from trioflow.core.versions.migrate import MigrationView
from trioflow.errors import InvalidInput
from trioflow.runtime.process.wakers import Future

MAX_IDEMPOTENCY_KEY_CHARS = 255
Request = Start | Operate | Signal | Archive | Migrate | NoteFork | Verify
"""What a caller can ask of a family. Each can be encoded, to reach the node that runs the family."""
REPLY_TYPES: dict[type, Any] = {
    Start: StartedView,
    Operate: InstanceView,
    Archive: InstanceView,
    Migrate: MigrationView,
    NoteFork: InstanceView,
    Verify: InstanceView,
    Signal: SignalView,
}


class Inspect(Struct):
    """Look at the state once all before it is committed."""

    look: Callable[[Decision], Any]


class Envelope(Struct):
    command: Start | Migrate | Command | Inspect
    reply: Future | None = None
    receipt_key: str | None = None


def receipt_key(user: str, idempotency_key: str | None) -> str | None:
    if idempotency_key is None:
        return None
    if not 0 < len(idempotency_key) <= MAX_IDEMPOTENCY_KEY_CHARS:
        raise InvalidInput(f"An idempotency key has from 1 to {MAX_IDEMPOTENCY_KEY_CHARS} characters.")
    return f"{len(user)}:{user}:{idempotency_key}"


def key_reused() -> InvalidInput:
    return InvalidInput("This idempotency key was used for another request.", code="idempotency_key_reused")


def _purpose(request: Request) -> list[str | None]:
    """Enough to notice a key that is used for something else. Values are left out: any may be secret."""
    match request:
        case Start(fork=point) if point is not None:
            return ["fork", point.instance_id, point.activity]
        case Start():
            return ["start", request.flow_id]
        case Operate(operation=given):
            return [given.operation, request.instance_id, given.confirm_id, given.action, given.target]
        case Migrate():
            return ["migrate", request.instance_id]
        case Signal():
            return ["signal", request.instance_id, request.name]
    return ["archive", request.instance_id]


class Place(Struct, array_like=True):
    """Where in the log a command ended.

    A receipt holds this for a reply that shows the state, which can be megabytes at each of many answers.
    """

    entry: int
    facts: int
    """How many of that entry's facts had been recorded."""
    seq: int
    instance_id: str = ""
    """The instance that the reply showed. Format 1 has none, and always showed the one that was addressed."""


def write_receipt(request: Request, reply: Any, place: Place) -> bytes:
    return msgspec.json.encode([_purpose(request), place if isinstance(reply, InstanceView) else reply])


def read_receipt(request: Request, receipt: bytes) -> Any:
    """The reply, or its `Place`."""
    purpose, reply = msgspec.json.decode(receipt, type=tuple[list[str | None], msgspec.Raw])
    if purpose != _purpose(request):
        raise key_reused()
    if isinstance(request, Signal) and bytes(reply).isdigit():
        # A receipt of stored format 1 holds only the count.
        delivered = int(bytes(reply))
        return SignalView(delivered=delivered, kept=not delivered and not request.broadcast)
    kind = REPLY_TYPES[type(request)]
    return msgspec.json.decode(reply, type=Place if kind is InstanceView else kind)
