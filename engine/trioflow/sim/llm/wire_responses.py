"""The simulated model's side of OpenAI's Responses protocol."""

import time
from itertools import count
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from trioflow.core.state.messages import FunctionCall, Message, ToolCall
from trioflow.models.interface import ModelRequest, ToolSchema
from trioflow.sim.llm.wire import Reply, RequestBody, require_signature, signature_of
from trioflow.sim.model import SIMULATED_MODEL, Attempt
from trioflow.sim.model_script import Quirk


class _Item(Struct):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] = "assistant"
    content: str | list[dict[str, Any]] | None = None
    summary: list[dict[str, str]] = []
    encrypted_content: str | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: str = ""


class _Tool(Struct):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Text(Struct):
    format: dict[str, Any] | None = None


class ResponsesBody(RequestBody, kw_only=True):
    input: str | list[_Item]
    instructions: str | None = None
    tools: list[_Tool] | None = None
    text: _Text | None = None

    def request(self) -> ModelRequest:
        messages = [Message("system", self.instructions)] if self.instructions else []
        for item in [_Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input:
            if item.type == "function_call_output":
                messages.append(Message("tool", item.output, tool_call_id=item.call_id))
            elif item.role != "assistant":
                messages.append(Message(item.role, _content(item)))
            else:
                # The items of one turn make one message.
                said = messages.pop() if messages and messages[-1].role == "assistant" else None
                messages.append(_joined(said or Message("assistant", ""), item))
        tools = [
            ToolSchema(each.name, each.description or "", each.parameters or {}) for each in self.tools or ()
        ]
        schema = ((self.text and self.text.format) or {}).get("schema")
        return ModelRequest(tuple(messages), None, tuple(tools), schema)

    def reply(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> Reply:
        return _Response(attempt, quirks)


def _content(item: _Item) -> str | list[dict[str, Any]] | None:
    if not isinstance(item.content, list):
        return item.content
    return [{"type": "text", "text": part["text"]} if "text" in part else part for part in item.content]


def _joined(said: Message, item: _Item) -> Message:
    if item.type == "function_call":
        call = ToolCall(item.call_id, FunctionCall(item.name, item.arguments))
        return replace(said, tool_calls=(*said.tool_calls, call))
    if item.type == "reasoning":
        thinking = "".join(part.get("text", "") for part in item.summary)
        require_signature(thinking, item.encrypted_content)
        return replace(said, reasoning_content=thinking)
    return replace(said, content=said.text + Message("assistant", _content(item)).text)


class _Response(Reply):
    def __init__(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> None:
        super().__init__(attempt, quirks)
        self._numbers = count()
        self._created_at = int(time.time())
        message = attempt.turn.message
        self._items: list[dict[str, Any]] = []
        if (thinking := message.reasoning_content) is not None:
            summary = [{"type": "summary_text", "text": thinking}]
            self._add("reasoning", summary=summary, encrypted_content=signature_of(thinking))
        if message.text:
            content = [{"type": "output_text", "text": message.text, "annotations": []}]
            self._add("message", role="assistant", content=content)
        for call in message.tool_calls:
            self._add(
                "function_call", call_id=call.id, name=call.function.name, arguments=call.function.arguments
            )

    def _add(self, kind: str, **fields: Any) -> None:
        self._items.append(
            {"type": kind, "id": f"{kind}_{len(self._items)}", "status": "completed", **fields}
        )

    def whole(self) -> dict[str, Any]:
        usage = self._attempt.turn.usage
        counts = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        }
        return {
            "id": "resp_simulated",
            "object": "response",
            "created_at": self._created_at,
            "model": SIMULATED_MODEL,
            "status": "completed",
            "output": self._items,
            "usage": None if "no_usage" in self._quirks else counts,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def opening(self) -> bytes:
        begun: dict[str, Any] = self.whole() | {"status": "in_progress", "output": [], "usage": None}
        return self._event("created", response=begun)

    def _begin_part(self, index: int) -> bytes:
        item = self._items[index]
        empty: dict[str, dict[str, Any]] = {
            "reasoning": {"summary": []},
            "message": {"content": []},
            "function_call": {"arguments": ""},
        }
        begun = item | empty[item["type"]] | {"status": "in_progress"}
        frames = self._event("output_item.added", output_index=index, item=begun)
        if item["type"] == "reasoning":
            part = item["summary"][0] | {"text": ""}
            return frames + self._about(index, "reasoning_summary_part.added", summary_index=0, part=part)
        if item["type"] == "message":
            part = item["content"][0] | {"text": ""}
            return frames + self._about(index, "content_part.added", content_index=0, part=part)
        return frames

    def _add_to_part(self, index: int, piece: str) -> bytes:
        match self._items[index]["type"]:
            case "reasoning":
                return self._about(index, "reasoning_summary_text.delta", summary_index=0, delta=piece)
            case "message":
                return self._about(index, "output_text.delta", content_index=0, delta=piece, logprobs=[])
        return self._about(index, "function_call_arguments.delta", delta=piece)

    def _end_part(self, index: int) -> bytes:
        item = self._items[index]
        if item["type"] == "reasoning":
            [part] = item["summary"]
            frames = self._about(index, "reasoning_summary_text.done", summary_index=0, text=part["text"])
            frames += self._about(index, "reasoning_summary_part.done", summary_index=0, part=part)
        elif item["type"] == "message":
            [part] = item["content"]
            frames = self._about(index, "output_text.done", content_index=0, text=part["text"], logprobs=[])
            frames += self._about(index, "content_part.done", content_index=0, part=part)
        else:
            frames = self._about(
                index, "function_call_arguments.done", name=item["name"], arguments=item["arguments"]
            )
        return frames + self._event("output_item.done", output_index=index, item=item)

    def _closing(self) -> bytes:
        return self._event("completed", response=self.whole())

    def _about(self, index: int, kind: str, **fields: Any) -> bytes:
        return self._event(kind, output_index=index, item_id=self._items[index]["id"], **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        name = f"response.{kind}"
        return self._frame({"type": name, "sequence_number": next(self._numbers), **fields}, name)
