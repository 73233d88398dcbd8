"""What the simulated model says, how fast, and what goes wrong. A script file holds the same fields."""

import math
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from trioflow.definition.spelling import unknown
from trioflow.definition.structs import Part
from trioflow.errors import InvalidInput

Fault = Literal["rate_limit", "server_error", "stall", "cut", "drop"]
"""A 429, a 500, a stream that goes quiet, one that ends unfinished, and a connection that breaks."""

Quirk = Literal["no_index", "same_index", "demand_reasoning", "noise", "byte_by_byte", "no_done", "no_usage"]
"""Habits of real servers. Only `demand_reasoning` shows without HTTP."""


class ScriptedCall(Part, frozen=True):
    name: str
    arguments: dict[str, Any] | str = msgspec.field(default_factory=dict)
    """Text is sent as it is, so it can be broken JSON."""


class ScriptedTurn(Part, frozen=True):
    text: str | tuple[str, ...] = ""
    """A list gives the exact tokens."""
    json: Any = None
    thinking: str = ""
    tool_calls: tuple[ScriptedCall, ...] = ()
    faults: tuple[Fault, ...] = ()
    """What the first attempts at this turn meet, in order."""


class ScriptedReply(Part, frozen=True):
    """The turns of a conversation whose system or user text contains `when`. The last turn repeats."""

    turns: tuple[ScriptedTurn, ...]
    when: str = ""

    def __post_init__(self) -> None:
        if not self.turns:
            raise ValueError("a reply needs at least one turn")


class ModelScript(Part, frozen=True):
    """A conversation that no reply matches gets a seeded one."""

    replies: tuple[ScriptedReply, ...] = ()
    reply_tokens: int = 40
    thinking_tokens: int = 0
    first_token_seconds: float = 0
    tokens_per_second: float | None = None
    fault_rates: dict[Fault, float] = msgspec.field(default_factory=dict)
    fault_after_tokens: int = 20
    retry_after_seconds: int = 1
    stall_seconds: float = 300
    quirks: tuple[Quirk, ...] = ()

    def __post_init__(self) -> None:
        counts = (self.reply_tokens, self.thinking_tokens, self.fault_after_tokens)
        waits = (self.first_token_seconds, self.retry_after_seconds, self.stall_seconds)
        for fault in self.fault_rates:
            if fault not in get_args(Fault):
                raise ValueError(unknown("fault", fault, get_args(Fault)))
        if not all(0 <= each < math.inf for each in (*counts, *waits, *self.fault_rates.values())):
            raise ValueError("a count, a time or a rate must be a number from zero up")
        if self.tokens_per_second is not None and not self.tokens_per_second > 0:
            raise ValueError("the tokens per second must be above zero")
        if sum(self.fault_rates.values()) > 1:
            raise ValueError("the fault rates add up to more than 1")


def load_script(path: Path) -> ModelScript:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return msgspec.convert(YAML(typ="safe").load(path), ModelScript)
    except (OSError, YAMLError, msgspec.ValidationError) as error:
        raise InvalidInput(f"{path}: {error}") from None
