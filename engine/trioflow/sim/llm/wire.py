"""What the simulated model does alike in every protocol that it speaks over HTTP."""

from abc import ABC, abstractmethod
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from trioflow.core.state.messages import Message
from trioflow.models.interface import ModelRequest
from trioflow.sim.model import Attempt, SimulatedRefusal
from trioflow.sim.model_script import Quirk

KEEP_ALIVE = b": keep-alive\n\n"
_NOISE = KEEP_ALIVE + b"event: ping\n\ndata:\r\n\r\n"
_ARGUMENT_FRAGMENT_CHARACTERS = 8


class Reply(ABC):
    """Encodes one attempt, as a stream's frames or as one body.

    Its parts are numbered in order: the thinking if there is any, the text if there is any, and each call.
    """

    def __init__(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> None:
        self._attempt = attempt
        self._quirks = quirks
        self._noise = _NOISE if "noise" in quirks else b""
        message = attempt.turn.message
        self._text_at = int(message.reasoning_content is not None)
        self._first_call = self._text_at + bool(message.text)
        self._open_part = -1

    @abstractmethod
    def whole(self) -> dict[str, Any]: ...

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def _begin_part(self, index: int) -> bytes: ...

    @abstractmethod
    def _add_to_part(self, index: int, piece: str) -> bytes: ...

    @abstractmethod
    def _end_part(self, index: int) -> bytes: ...

    @abstractmethod
    def _closing(self) -> bytes: ...

    def thinking(self, token: str) -> bytes:
        return self._move_to(0) + self._add_to_part(0, token)

    def text(self, token: str) -> bytes:
        return self._move_to(self._text_at) + self._add_to_part(self._text_at, token) if token else b""

    def ending(self) -> bytes:
        """What follows the text. A fault leaves the last tool call half written, and the reply unfinished."""
        calls, frames = self._attempt.turn.message.tool_calls, []
        for index, call in enumerate(calls, self._first_call):
            arguments = call.function.arguments
            if self._attempt.fault and call is calls[-1]:
                arguments = arguments[: len(arguments) // 2]
            frames.append(self._move_to(index))
            for start in range(0, len(arguments), _ARGUMENT_FRAGMENT_CHARACTERS):
                frames.append(
                    self._add_to_part(index, arguments[start : start + _ARGUMENT_FRAGMENT_CHARACTERS])
                )
        if not self._attempt.fault:
            if parts := self._first_call + len(calls):
                frames += [self._move_to(parts - 1), self._end_part(parts - 1)]
            frames.append(self._closing())
        return b"".join(frames)

    def _move_to(self, index: int) -> bytes:
        frames = b""
        while self._open_part < index:
            frames += self._end_part(self._open_part) if self._open_part >= 0 else b""
            self._open_part += 1
            frames += self._begin_part(self._open_part)
        return frames

    def _frame(self, data: dict[str, Any], event: str = "") -> bytes:
        name = b"event: %b\n" % event.encode() if event else b""
        return b"%b%bdata: %b\n\n" % (self._noise, name, msgspec.json.encode(data))


class RequestBody(Struct, kw_only=True):
    stream: bool | None = None

    def request(self) -> ModelRequest:
        raise NotImplementedError

    def reply(self, attempt: Attempt, quirks: tuple[Quirk, ...]) -> Reply:
        raise NotImplementedError


def require_answered_calls(messages: tuple[Message, ...]) -> None:
    """Hold callers to the providers' own rule: each tool call is answered before anything else is said."""
    if not messages:
        raise SimulatedRefusal(400, "there are no messages")
    unanswered: set[str | None] = set()
    for message in (*messages, Message("assistant")):
        if message.role == "tool" and message.tool_call_id in unanswered:
            unanswered.remove(message.tool_call_id)
        elif message.role == "tool" or unanswered:
            raise SimulatedRefusal(400, "each tool call must be followed by one tool message with its id")
        else:
            unanswered = {call.id for call in message.tool_calls}


def signature_of(thinking: str) -> str:
    return sha256(thinking.encode()).hexdigest()


def require_signature(thinking: str, signature: str | None) -> None:
    if signature != signature_of(thinking):
        raise SimulatedRefusal(400, "thinking must come back unchanged, with what was sent beside it")
