"""A run's conversation with a model, and the tool calls that it has yet to answer."""

from typing import Any

from msgspec import Struct

from trioflow.core.state import Value
from trioflow.core.state.messages import Usage


class PendingToolCall(Value, frozen=True):
    """A tool call that a model asked for."""

    id: str
    name: str
    """What the model called it."""
    arguments: Any
    tool: int = -1
    """Its place among the activity's tools."""
    own_name: str = ""
    idempotent: bool = True
    problem: str | None = None
    """Why it cannot be made."""
    remark: str = ""
    """What the model is told beside the result."""
    read_only: bool = False
    """With `idempotent`, what an MCP server hints of its tool."""
    earlier: str = ""
    """The key of the effect that whoever confirms it is shown."""
    lacks: tuple[str, ...] = ()
    """The arguments that the entry of a whole MCP server binds, and that this tool does not take."""
    bound: dict[str, Any] | None = None
    """The values of the entry's `input`, from when the call was dispatched."""
    schema: dict[str, Any] | None = None
    """Of its arguments, if a person confirms it and so may change them."""


class Conversation(Struct):
    """A run's conversation with a model. Messages are sealed, in the protocol's own shape."""

    messages: list[Any]
    model: str | None
    schema: dict[str, Any] | None
    files: list[Any]
    rounds: int = 0
    usage: Usage = Usage()
    calls: list[PendingToolCall] = []
    """The latest turn's, until all have results."""
    dispatched: bool = False
    results: dict[int, str] = {}
    first_turn: int = 1
    """The number that events give its first turn. A run's later conversation counts on from the earlier."""
