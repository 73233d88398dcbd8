"""What an agent and a model say to each other.

Messages have the shape and the field names of the chat completions protocol, whichever protocol carried them.
A reply that this shape cannot hold also keeps its `original`, so it goes back to the model as it came.
"""

from typing import Any, Literal

from msgspec import Struct

DEFAULT_MODEL = "default"
SCHEMA_INSTRUCTION = (
    "Give your final answer as JSON alone, with no other text. It must fit this JSON Schema:\n"
)
MISS_PREFIX = "That answer cannot be used: "
"""How the message begins that asks a model again for an answer that fits."""


class FunctionCall(Struct, frozen=True):
    name: str
    arguments: str
    """JSON text as the model wrote it, which need not be valid."""


class ToolCall(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="function"):
    id: str
    function: FunctionCall
    extra_content: Any = None
    """Opaque. Gemini signs its calls here and wants the signature back."""


class Original(Struct, frozen=True):
    """A reply's content in the terms of its own `api`: signed thinking, encrypted reasoning and the like."""

    api: str
    content: Any


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    # Servers differ on the name, and each gets its reasoning back under the one it used.
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Any] | None = None
    original: Original | None = None

    def original_in(self, api: str) -> Any:
        """None if there is none, or if the model's settings have since changed to another protocol."""
        return self.original.content if self.original and self.original.api == api else None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part["text"] for part in self.content if part.get("type") == "text")
        return self.content or ""


class Usage(Struct, frozen=True, rename="camel"):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    estimated: bool = False
    """Some of it was guessed from the text's length, because the server reported no count."""
    cached_tokens: int = 0
    """The part of `prompt_tokens` that was read from the provider's cache."""
    reasoning_tokens: int = 0
    """The part of `completion_tokens` that was spent on reasoning."""
    cache_write_tokens: int = 0
    """The part of `prompt_tokens` that was written to the provider's cache."""

    @property
    def output_tokens(self) -> int:
        """Some servers leave reasoning out of `completion_tokens`, and count it only in the total."""
        return max(self.completion_tokens, self.total_tokens - self.prompt_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.total_tokens + other.total_tokens,
            self.estimated or other.estimated,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


class Turn(Struct, frozen=True):
    """One whole reply. `model` is the name that the server gave for itself."""

    message: Message
    usage: Usage
    model: str


class TurnResult(Struct, frozen=True, array_like=True):
    """What a model's job gives the core."""

    message: dict[str, Any]
    usage: Usage
    model: str
    calls: list[Any]
    data: Any = None
    """The final answer, if there is a schema and the answer fits it."""
    miss: str | None = None
    """Why a final answer does not fit."""
