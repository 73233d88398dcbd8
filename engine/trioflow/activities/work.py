"""One job under way, as the code that performs it sees the engine."""

from collections.abc import Awaitable
from typing import Any, Protocol

import trio

from trioflow.core.decision import Decision
from trioflow.core.people.authors import job_author
from trioflow.core.state.jobs import Job
from trioflow.definition.graph import Node
from trioflow.definition.structs import Meta
from trioflow.events.contract import ActivityEvent, FlowThinking, FlowToken
from trioflow.variables import StreamMasker, plain

_SHORT_CHARS = 1024


class Work(Protocol):
    job: Job
    node: Node
    instance_id: str

    @property
    def decision(self) -> Decision:
        """For reading. It changes under the job, and only the core may change it."""

    def stop_timeout(self) -> None:
        """While the work waits for its turn to begin."""

    def start_timeout(self) -> None:
        """With its whole length."""

    async def emit(self, event: ActivityEvent) -> None:
        """Waits if many of the job's events are still uncommitted."""

    def report_key_read(self) -> None: ...

    async def note(self, fields: dict[str, Any]) -> None: ...

    async def read_upload(self, key_or_link: str) -> bytes: ...

    async def keep_upload(self, name: str, content: bytes) -> str:
        """The link to a new upload, which lives as long as the instance."""

    async def write_file(self, path: str, content: bytes) -> None: ...

    def files(self) -> dict[str, str]:
        """The upload behind each path of the instance's own files."""

    def file(self, path: str) -> str | None: ...


class Speech:
    """One attempt's streamed text and thinking. A password is masked even if it comes in pieces."""

    def __init__(self, work: Work, turn: int) -> None:
        self._emit = work.emit
        self._turn = turn
        self._attempt = work.job.attempt
        self._secrets = work.decision.secrets
        author = job_author(work.decision, work.job)
        self._text = StreamMasker(self._secrets, author)
        self._thinking = StreamMasker(self._secrets, author)
        # An earlier attempt's words stand until an event of this one voids them, if need be an empty one.
        self._owes_text = self._owes_thinking = self._attempt > 1

    def say(self, piece: str, meta: Meta | None = None) -> Awaitable[None]:
        # Every token comes this way, so it makes no coroutine of its own, and no call that it can spare.
        text = piece if piece.isascii() and len(piece) < _SHORT_CHARS else plain(piece)
        if self._secrets.guarding:
            text = self._text.feed(text)
        if not text:
            return trio.lowlevel.checkpoint()
        self._owes_text = False
        return self._emit(FlowToken(text=text, turn=self._turn, attempt=self._attempt, meta=meta))

    async def think(self, piece: str, meta: Meta | None = None) -> None:
        if text := self._thinking.feed(plain(piece)):
            self._owes_thinking = False
            await self._emit(FlowThinking(thinking=text, turn=self._turn, attempt=self._attempt, meta=meta))

    async def end(self) -> None:
        """Only for text that came whole. What was held back of a broken stream may be half a password."""
        if (text := self._thinking.flush()) or self._owes_thinking:
            await self._emit(FlowThinking(thinking=text, turn=self._turn, attempt=self._attempt))
        if (text := self._text.flush()) or self._owes_text:
            await self._emit(FlowToken(text=text, turn=self._turn, attempt=self._attempt))
