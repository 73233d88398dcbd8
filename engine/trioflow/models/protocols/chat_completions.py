"""OpenAI's chat completions protocol, which most servers speak.

Servers that call themselves OpenAI-compatible agree on little: any field may be null or missing, usage may
come once or with every chunk, and a tool call's `index` may be absent or the same for all. So a call is
known by its id first, and by its index only when a fragment has no id.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trioflow.core.state.messages import FunctionCall, Message, Original, ToolCall, Usage
from trioflow.models.failures import failure_in_stream, is_good
from trioflow.models.interface import ModelError, ModelRequest
from trioflow.models.protocols.api import Api, OptionalField
from trioflow.models.protocols.chat_reasoning import ReasoningDetails, ThinkTags
from trioflow.models.protocols.reader import Progress, ReplyReader, require_room_for_call
from trioflow.models.schemas import strict_schema
from trioflow.models.settings import ModelSettings

_API = "chat"


class ChatCompletions(Api):
    def path(self, base_path: str) -> str:
        return f"{base_path}/chat/completions"

    def body(self, request: ModelRequest, parameters: dict[str, Any]) -> dict[str, Any]:
        body = {**parameters, "messages": list(map(_as_it_came, request.messages))}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        return body

    def optional_fields(self, request: ModelRequest, settings: ModelSettings) -> list[OptionalField]:
        return [OptionalField(("stream_options", "include_usage"), True)] if settings.stream_options else []

    def answer_format(self, schema: dict[str, Any]) -> OptionalField:
        strict = strict_schema(schema)
        stated = {"name": "answer"} | ({"schema": strict, "strict": True} if strict else {"schema": schema})
        return OptionalField(("response_format",), {"type": "json_schema", "json_schema": stated})

    def reader(self, request: ModelRequest, body: dict[str, Any]) -> ReplyReader:
        return ChunkReader(request)


def _as_it_came(message: Message) -> Message:
    if message.original is None:
        return message
    return replace(message, content=message.original_in(_API) or message.content, original=None)


class _FunctionFragment(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallFragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _FunctionFragment | None = None
    extra_content: Any = None


class _Part(Struct, gc=False):
    type: str = "text"
    text: str | None = None
    thinking: "str | list[_Part] | None" = None
    signature: str | None = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallFragment] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _UsageDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _UsageDetails | None = None
    completion_tokens_details: _UsageDetails | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: Any = None


class _OpenCall(Struct):
    id: str | None
    index: int | None
    name: str = ""
    arguments: list[str] = []
    extra_content: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class ChunkReader(ReplyReader):
    FRAME = "a completion chunk"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._counted = _Usage()
        self._calls: list[_OpenCall] = []
        self._thinking: list[str] = []
        self._thinking_field: str | None = None
        self._details = ReasoningDetails()
        self._tags = ThinkTags()
        self._answering = False
        self._tagged: list[str] = []
        """The content before the answer began, with its tags."""
        self._thinking_part: list[str] = []
        self._part_signature: str | None = None

    def add(self, data: str) -> Progress | None:
        chunk = _decode_chunk(data)
        # A server that repeats usage sends running totals, so the last one is the whole.
        self._counted = chunk.usage or self._counted
        self._model = chunk.model or self._model
        if chunk.error:
            raise failure_in_stream(chunk.error)
        if not chunk.choices:
            return None
        choice = chunk.choices[0]
        # A gateway can follow the model's own ending with a plain "stop", which must not hide a bad one.
        if (ending := choice.finish_reason) and ending != "null" and is_good(self.ending or "stop"):
            self.ending = ending
        if (delta := choice.delta) is None:
            return None
        before, text, thinking = self._characters, delta.content or "", ""
        if delta.reasoning_content is not None or delta.reasoning or delta.reasoning_details:
            thinking = self._add_reasoning(delta)
        if not isinstance(text, str):
            more_thinking, text = self._add_parts(text)
            thinking += more_thinking
        if text:
            if self._answering:
                self._keep(self._text, text)
            else:
                more_thinking, text = self._add_opening(text)
                thinking += more_thinking
        if delta.refusal:
            self._keep(self._refusal, delta.refusal)
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._add_fragment(fragment)
        return (thinking, text) if self._characters > before else None

    def _add_reasoning(self, delta: _Delta) -> str:
        if thinking := delta.reasoning_content or delta.reasoning or "":
            self._thinking_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._keep(self._thinking, thinking)
        elif delta.reasoning_content == "":
            # A server that wants its reasoning back wants the field even when it was empty.
            self._thinking_field = self._thinking_field or "reasoning_content"
        if delta.reasoning_details:
            readable = "".join(map(self._details.add, delta.reasoning_details))
            self._count(0 if readable == thinking != "" else len(readable or str(delta.reasoning_details)))
            return thinking or readable
        return thinking

    def _add_parts(self, parts: list[_Part]) -> Progress:
        thinking = ""
        for part in parts:
            if inner := part.thinking:
                thinking += inner if isinstance(inner, str) else "".join(each.text or "" for each in inner)
            self._part_signature = part.signature or self._part_signature
        if thinking:
            self._keep(self._thinking_part, thinking)
        return thinking, "".join(part.text or "" for part in parts if part.type == "text")

    def _add_opening(self, content: str) -> Progress:
        self._keep(self._tagged, content)
        thinking, text = self._tags.feed(content)
        if self._tags.place == "answer":
            self._text.append(text)
            self._answering = True
        return thinking, text

    def flush(self) -> Progress:
        thinking, text = self._tags.flush()
        self._text.append(text)
        return thinking, text

    def _add_fragment(self, fragment: _CallFragment) -> None:
        function = fragment.function or _FunctionFragment()
        call = self._call_of(fragment, function.name)
        if function.name and not call.name:
            call.name = function.name
            self._count(len(call.name))
        call.extra_content = fragment.extra_content or call.extra_content
        if isinstance(function.arguments, dict):
            self._keep(call.arguments, msgspec.json.encode(function.arguments).decode())
        elif function.arguments:
            self._keep(call.arguments, function.arguments)

    def _call_of(self, fragment: _CallFragment, name: str | None) -> _OpenCall:
        for call in reversed(self._calls):
            if fragment.index is not None and call.index not in (None, fragment.index):
                continue
            if fragment.id:
                if call.id == fragment.id:
                    return call
            # With neither an id nor an index, only a second name shows that another call has begun.
            elif fragment.index is None and name and call.name:
                break
            else:
                return call
        require_room_for_call(len(self._calls))
        self._calls.append(_OpenCall(fragment.id, fragment.index))
        return self._calls[-1]

    def _message(self) -> Message:
        if self._tags.place == "inside" and is_good(self.ending) and not self._calls:
            raise ModelError("stopped in the middle of its thinking, and gave no answer", retryable=True)
        calls = self._whole_calls(
            ToolCall(call.id or "", FunctionCall(call.name, "".join(call.arguments)), call.extra_content)
            for call in self._calls
        )
        text = "".join(self._text)
        thinking: dict[str, Any] = (
            {self._thinking_field: "".join(self._thinking)} if self._thinking_field else {}
        )
        details = self._details.whole() or None
        return Message(
            "assistant", text, calls, reasoning_details=details, original=self._original(text), **thinking
        )

    def _original(self, text: str) -> Original | None:
        if self._thinking_part:
            part = {"type": "thinking", "thinking": [{"type": "text", "text": "".join(self._thinking_part)}]}
            signed = {"signature": self._part_signature} if self._part_signature else {}
            return Original(_API, [part | signed, *([{"type": "text", "text": text}] if text else [])])
        if self._tags.found:
            # The answer's first piece came with the last of the tagged ones.
            return Original(_API, "".join(self._tagged + self._text[1:]))
        return None

    def _usage(self) -> Usage:
        counted, none = self._counted, _UsageDetails()
        return Usage(
            counted.prompt_tokens or 0,
            counted.completion_tokens or 0,
            counted.total_tokens or 0,
            cached_tokens=(counted.prompt_tokens_details or none).cached_tokens or 0,
            cache_write_tokens=(counted.prompt_tokens_details or none).cache_write_tokens or 0,
            reasoning_tokens=(counted.completion_tokens_details or none).reasoning_tokens or 0,
        )
