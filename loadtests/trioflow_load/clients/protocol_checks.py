"""What a stream must look like in AG-UI and in OpenAI's chat completions."""

from collections.abc import Hashable
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Struct

from trioflow_load.clients.checking import BadStream

T = TypeVar("T")


class ProtocolCheck(Protocol):
    is_complete: bool

    def feed(self, data: str) -> Hashable | None:
        """Takes one event's data. If it is a piece of text, returns something that names its reply."""


def _decode(data: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        raise BadStream("an event could not be read") from None


class _Delta(Struct):
    content: Any = None


class _Choice(Struct):
    index: int = 0
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    error: Any = None


class ChatCheck:
    """Each choice must end with a reason, and say nothing after it. Not every server sends `[DONE]`."""

    def __init__(self) -> None:
        self.is_complete = False
        self._finished: dict[int, bool] = {}
        self._is_done = False

    def feed(self, data: str) -> Hashable | None:
        if data.strip() == "[DONE]":
            self._is_done = True
            return None
        if self._is_done:
            raise BadStream("an event came after the final one")
        chunk, reply = _decode(data, _Chunk), None
        if chunk.error or any(choice.finish_reason == "error" for choice in chunk.choices or ()):
            message = chunk.error.get("message") if isinstance(chunk.error, dict) else chunk.error
            raise BadStream(f"the stream reported an error: {message or 'no reason was given'}")
        for choice in chunk.choices or ():
            was_finished = self._finished.get(choice.index, False)
            if choice.delta and choice.delta.content:
                if was_finished:
                    raise BadStream("text came after the finish reason")
                reply = choice.index
            self._finished[choice.index] = was_finished or bool(choice.finish_reason)
            self.is_complete = all(self._finished.values())
        return reply


class _AguiEvent(Struct, rename="camel"):
    type: str
    message_id: str | None = None
    tool_call_id: str | None = None
    step_name: str | None = None
    subagent_run_id: str | None = None
    delta: Any = None
    message: Any = None


_SPANS = {
    "message": ("TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"),
    "tool call": ("TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END"),
    "step": ("STEP_STARTED", None, "STEP_FINISHED"),
}
"""The events that open, continue and close each thing that must be closed."""
_SPAN_OF = {event: span for span, events in _SPANS.items() for event in events}


class AguiCheck:
    """A run starts and finishes, and so does each message, tool call and step in it."""

    def __init__(self) -> None:
        self.is_complete = False
        self._is_running = False
        self._open: set[tuple[str, Hashable]] = set()
        self._chunked_message = ""

    def feed(self, data: str) -> Hashable | None:
        event = _decode(data, _AguiEvent)
        if event.type == "RUN_ERROR":
            raise BadStream(f"the run failed: {event.message}")
        if (event.type == "RUN_STARTED") == self._is_running:
            place = "during a run" if self._is_running else "outside a run"
            raise BadStream(f"{event.type} came {place}")
        self._is_running = event.type != "RUN_FINISHED"
        self.is_complete = not self._is_running
        if self.is_complete and self._open:
            raise BadStream(f"the run finished with a {min(span for span, _ in self._open)} still open")
        if event.type in _SPAN_OF:
            self._follow(_SPAN_OF[event.type], event)
        if event.type == "TEXT_MESSAGE_CHUNK":
            # Only the first chunk of a message has to name it.
            self._chunked_message = event.message_id = event.message_id or self._chunked_message
        is_text = event.type in ("TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_CHUNK") and event.delta
        return event.message_id if is_text else None

    def _follow(self, span: str, event: _AguiEvent) -> None:
        names = {
            "message": event.message_id,
            "tool call": event.tool_call_id,
            "step": (event.subagent_run_id, event.step_name),
        }
        key, (opening, _, closing) = (span, names[span]), _SPANS[span]
        if (event.type == opening) == (key in self._open):
            raise BadStream(
                f"{event.type} came for a {span} that was {'' if key in self._open else 'not '}open"
            )
        if event.type == closing:
            self._open.remove(key)
        else:
            self._open.add(key)
