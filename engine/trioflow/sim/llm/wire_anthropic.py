"""The simulated model's side of Anthropic's Messages protocol."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trioflow.core.state.messages import FunctionCall, Message, ToolCall
from trioflow.models.interface import ModelRequest, ToolSchema
from trioflow.sim.llm.wire import Reply, RequestBody, require_signature, signature_of
from trioflow.sim.model import SIMULATED_MODEL, Attempt, SimulatedRefusal
from trioflow.sim.model_script import Quirk

# For each kind of block: the field that grows, and its delta's type and field.
_GROWTH = {
    "thinking": ("thinking", "thinking_delta", "thinking"),
    "text": ("text", "text_delta", "text"),
    "tool_use": ("input", "input_json_delta", "partial_json"),
}


class _Block(Struct):
    type: Literal["text", "image", "document", "thinking", "tool_use", "tool_result"]
    text: str = ""
    source: dict[str, Any] | None = None
    thinking: str = ""
    signature: str | None = None
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: "str | list[_Block]" = ""


class _Turn(Struct):
    role: Literal["user", "assistant"]
    content: str | list[_Block]


class _Tool(Struct):
    name: str
    input_schema: dict[str, Any]
    description: str = ""


class _OutputConfig(Struct):
    format: dict[str, Any] | None = None


class MessagesBody(RequestBody, kw_only=True):
    messages: list[_Turn]
    max_tokens: int
    system: str | list[_Block] = ""
    tools: tuple[_Tool, ...] = ()
    output_config: _OutputConfig | None = None

    def request(self) -> ModelRequest:
        messages = [Message("system", _text(self.system))] if self.system else []
        messages += [message for turn in self.messages for message in _messages_of(turn)]
        tools = tuple(ToolSchema(each.name, each.description, each.input_schema) for each in self.tools)
        schema = ((self.output_config and self.output_config.format) or {}).get("schema")
        return ModelRequest(tuple(messages), None, tools, schema)

    def reply(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> Reply:
        return _Message(attempt, quirks)


def _text(content: str | list[_Block]) -> str:
    return content if isinstance(content, str) else "".join(block.text for block in content)


def _messages_of(turn: _Turn) -> Iterator[Message]:
    blocks = [_Block("text", turn.content)] if isinstance(turn.content, str) else turn.content
    if not blocks or any(block.type == "text" and not block.text.strip() for block in blocks):
        raise SimulatedRefusal(400, "a message and its text blocks must not be empty")
    thinking, calls = None, []
    parts: list[dict[str, Any]] = []
    for block in blocks:
        match block.type:
            case "tool_result":
                yield Message("tool", _text(block.content), tool_call_id=block.tool_use_id)
            case "thinking":
                require_signature(thinking := block.thinking, block.signature)
            case "tool_use":
                calls.append(
                    ToolCall(block.id, FunctionCall(block.name, msgspec.json.encode(block.input).decode()))
                )
            case "text":
                parts.append({"type": "text", "text": block.text})
            case _:
                parts.append({"type": block.type, "source": block.source})
    if turn.role == "assistant":
        yield Message("assistant", _text(blocks), tuple(calls), reasoning_content=thinking)
    elif parts:
        yield Message("user", _text(blocks) if [part["type"] for part in parts] == ["text"] else parts)


class _Message(Reply):
    def __init__(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> None:
        super().__init__(attempt, quirks)
        message = attempt.turn.message
        self._stop_reason = "tool_use" if message.tool_calls else "end_turn"
        self._blocks: list[dict[str, Any]] = []
        if (thinking := message.reasoning_content) is not None:
            self._blocks.append(
                {"type": "thinking", "thinking": thinking, "signature": signature_of(thinking)}
            )
        if message.text:
            self._blocks.append({"type": "text", "text": message.text})
        for call in message.tool_calls:
            block = {"type": "tool_use", "id": call.id, "name": call.function.name, "input": {}}
            # Only a stream can carry a script's broken arguments.
            with suppress(msgspec.DecodeError):
                block["input"] = msgspec.json.decode(call.function.arguments, type=dict[str, Any])
            self._blocks.append(block)

    def whole(self) -> dict[str, Any]:
        usage = self._attempt.turn.usage
        counts = {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
        return {
            "id": "msg_simulated",
            "type": "message",
            "role": "assistant",
            "model": SIMULATED_MODEL,
            "content": self._blocks,
            "stop_reason": self._stop_reason,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0} if "no_usage" in self._quirks else counts,
        }

    def opening(self) -> bytes:
        begun: dict[str, Any] = self.whole() | {"content": [], "stop_reason": None}
        begun["usage"] |= {"output_tokens": 0, "output_tokens_details": None}
        return self._event("message_start", message=begun)

    def _begin_part(self, index: int) -> bytes:
        block = self._blocks[index]
        growing = {_GROWTH[block["type"]][0], "signature"} & block.keys()
        empty = {name: type(block[name])() for name in growing}
        return self._event("content_block_start", index=index, content_block=block | empty)

    def _add_to_part(self, index: int, piece: str) -> bytes:
        _, kind, field = _GROWTH[self._blocks[index]["type"]]
        return self._event("content_block_delta", index=index, delta={"type": kind, field: piece})

    def _end_part(self, index: int) -> bytes:
        frames = b""
        if signature := self._blocks[index].get("signature"):
            delta = {"type": "signature_delta", "signature": signature}
            frames = self._event("content_block_delta", index=index, delta=delta)
        return frames + self._event("content_block_stop", index=index)

    def _closing(self) -> bytes:
        delta = {"stop_reason": self._stop_reason, "stop_sequence": None}
        return self._event("message_delta", delta=delta, usage=self.whole()["usage"]) + self._event(
            "message_stop"
        )

    def _event(self, kind: str, **fields: Any) -> bytes:
        return self._frame({"type": kind, **fields}, kind)
