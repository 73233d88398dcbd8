"""The simulated model's side of the chat completions protocol, with the quirks that a script asks for."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from trioflow.core.conversation import Message, Turn
from trioflow.models.interface import ModelRequest, ToolSchema
from trioflow.sim.model import SIMULATED_MODEL, Attempt
from trioflow.sim.model_script import Quirk

KEEP_ALIVE = b": keep-alive\n\n"
_NOISE = KEEP_ALIVE + b"event: ping\n\ndata:\r\n\r\n"
_ARGUMENT_FRAGMENT_CHARACTERS = 8


class _Tool(Struct):
    function: ToolSchema


class CompletionBody(Struct):
    messages: tuple[Message, ...]
    tools: tuple[_Tool, ...] | None = None
    response_format: dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: dict[str, bool] | None = None

    def __post_init__(self) -> None:
        """Hold callers to OpenAI's own rule: each tool call is answered before anything else is said."""
        if not self.messages:
            raise ValueError("there are no messages")
        unanswered: set[str | None] = set()
        for message in (*self.messages, Message("assistant")):
            if message.role == "tool" and message.tool_call_id in unanswered:
                unanswered.remove(message.tool_call_id)
            elif message.role == "tool" or unanswered:
                raise ValueError("each tool call must be followed by one tool message with its id")
            else:
                unanswered = {call.id for call in message.tool_calls}

    def request(self) -> ModelRequest:
        schema = (self.response_format or {}).get("json_schema", {}).get("schema")
        return ModelRequest(self.messages, None, tuple(tool.function for tool in self.tools or ()), schema)


class Completion:
    """Encodes one attempt, as a stream's frames or as one body."""

    def __init__(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> None:
        self._attempt = attempt
        self._quirks = quirks
        self._head = {"id": "chatcmpl-simulated", "created": int(time.time()), "model": SIMULATED_MODEL}
        self._finish_reason = "tool_calls" if attempt.turn.message.tool_calls else "stop"

    def whole(self) -> dict[str, Any]:
        turn = self._attempt.turn
        choice = {"index": 0, "message": turn.message, "finish_reason": self._finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(turn)}

    def delta(self, finish_reason: str | None = None, **delta: Any) -> bytes:
        return self._frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def ending(self, include_usage: bool) -> bytes:
        """What follows the text. A fault leaves the last tool call half written, and the reply unfinished."""
        frames = list(self._tool_call_frames())
        if not self._attempt.fault:
            frames.append(self.delta(self._finish_reason))
            if include_usage and "no_usage" not in self._quirks:
                frames.append(self._frame(choices=[], usage=_usage(self._attempt.turn)))
            if "no_done" not in self._quirks:
                frames.append(b"data: [DONE]\n\n")
        return b"".join(frames)

    def _tool_call_frames(self) -> Iterator[bytes]:
        calls = self._attempt.turn.message.tool_calls
        for number, call in enumerate(calls):
            place = (
                {} if "no_index" in self._quirks else {"index": 0 if "same_index" in self._quirks else number}
            )
            opening = {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function.name, "arguments": ""},
            }
            yield self.delta(tool_calls=[place | opening])
            arguments = call.function.arguments
            if self._attempt.fault and call is calls[-1]:
                arguments = arguments[: len(arguments) // 2]
            for start in range(0, len(arguments), _ARGUMENT_FRAGMENT_CHARACTERS):
                fragment = arguments[start : start + _ARGUMENT_FRAGMENT_CHARACTERS]
                yield self.delta(tool_calls=[place | {"function": {"arguments": fragment}}])

    def _frame(self, **fields: Any) -> bytes:
        chunk = msgspec.json.encode({**self._head, "object": "chat.completion.chunk", **fields})
        return b"%bdata: %b\n\n" % (_NOISE if "noise" in self._quirks else b"", chunk)


def _usage(turn: Turn) -> dict[str, int]:
    return {
        name: getattr(turn.usage, name) for name in ("prompt_tokens", "completion_tokens", "total_tokens")
    }
