"""What every protocol's reader does: gather a streamed reply within limits, and give it as one whole turn."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from msgspec.structs import replace

from trioflow.core.state.messages import Message, ToolCall, Turn, Usage
from trioflow.models.failures import require_good_ending
from trioflow.models.interface import CHARACTERS_PER_TOKEN, ModelError, ModelRequest, estimate_tokens

MAX_TURN_CHARACTERS = 4 * 2**20
MAX_TOOL_CALLS_PER_TURN = 128
MAX_BLOCKS_PER_TURN = 1024

Progress = tuple[str, str]
"""The thinking and the text that one frame added."""
UNSEEN_PROGRESS: Progress = ("", "")


class ReplyReader(ABC):
    """Its errors read on from the words "The model NAME"."""

    FRAME: str
    """What a frame should be, for the error about one that is not."""

    def __init__(self, request: ModelRequest) -> None:
        self.ending = ""
        """Why the model stopped, once it has said so. A connection that breaks after that loses nothing."""
        self.closed = False
        """The stream's last frame has come."""
        self.meter = request.meter
        self._request = request
        self._model = request.model or ""
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._characters = 0

    @abstractmethod
    def add(self, data: str) -> Progress | None:
        """Take one frame. Returns None unless it moved the reply on, which a keep-alive does not."""

    def flush(self) -> Progress:
        """What the stream's end shows to belong to the reply, and no frame has given yet."""
        return UNSEEN_PROGRESS

    @abstractmethod
    def _message(self) -> Message: ...

    @abstractmethod
    def _usage(self) -> Usage:
        """As the server counted it, with zero for what it left out."""

    def turn(self) -> Turn:
        if self._refusal:
            raise ModelError(f"refused: {''.join(self._refusal)}", retryable=False)
        message = self._message()
        require_good_ending(self.ending, has_calls=bool(message.tool_calls))
        return Turn(message, *self.used())

    def used(self) -> tuple[Usage, str]:
        """The tokens so far, and the model's name. A reply that broke off has at best an early count."""
        usage = self._usage()
        total = usage.total_tokens or usage.prompt_tokens + usage.completion_tokens
        if total and self.ending:
            return replace(usage, total_tokens=total), self._model
        prompt = usage.prompt_tokens or estimate_tokens(self._request.messages)
        completion = max(usage.completion_tokens, -(-self._characters // CHARACTERS_PER_TOKEN))
        counts = {"prompt_tokens": prompt, "completion_tokens": completion}
        return replace(usage, **counts, total_tokens=prompt + completion, estimated=True), self._model

    def _keep(self, pieces: list[str], piece: str) -> None:
        pieces.append(piece)
        self._characters += len(piece)
        if self._characters > MAX_TURN_CHARACTERS:
            raise _too_long()

    def _count(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_TURN_CHARACTERS:
            raise _too_long()

    def _whole_calls(self, calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
        """Some servers give no ids, or the same ones every turn, and a result must name exactly one call."""
        taken = {call.id for message in self._request.messages for call in message.tool_calls}
        whole = []
        for number, call in enumerate(calls):
            require_room_for_call(number)
            call_id = call.id
            if not call_id or call_id in taken:
                call_id = f"call_{len(self._request.messages)}_{number}"
            taken.add(call_id)
            function = replace(call.function, arguments=call.function.arguments.strip() or "{}")
            whole.append(replace(call, id=call_id, function=function))
        return tuple(whole)


def require_room_for_call(count: int) -> None:
    if count >= MAX_TOOL_CALLS_PER_TURN:
        raise ModelError(f"called more than {MAX_TOOL_CALLS_PER_TURN} tools in one turn", retryable=False)


def require_room_for_block(count: int) -> None:
    if count >= MAX_BLOCKS_PER_TURN:
        raise ModelError(f"sent more than {MAX_BLOCKS_PER_TURN:,} blocks in one turn", retryable=False)


def _too_long() -> ModelError:
    return ModelError(f"sent more than {MAX_TURN_CHARACTERS:,} characters in one turn", retryable=False)
