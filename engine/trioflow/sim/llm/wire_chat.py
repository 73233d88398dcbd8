"""The simulated model's side of the chat completions protocol."""

import time
from typing import Any

from msgspec import Struct

from trioflow.core.state.messages import Message
from trioflow.models.interface import ModelRequest, ToolSchema
from trioflow.sim.llm.wire import Reply, RequestBody
from trioflow.sim.model import SIMULATED_MODEL, Attempt
from trioflow.sim.model_script import Quirk


class _Tool(Struct):
    function: ToolSchema


class CompletionBody(RequestBody, kw_only=True):
    messages: tuple[Message, ...]
    tools: tuple[_Tool, ...] | None = None
    response_format: dict[str, Any] | None = None
    stream_options: dict[str, bool] | None = None

    def request(self) -> ModelRequest:
        schema = (self.response_format or {}).get("json_schema", {}).get("schema")
        return ModelRequest(self.messages, None, tuple(tool.function for tool in self.tools or ()), schema)

    def reply(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> Reply:
        return _Completion(attempt, quirks, (self.stream_options or {}).get("include_usage", False))


class _Completion(Reply):
    def __init__(self, attempt: Attempt, quirks: tuple[Quirk, ...], include_usage: bool) -> None:
        super().__init__(attempt, quirks)
        self._include_usage = include_usage and "no_usage" not in quirks
        self._head = {"id": "chatcmpl-simulated", "created": int(time.time()), "model": SIMULATED_MODEL}
        self._finish_reason = "tool_calls" if attempt.turn.message.tool_calls else "stop"

    def whole(self) -> dict[str, Any]:
        choice = {"index": 0, "message": self._attempt.turn.message, "finish_reason": self._finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": self._usage()}

    def opening(self) -> bytes:
        return self._delta(role="assistant", content="")

    def _begin_part(self, index: int) -> bytes:
        if index < self._first_call:
            return self._delta(reasoning_content="") if index < self._text_at else b""
        call = self._attempt.turn.message.tool_calls[index - self._first_call]
        function = {"name": call.function.name, "arguments": ""}
        return self._call_delta(index, id=call.id, type="function", function=function)

    def _add_to_part(self, index: int, piece: str) -> bytes:
        if index >= self._first_call:
            return self._call_delta(index, function={"arguments": piece})
        return self._delta(reasoning_content=piece) if index < self._text_at else self._delta(content=piece)

    def _end_part(self, index: int) -> bytes:
        return b""

    def _closing(self) -> bytes:
        frames = self._delta(self._finish_reason)
        if self._include_usage:
            frames += self._chunk(choices=[], usage=self._usage())
        return frames if "no_done" in self._quirks else frames + b"data: [DONE]\n\n"

    def _call_delta(self, index: int, **fragment: Any) -> bytes:
        if "no_index" not in self._quirks:
            fragment["index"] = 0 if "same_index" in self._quirks else index - self._first_call
        return self._delta(tool_calls=[fragment])

    def _delta(self, finish_reason: str | None = None, **delta: Any) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: Any) -> bytes:
        return self._frame({**self._head, "object": "chat.completion.chunk", **fields})

    def _usage(self) -> dict[str, Any]:
        usage = self._attempt.turn.usage
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
