"""What the client asks of HTTP and of the WebSocket. A channel tries once, and the client tries again."""

import random
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, NamedTuple, Protocol

import anyio
import msgspec

from trioflow.definition.problems import DefinitionError
from trioflow.errors import Refused, Unavailable
from trioflow.events.encoding import decode_events
from trioflow_server.http.problems import ERRORS, ProblemDetails

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0


class Request(NamedTuple):
    command: str
    params: dict[str, Any]
    body: Any = None
    idempotency_key: str | None = None
    decode: Callable[[bytes], list[Any]] = decode_events
    """Reads the lines of a stream."""
    trace: Mapping[str, str] = {}
    """`traceparent` and `tracestate`."""


class Channel(Protocol):
    """A connection that fails raises `Unavailable`."""

    async def ask(self, request: Request) -> Any: ...

    def follow(self, request: Request) -> AsyncGenerator[list[Any] | None]:
        """Batches of events, and None at the instance's end. If it stops sooner, ask again."""


class Patience:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.renew()

    def renew(self) -> None:
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE_SECONDS

    async def wait_after(self, error: Exception) -> None:
        """Raises the error once failures have gone on for too long."""
        if self._deadline is None:
            self._deadline = anyio.current_time() + self._seconds
        if anyio.current_time() >= self._deadline:
            raise error
        await anyio.sleep(self._pause * random.uniform(0.5, 1.5))
        self._pause = min(self._pause * 2, _LONGEST_PAUSE_SECONDS)


def error_of(problem: ProblemDetails) -> Exception:
    if problem.problems:
        return DefinitionError(problem.problems)
    kind = ERRORS.get(problem.status, Refused)
    return (
        kind(problem.detail, code=problem.code, errors=problem.errors)
        if issubclass(kind, Refused)
        else Unavailable(problem.detail)
    )


def error_of_reply(status: int, content: bytes) -> Exception:
    try:
        return error_of(msgspec.json.decode(content, type=ProblemDetails))
    except (msgspec.DecodeError, UnicodeError):
        # A proxy answered in the server's place.
        kind = Unavailable if status >= 500 else ERRORS.get(status, Refused)
        return kind(f"The server answered {status}: {content[:200].decode(errors='replace')}")
