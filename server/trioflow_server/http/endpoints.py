"""The table of endpoints. HTTP routes, WebSocket commands and the OpenAPI description all come from it.

A handler takes a `Call`, and may take `params` (a struct of its path and query values) and `body` (a struct,
or `str` for text). It returns a struct, a `Subscription`, or for HTTP alone a `Response`.
"""

import codecs
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
import trio
from msgspec import Struct

from trioflow.core.state.callers import Caller
from trioflow.errors import InvalidInput
from trioflow.json_input import explained
from trioflow.runtime.engine import Engine
from trioflow.runtime.services.streams import EventSource
from trioflow.tracing.propagation import FIELDS, continuing
from trioflow_server.auth.access import Identity
from trioflow_server.http.problems import Malformed
from trioflow_server.service import Service

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
JSON = "application/json"
PATH_VALUE = re.compile(r"<(?:path:)?(\w+)>")


class Input(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Options shared by all that a caller sends."""


class Call(NamedTuple):
    service: Service
    identity: Identity
    idempotency_key: str | None
    wants_stream: bool
    trace_fields: Callable[[str], str | None]
    """Reads the caller's `traceparent` and `tracestate`."""
    wait_until_gone: Callable[[], Awaitable[None]] = trio.sleep_forever
    """Returns once an HTTP client has left. A WebSocket's commands are cancelled when it closes."""

    @property
    def engine(self) -> Engine:
        return self.service.engine

    @property
    def caller(self) -> Caller:
        return self.identity.caller


class Subscription(NamedTuple):
    instance_id: str
    reader: EventSource


class Endpoint:
    def __init__(
        self,
        handler: Callable[..., Awaitable[Any]],
        method: str,
        path: str,
        status: int,
        public: bool,
        http_only: bool,
        described: Mapping[str, Any],
    ) -> None:
        self.handler = handler
        self.name = re.sub("_(.)", lambda letter: letter[1].upper(), handler.__name__)
        self.method = method
        self.path = path
        self.status = status
        self.public = public
        self.http_only = http_only
        self.described = described
        hints = get_type_hints(handler)
        self.params: Any = hints.get("params")
        self.body: Any = hints.get("body")
        self.reply: Any = hints["return"]

    async def invoke(self, call: Call, params: Mapping[str, Any], body: Any) -> Any:
        """`body` has been decoded already, since each transport carries it in its own way."""
        arguments = {} if self.body is None else {"body": body}
        if any(isinstance(value, str) and "\0" in value for value in params.values()):
            raise InvalidInput("A parameter cannot hold the character U+0000.")
        if self.params is not None:
            try:
                arguments["params"] = msgspec.convert(params, self.params, strict=False)
            except msgspec.ValidationError as error:
                raise InvalidInput(f"The parameters do not fit: {error!s:.500}") from None
        if call.service.engine.host.tracing is None:
            return await self.handler(call, **arguments)
        with continuing({name: value for name in FIELDS if (value := call.trace_fields(name))}):
            return await self.handler(call, **arguments)


ENDPOINTS: dict[str, Endpoint] = {}


def endpoint(
    route: str, *, status: int = 200, public: bool = False, http_only: bool = False, **described: Any
) -> Callable[[Handler], Handler]:
    """`route` is a method and a path. `described` is OpenAPI for what the annotations cannot say."""

    def register(handler: Handler) -> Handler:
        method, path = route.split()
        entry = Endpoint(handler, method, path, status, public, http_only or public, described)
        ENDPOINTS[entry.name] = entry
        return handler

    return register


def decode_json(content: bytes | str | msgspec.Raw, kind: type[T], what: str = "The body") -> T:
    if isinstance(content, bytes):
        content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{what} does not fit: {error!s:.500}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Malformed(f"{what} is not JSON in UTF-8: {explained(error, content)}") from None
    except RecursionError:
        raise Malformed(f"{what} is nested too deeply.") from None
