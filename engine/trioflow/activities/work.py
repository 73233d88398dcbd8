"""One job under way, as the code that performs it sees the engine."""

from collections.abc import Awaitable
from typing import Any, Protocol

import trio

from trioflow.core.commands import Signal
from trioflow.core.limits import Limits
from trioflow.core.state.conversations import Conversation
from trioflow.core.state.family import Origin
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.usage import Charge
from trioflow.definition.graph import Node
from trioflow.definition.structs import FlowDefinition, Meta
from trioflow.events.contract import ActivityEvent, FlowThinking, FlowToken
from trioflow.models.interface import DONE
from trioflow.variables import Author, Sealer, StreamMasker, plain

_SHORT_CHARS = 1024


class Work(Protocol):
    """A job's own data, and its ways to report. The family's state is out of its reach."""

    job: Job
    node: Node
    instance_id: str
    flow_id: str
    has_begun: bool
    """False while it waits for its turn, as for a thread."""
    charge: Charge | None
    """Of a model's job, once its request may have been billed. It goes to the core with the outcome."""
    failure: Failure | None
    """Why the engine ended the job, unless that was its time-out."""

    @property
    def root_id(self) -> str: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def user(self) -> str:
        """Whoever started the root instance."""

    @property
    def limits(self) -> Limits: ...

    @property
    def secrets(self) -> Sealer:
        """Opens the job's sealed values, and masks what it shows."""

    @property
    def key(self) -> str:
        """The idempotency key, for the engine's own use. Code that makes a call gets `hand_out_key`."""

    def hand_out_key(self) -> str:
        """The idempotency key. A skill that has been given it counts as an effect."""

    def author(self) -> Author:
        """The job as the writer of text, which decides what is masked in that text."""

    def shown(self, value: Any) -> Any:
        """A value that the job has made, with passwords masked."""

    def conversation(self) -> Conversation | None:
        """Of the job's own run, if that is an agent's and is still in the state."""

    def histories(self) -> Any:
        """As many of the earlier messages as the job's agent is sent, unsealed."""

    @property
    def chat_id(self) -> str | None: ...

    def tool_flow(self, flow_id: str) -> FlowDefinition:
        """A flow that the job's agent has as a tool, in the version that this instance runs."""

    def stop_timeout(self) -> None:
        """Stop the job's time-out, while the work waits for its turn to begin."""

    def start_timeout(self) -> None:
        """Start the job's time-out again, with its whole length."""

    async def emit(self, event: ActivityEvent) -> None:
        """Waits if many of the job's events are still uncommitted."""

    def emit_now(self, event: ActivityEvent) -> Awaitable[None]:
        """The same, but the event is taken at the call, and the result is `DONE` if there is no wait."""

    def signal_to_send(self) -> Signal:
        """Of an EMIT's job."""

    async def deliver(self, payload: Any, key: str | None) -> bool:
        """Give a source's subscription a signal, and say whether it took it, once that is committed."""

    def report_key_read(self) -> None: ...

    async def note(self, fields: dict[str, Any]) -> None: ...

    async def read_upload(self, key_or_link: str) -> bytes: ...

    async def keep_upload(self, name: str, content: bytes) -> str:
        """The link to a new upload, which lives as long as the instance."""

    async def write_file(self, path: str, content: bytes) -> None: ...

    def files(self) -> dict[str, str]:
        """The upload behind each path of the instance's own files."""

    def file(self, path: str) -> str | None: ...


class TokenStream:
    """One attempt's streamed text and thinking. A password is masked even if it comes in pieces."""

    def __init__(self, work: Work, turn: int) -> None:
        self._emit = work.emit_now
        self._turn = turn
        self._attempt = work.job.attempt
        self._secrets = work.secrets
        author = work.author()
        self._text_masker = StreamMasker(self._secrets, author)
        self._thinking_masker = StreamMasker(self._secrets, author)
        # Readers drop an earlier attempt's text at this attempt's first event, so a retry must emit one.
        self._owes_text = self._owes_thinking = self._attempt > 1

    def text(self, piece: str, meta: Meta | None = None) -> Awaitable[None]:
        # Every token comes this way, so it makes no coroutine of its own, and no call that it can spare.
        text = piece if piece.isascii() and len(piece) < _SHORT_CHARS else plain(piece)
        if self._secrets.guarding:
            text = self._text_masker.feed(text)
        if not text:
            return trio.lowlevel.checkpoint()
        self._owes_text = False
        return self._emit(FlowToken(text=text, turn=self._turn, attempt=self._attempt, meta=meta))

    def thinking(self, piece: str, meta: Meta | None = None) -> Awaitable[None]:
        if not (text := self._thinking_masker.feed(plain(piece))):
            return DONE
        self._owes_thinking = False
        return self._emit(FlowThinking(thinking=text, turn=self._turn, attempt=self._attempt, meta=meta))

    async def end(self) -> None:
        """Emit what was held back. After a broken stream that may be half a password, so do not call this."""
        if (text := self._thinking_masker.flush()) or self._owes_thinking:
            await self._emit(FlowThinking(thinking=text, turn=self._turn, attempt=self._attempt))
        if (text := self._text_masker.flush()) or self._owes_text:
            await self._emit(FlowToken(text=text, turn=self._turn, attempt=self._attempt))
