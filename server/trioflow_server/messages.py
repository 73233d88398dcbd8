"""What the two ends of the WebSocket say. Each message is one JSON object."""

from typing import Annotated, Any

import msgspec
from msgspec import Struct

from trioflow_server.http.endpoints import Input
from trioflow_server.http.problems import ProblemDetails

CommandId = int | Annotated[str, msgspec.Meta(max_length=200)]


class Command(Input):
    id: CommandId
    command: str
    params: dict[str, str | int | bool | list[str] | None] = msgspec.field(default_factory=dict)
    body: msgspec.Raw = msgspec.Raw(b"null")
    idempotency_key: str | None = None
    traceparent: str | None = None
    tracestate: str | None = None


class Reply(Struct, tag="reply"):
    id: CommandId
    status: int
    body: Any


class Refusal(Struct, tag="problem"):
    id: CommandId | None
    """None if the message was so broken that its id could not be read."""
    problem: ProblemDetails


class Events(Struct, tag="events"):
    id: CommandId
    events: msgspec.Raw


class End(Struct, tag="end"):
    id: CommandId


class KeepAlive(Struct, tag="keepAlive"):
    pass


Message = Reply | Refusal | Events | End | KeepAlive
