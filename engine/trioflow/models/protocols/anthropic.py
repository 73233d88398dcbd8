"""Anthropic's Messages protocol.

Instructions stand apart from the messages, the results of one turn's calls share one user message, and
thinking must come back with its signature, in its place among the other blocks.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from trioflow.core.state.messages import FunctionCall, Message, Original, ToolCall, Usage
from trioflow.models.failures import failure_in_stream
from trioflow.models.interface import ModelError, ModelRequest
from trioflow.models.protocols.api import Api, OptionalField, unsendable
from trioflow.models.protocols.reader import UNSEEN_PROGRESS, Progress, ReplyReader, require_room_for_block
from trioflow.models.schemas import strict_schema
from trioflow.models.settings import ModelSettings

_API = "anthropic"
# Later versions refuse `temperature`, and not every server of the protocol knows them.
_VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 16_384
"""The protocol demands a limit."""
_DATA_URL = re.compile(r"data:([^;,]+);base64,")


class AnthropicMessages(Api):
    def path(self, base_path: str) -> str:
        """Anthropic's own clients take a base URL without `/v1`, and OpenAI's take one with it."""
        return f"{base_path.removesuffix('/v1')}/v1/messages"

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": _VERSION}

    def key_headers(self, key: str) -> dict[str, str]:
        """Anthropic reads either header. Other servers of the protocol read only one, and differ on which."""
        return {"x-api-key": key, **super().key_headers(key)}

    def body(self, request: ModelRequest, parameters: dict[str, Any]) -> dict[str, Any]:
        instructions: list[str] = []
        messages: list[dict[str, Any]] = []
        for message in request.messages:
            if message.role in ("system", "developer"):
                instructions.append(message.text)
            elif blocks := list(filter(_is_not_blank, _blocks_of(message))):
                role = "assistant" if message.role == "assistant" else "user"
                if not messages or messages[-1]["role"] != role:
                    messages.append({"role": role, "content": []})
                messages[-1]["content"] += blocks
        body = {"max_tokens": DEFAULT_MAX_TOKENS, **parameters, "messages": messages}
        if instructions:
            body["system"] = "\n\n".join(instructions)
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        return body

    def optional_fields(self, request: ModelRequest, settings: ModelSettings) -> list[OptionalField]:
        # Writing to the cache costs extra. It pays with tools, whose every round repeats the one before.
        return [OptionalField(("cache_control",), {"type": "ephemeral"})] if request.tools else []

    def answer_format(self, schema: dict[str, Any]) -> OptionalField | None:
        if strict := strict_schema(schema):
            return OptionalField(("output_config", "format"), {"type": "json_schema", "schema": strict})
        return None

    def reader(self, request: ModelRequest, body: dict[str, Any]) -> ReplyReader:
        return MessageReader(request)


def _is_not_blank(block: dict[str, Any]) -> bool:
    """The protocol refuses a text block with nothing in it, even one that the model wrote."""
    return block.get("type") != "text" or bool(str(block.get("text") or "").strip())


def _blocks_of(message: Message) -> Iterator[dict[str, Any]]:
    if original := message.original_in(_API):
        yield from original
    elif message.role == "tool":
        yield {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.text}
    elif message.role == "user" and isinstance(message.content, list):
        yield from map(_input_block, message.content)
    else:
        yield {"type": "text", "text": message.text}
        for call in message.tool_calls:
            arguments = _as_object(call.function.arguments)
            yield {"type": "tool_use", "id": call.id, "name": call.function.name, "input": arguments}


def _as_object(arguments: str) -> dict[str, Any]:
    """The protocol has no place for broken arguments. The call's result tells the model what was wrong."""
    try:
        return msgspec.json.decode(arguments, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _input_block(part: dict[str, Any]) -> dict[str, Any]:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return {"type": "image", "source": _source(url)}
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            return {"type": "document", "source": _source(url), "title": file.get("filename")}
    raise unsendable(part, _API)


def _source(url: str) -> dict[str, str]:
    if inline := _DATA_URL.match(url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Opening(Struct, gc=False):
    model: str | None = None
    usage: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: _Opening | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _OutputDetails(Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    output_tokens_details: _OutputDetails | None = None


class _Block(Struct):
    fields: dict[str, Any]
    pieces: list[str] = []
    """Of its text, its thinking or its input."""
    signature: list[str] = []

    def arguments(self) -> str:
        return "".join(self.pieces) or msgspec.json.encode(self.fields.get("input") or {}).decode()

    def whole(self) -> dict[str, Any]:
        kind = self.fields.get("type")
        if kind in ("text", "thinking"):
            signed = {"signature": "".join(self.signature)} if self.signature else {}
            return self.fields | {kind: "".join(self.pieces)} | signed
        return self.fields | ({"input": _as_object(self.arguments())} if self.pieces else {})


_decode_event = msgspec.json.Decoder(_Event).decode


class MessageReader(ReplyReader):
    FRAME = "an event of the Messages API"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._blocks: dict[int, _Block] = {}
        self._counted = _Usage()

    def add(self, data: str) -> Progress | None:
        event = _decode_event(data)
        if event.type == "content_block_delta" and (delta := event.delta):
            if (block := self._blocks.get(event.index)) is None:
                raise ModelError("went on with a block that it had not begun", retryable=True)
            if delta.text:
                self._keep(block.pieces, delta.text)
                return "", delta.text
            return self._add_delta(block, delta)
        if event.error:
            raise failure_in_stream(event.error)
        match event.type:
            case "content_block_start" if event.content_block:
                require_room_for_block(len(self._blocks))
                if event.index in self._blocks:
                    raise ModelError("began one block twice", retryable=True)
                block = self._blocks[event.index] = _Block(event.content_block)
                first = msgspec.convert(block.fields, _Delta)
                self._count(len(str(block.fields.get("data") or block.fields.get("input") or "")))
                if piece := first.text or first.thinking:
                    self._keep(block.pieces, piece)
                return first.thinking or "", first.text or ""
            case "message_start" if event.message:
                self._model = event.message.model or self._model
                self._add_counts(event.message.usage)
            case "message_delta":
                self.ending = (event.delta and event.delta.stop_reason) or self.ending
                self._add_counts(event.usage)
            case "message_stop":
                self.closed = True
        return None

    def _add_delta(self, block: _Block, delta: _Delta) -> Progress | None:
        if delta.thinking:
            self._keep(block.pieces, delta.thinking)
            return delta.thinking, ""
        if delta.partial_json:
            self._keep(block.pieces, delta.partial_json)
        elif delta.signature:
            self._keep(block.signature, delta.signature)
        else:
            return None
        return UNSEEN_PROGRESS

    def _add_counts(self, usage: dict[str, Any] | None) -> None:
        """Counts are running totals, and one that is null has not changed."""
        given = {name: count for name, count in (usage or {}).items() if count}
        self._counted = msgspec.convert(msgspec.to_builtins(self._counted) | given, _Usage)

    def _message(self) -> Message:
        blocks = self._blocks.values()
        uses = [block for block in blocks if block.fields.get("type") == "tool_use"]
        calls = self._whole_calls(
            ToolCall(
                str(use.fields.get("id") or ""), FunctionCall(str(use.fields.get("name")), use.arguments())
            )
            for use in uses
        )
        for use, call in zip(uses, calls, strict=True):
            use.fields["id"] = call.id
        text = "".join(
            piece for block in blocks if block.fields.get("type") == "text" for piece in block.pieces
        )
        plain = all(block.fields.get("type") in ("text", "tool_use") for block in blocks)
        original = None if plain else Original(_API, [block.whole() for block in blocks])
        return Message("assistant", text, calls, original=original)

    def _usage(self) -> Usage:
        """`input_tokens` leaves out what was read from the cache or written to it."""
        counted = self._counted
        cached = counted.cache_read_input_tokens
        return Usage(
            counted.input_tokens + counted.cache_creation_input_tokens + cached,
            counted.output_tokens,
            cached_tokens=cached,
            cache_write_tokens=counted.cache_creation_input_tokens,
            reasoning_tokens=(counted.output_tokens_details or _OutputDetails()).thinking_tokens or 0,
        )
