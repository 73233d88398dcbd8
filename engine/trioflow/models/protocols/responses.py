"""OpenAI's Responses protocol.

The engine holds the conversation, so the provider is told to store nothing, and each request carries all of
it. A reasoning item goes back with its encrypted content, followed by the items that it led to.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from trioflow.core.state.messages import FunctionCall, Message, Original, ToolCall, Usage
from trioflow.models.failures import failure_in_stream, is_good
from trioflow.models.interface import ModelRequest
from trioflow.models.protocols.api import Api, OptionalField, unsendable, with_field
from trioflow.models.protocols.reader import UNSEEN_PROGRESS, Progress, ReplyReader, require_room_for_block
from trioflow.models.schemas import strict_schema
from trioflow.models.settings import ModelSettings

_API = "responses"
# These mean the same under every protocol, so `parameters` can give them by their usual names.
_RENAMED_PARAMETERS = {
    "max_tokens": ("max_output_tokens",),
    "max_completion_tokens": ("max_output_tokens",),
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
}


class Responses(Api):
    def path(self, base_path: str) -> str:
        return f"{base_path}/responses"

    def body(self, request: ModelRequest, parameters: dict[str, Any]) -> dict[str, Any]:
        body = {"store": False, **parameters}
        for name, path in _RENAMED_PARAMETERS.items():
            if name in body:
                value = body.pop(name)
                body = with_field(body, path, value)
        body["input"] = [item for message in request.messages for item in _items_of(message)]
        if request.tools:
            # Left unsaid, `strict` is true here, and the model must then fill in every optional argument.
            body["tools"] = [
                {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
                for tool in request.tools
            ]
        return body

    def optional_fields(self, request: ModelRequest, settings: ModelSettings) -> list[OptionalField]:
        return [
            OptionalField(("include",), ["reasoning.encrypted_content"]),
            OptionalField(("reasoning", "summary"), "auto"),
        ]

    def answer_format(self, schema: dict[str, Any]) -> OptionalField:
        strict = strict_schema(schema)
        stated = {"type": "json_schema", "name": "answer", "schema": strict or schema, "strict": bool(strict)}
        return OptionalField(("text", "format"), stated)

    def reader(self, request: ModelRequest, body: dict[str, Any]) -> ReplyReader:
        return ResponseReader(request, body.get("max_output_tokens"))


def _items_of(message: Message) -> Iterator[dict[str, Any]]:
    if original := message.original_in(_API):
        yield from original
    elif message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}
    elif message.role == "assistant":
        if message.text:
            yield {"type": "message", "role": "assistant", "content": message.text}
        for call in message.tool_calls:
            yield {"type": "function_call", "call_id": call.id, **msgspec.structs.asdict(call.function)}
    else:
        content = (
            list(map(_input_part, message.content)) if isinstance(message.content, list) else message.text
        )
        yield {"type": "message", "role": message.role, "content": content}


def _input_part(part: dict[str, Any]) -> dict[str, Any]:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": dict(file)}:
            return {**file, "type": "input_file"}
    raise unsendable(part, _API)


class _UsageDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens_details: _UsageDetails | None = None
    output_tokens_details: _UsageDetails | None = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    model: str | None = None
    output: list[dict[str, Any]] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: dict[str, Any] | None = None
    response: _Response | None = None


class _Content(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    status: str | None = None
    phase: str | None = None
    content: list[_Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class ResponseReader(ReplyReader):
    """Deltas are for showing. The turn is made of finished items, so half a call is never in it."""

    FRAME = "an event of the Responses API"

    def __init__(self, request: ModelRequest, output_limit: object) -> None:
        super().__init__(request)
        self._output_limit = output_limit
        self._counted = _Usage()
        self._items_begun = 0
        self._originals: list[dict[str, Any]] = []
        self._items: list[_Item] = []
        self._thinking_break = ""
        self._has_thought = False

    def add(self, data: str) -> Progress | None:
        event = _decode_event(data)
        kind, delta = event.type, event.delta
        if delta and isinstance(delta, str):
            if kind == "response.output_text.delta":
                self._keep(self._text, delta)
                return "", delta
            self._count(len(delta))
            if kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
                thinking, self._thinking_break, self._has_thought = self._thinking_break + delta, "", True
                return thinking, ""
            return UNSEEN_PROGRESS
        match kind:
            case "response.reasoning_summary_part.added":
                self._thinking_break = "\n\n" if self._has_thought else ""
            case "response.output_item.added":
                require_room_for_block(self._items_begun)
                self._items_begun += 1
                return UNSEEN_PROGRESS
            case "response.output_item.done" if event.item:
                require_room_for_block(len(self._originals))
                self._count(len(str(event.item.get("encrypted_content") or "")))
                self._originals.append(event.item)
                return UNSEEN_PROGRESS
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(kind.removeprefix("response."), event.response or _Response())
            case "error" | "":
                frame = msgspec.json.decode(data)
                if error := frame.get("error") or (kind and frame):
                    raise failure_in_stream(error)
        return None

    def _end(self, ending: str, response: _Response) -> None:
        self._model = response.model or self._model
        self._counted = response.usage or self._counted
        if response.error:
            raise failure_in_stream(response.error)
        if response.output and len(response.output) > len(self._originals):
            self._originals = response.output
        self._items = msgspec.convert(self._originals, list[_Item])
        if is_good(ending):
            ending = response.status or ending
        cut = any(item.status == "incomplete" for item in self._items) or len(self._items) < self._items_begun
        reason = (response.incomplete_details or _Incomplete()).reason
        self.ending = (reason or "incomplete") if cut or not is_good(ending) else ending
        # llama.cpp calls a response completed even when it was cut at the limit.
        if isinstance(self._output_limit, int) and self._counted.output_tokens == self._output_limit:
            self.ending = "max_output_tokens"
        self._refusal = [part.refusal for part in self._said() if part.refusal]
        self.closed = True

    def _said(self) -> list[_Content]:
        return [part for item in self._items if item.type == "message" for part in item.content or ()]

    def flush(self) -> Progress:
        """A server need not send deltas for all that its items hold."""
        shown, whole = "".join(self._text), "".join(part.text or "" for part in self._said())
        rest = whole.removeprefix(shown) if whole.startswith(shown) else ""
        self._keep(self._text, rest)
        return "", rest

    def _message(self) -> Message:
        calls = self._whole_calls(
            ToolCall(item.call_id or "", FunctionCall(item.name or "", item.arguments or ""))
            for item in self._items
            if item.type == "function_call"
        )
        original = None
        if any(item.phase or item.type not in ("message", "function_call") for item in self._items):
            ids = (call.id for call in calls)
            items = [
                item | {"call_id": next(ids)} if item.get("type") == "function_call" else item
                for item in self._originals
            ]
            original = Original(_API, items)
        return Message("assistant", "".join(self._text), calls, original=original)

    def _usage(self) -> Usage:
        counted, none = self._counted, _UsageDetails()
        return Usage(
            counted.input_tokens or 0,
            counted.output_tokens or 0,
            counted.total_tokens or 0,
            cached_tokens=(counted.input_tokens_details or none).cached_tokens or 0,
            cache_write_tokens=(counted.input_tokens_details or none).cache_write_tokens or 0,
            reasoning_tokens=(counted.output_tokens_details or none).reasoning_tokens or 0,
        )
