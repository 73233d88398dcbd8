"""Put the chunks of a streamed chat completion together into one turn.

Servers that call themselves OpenAI-compatible agree on little: any field may be null or missing, usage may
come once or with every chunk, and a tool call's `index` may be absent or the same for all. So a call is
known by its id first, and by its index only when a fragment has no id.
"""

from typing import Any

import msgspec
from msgspec import Struct

from trioflow.core.conversation import FunctionCall, Message, ToolCall, Turn, Usage
from trioflow.models.interface import ModelError, ModelRequest, estimate_tokens

MAX_TURN_CHARACTERS = 4 * 2**20
MAX_TOOL_CALLS_PER_TURN = 128
_UNUSABLE_FINISHES = {
    "length": "reached its output limit in the middle of its reply; raise `max_tokens` in its `parameters`",
    "content_filter": "was stopped by its provider's content filter",
}


class _FunctionFragment(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallFragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _FunctionFragment | None = None
    extra_content: Any = None


class Delta(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallFragment] | None = None


class _Choice(Struct, gc=False):
    delta: Delta | None = None
    finish_reason: str | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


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


class TurnAssembler:
    """Its errors read on from the words "The model NAME"."""

    def __init__(self, request: ModelRequest) -> None:
        self.finished = False
        self._request = request
        self._model = request.model or ""
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = "reasoning_content"
        self._refusal: list[str] = []
        self._calls: list[_OpenCall] = []
        self._characters = 0
        self._usage: _Usage | None = None
        self._finish_reason = ""

    def add(self, data: str) -> Delta | None:
        """Take one frame. Returns its delta if that moved the reply on, which a keep-alive does not."""
        try:
            chunk = _decode_chunk(data)
        except msgspec.DecodeError as error:
            raise ModelError(
                f"sent a frame that is not a completion chunk: {error}", retryable=True
            ) from None
        if chunk.error:
            raise ModelError(f"failed in the middle of its reply: {chunk.error}", retryable=True)
        # A server that repeats usage sends running totals, so the last one is the whole.
        self._usage = chunk.usage or self._usage
        self._model = chunk.model or self._model
        if not chunk.choices:
            return None
        choice = chunk.choices[0]
        if choice.finish_reason:
            self._finish_reason = choice.finish_reason
            self.finished = True
        delta = choice.delta
        return delta if delta is not None and self._add_delta(delta) else None

    def _add_delta(self, delta: Delta) -> bool:
        before = self._characters
        if delta.content:
            self._keep(self._text, delta.content)
        if delta.reasoning and not delta.reasoning_content:
            self._thinking_field, delta.reasoning_content = "reasoning", delta.reasoning
        if delta.reasoning_content:
            self._keep(self._thinking, delta.reasoning_content)
        if delta.refusal:
            self._keep(self._refusal, delta.refusal)
        for fragment in delta.tool_calls or ():
            self._add_fragment(fragment)
        return self._characters > before

    def _keep(self, pieces: list[str], piece: str) -> None:
        pieces.append(piece)
        self._characters += len(piece)
        if self._characters > MAX_TURN_CHARACTERS:
            raise ModelError(
                f"sent more than {MAX_TURN_CHARACTERS:,} characters in one turn", retryable=False
            )

    def _add_fragment(self, fragment: _CallFragment) -> None:
        function = fragment.function or _FunctionFragment()
        call = self._call_of(fragment, function.name)
        call.name = call.name or function.name or ""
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
        if len(self._calls) == MAX_TOOL_CALLS_PER_TURN:
            raise ModelError(f"called more than {MAX_TOOL_CALLS_PER_TURN} tools in one turn", retryable=False)
        self._calls.append(_OpenCall(fragment.id, fragment.index))
        return self._calls[-1]

    def turn(self) -> Turn:
        if not self.finished:
            raise ModelError("ended its stream before its reply was finished", retryable=True)
        if self._finish_reason == "error":
            raise ModelError("failed in the middle of its reply", retryable=True)
        if self._finish_reason in _UNUSABLE_FINISHES:
            raise ModelError(_UNUSABLE_FINISHES[self._finish_reason], retryable=False)
        if self._refusal:
            raise ModelError(f"refused: {''.join(self._refusal)}", retryable=False)
        thinking: dict[str, Any] = {self._thinking_field: "".join(self._thinking) or None}
        message = Message("assistant", "".join(self._text), self._whole_calls(), **thinking)
        return Turn(message, self._usage_of(message), self._model)

    def _whole_calls(self) -> tuple[ToolCall, ...]:
        """Some servers give no ids, or the same ones every turn, and a result must name exactly one call."""
        taken = {call.id for message in self._request.messages for call in message.tool_calls}
        calls = []
        for number, call in enumerate(self._calls):
            call_id = call.id
            if not call_id or call_id in taken:
                call_id = f"call_{len(self._request.messages)}_{number}"
            taken.add(call_id)
            function = FunctionCall(call.name, "".join(call.arguments).strip() or "{}")
            calls.append(ToolCall(call_id, function, call.extra_content))
        return tuple(calls)

    def _usage_of(self, message: Message) -> Usage:
        usage = self._usage or _Usage()
        prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
        if total := usage.total_tokens or prompt + completion:
            return Usage(prompt, completion, total)
        prompt, completion = estimate_tokens(self._request.messages), estimate_tokens([message])
        return Usage(prompt, completion, prompt + completion, estimated=True)
