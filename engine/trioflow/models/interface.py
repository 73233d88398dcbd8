"""The seam between an agent and whatever answers it.

A model takes one request, streams its text and its thinking as they come, and returns the whole turn. It
returns nothing partial: a reply that broke off is a `ModelError`, so half a tool call can never run.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Protocol

from msgspec import Struct, field

from trioflow.core.state.messages import Message, Turn, Usage

Emit = Callable[[str], Awaitable[None]]
CHARACTERS_PER_TOKEN = 4


class _Done(Coroutine[Any, Any, None]):
    """A coroutine that has nothing to do, and can be run any number of times."""

    # A skill awaits it at each token, and this way that runs no Python code.
    __await__: Any = staticmethod(().__iter__)

    def send(self, value: Any, /) -> Any:
        raise StopIteration

    def throw(self, *error: Any) -> Any:
        raise error[0]

    def close(self) -> None:
        pass


DONE: Awaitable[None] = _Done()
"""What an `Emit` may return if it has already done its work, so that its caller need not await it."""


class ToolSchema(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class Target(Struct, frozen=True):
    """Where a request went, and the model's name in it."""

    api: str
    host: str
    port: int
    model: str | None


class Meter(Struct):
    """Where a model says what a call has used so far, in case the call gives no turn."""

    may_be_billed: bool = True
    """False until the request is sent, and once it has been turned away."""
    read: Callable[[], tuple[Usage, str]] | None = None
    """Set when the reply begins. It also gives the name of the model that answers."""
    target: Target | None = None


class ModelRequest(Struct, frozen=True):
    messages: tuple[Message, ...]
    model: str | None = None
    tools: tuple[ToolSchema, ...] = ()
    output_schema: dict[str, Any] | None = None
    meter: Meter = field(default_factory=Meter)


class ModelError(Exception):
    """A turn gave no whole reply. If it is `retryable`, the same request may work after a wait."""

    def __init__(self, message: str, *, retryable: bool, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after_seconds = retry_after_seconds


class Model(Protocol):
    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn: ...


def estimate_tokens(messages: Iterable[Message]) -> int:
    characters = sum(
        len(message.text)
        + len(message.reasoning_content or message.reasoning or "")
        + sum(len(call.function.name) + len(call.function.arguments) for call in message.tool_calls)
        for message in messages
    )
    return -(-characters // CHARACTERS_PER_TOKEN)
