"""The streams that are open: their limit, their end, and their form as server-sent events."""

import logging
import random
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import trio
from quart import Response, request

from trioflow.errors import Conflict, Overloaded, Refused, Unavailable
from trioflow_server.auth.access import Identity
from trioflow_server.auth.tokens import Tokens
from trioflow_server.http.asgi import WRITE_AT_ONCE
from trioflow_server.http.exchange import WRITE_BYTES
from trioflow_server.http.problems import Unauthenticated, describe

T = TypeVar("T")
EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"
ERROR_EVENT = b"event: error"
_RETRY_MS = (500, 2_000)
_logger = logging.getLogger("trioflow.server")


class Slot:
    """One open stream's place. It can be ended from outside, but only between two writes."""

    __slots__ = ("_waiting", "ended_by", "token_digest")

    def __init__(self, token_digest: str | None) -> None:
        self.token_digest = token_digest
        self.ended_by: Refused | Unavailable | None = None
        self._waiting: trio.CancelScope | None = None

    def end(self, cause: Refused | Unavailable) -> None:
        self.ended_by = cause
        if self._waiting is not None:
            self._waiting.cancel()

    async def read(self, read: Callable[[], Awaitable[T]], seconds: float) -> T | None:
        """None if nothing came in time. Raises the cause once the stream has been ended."""
        if self.ended_by is None:
            with trio.move_on_after(seconds) as self._waiting:
                return await read()
        if self.ended_by is not None:
            raise self.ended_by
        return None


class Streams:
    def __init__(self, limit: int, keep_alive_seconds: float) -> None:
        self._limit = limit
        self._keep_alive_seconds = keep_alive_seconds
        self.slots: set[Slot] = set()
        self.is_closed = False

    def require_room(self) -> None:
        if self.is_closed:
            raise _shutting_down()
        if len(self.slots) >= self._limit:
            raise Overloaded(f"{self._limit:,} streams are open (limits.open_streams). Try again later.")

    @contextmanager
    def slot(self, identity: Identity) -> Iterator[Slot]:
        self.require_room()
        self.slots.add(slot := Slot(identity.token_digest))
        try:
            yield slot
        finally:
            self.slots.remove(slot)

    def close(self) -> None:
        self.is_closed = True
        for slot in self.slots:
            slot.end(_shutting_down())

    async def end_revoked(self, tokens: Tokens) -> None:
        """Runs for ever. One look at the store serves all streams."""
        while True:
            await trio.sleep(self._keep_alive_seconds)
            try:
                lapsed = {token.digest for token in await tokens.all() if token.state != "active"}
            except Unavailable as error:
                _logger.warning("The open streams' tokens could not be checked: %s", error)
                continue
            for slot in self.slots:
                if slot.token_digest in lapsed:
                    slot.end(Unauthenticated("This token is no longer valid.", code="invalid_token"))

    def server_sent(
        self,
        identity: Identity,
        frames: Callable[[], Awaitable[bytes]],
        last_frame: Callable[[Exception], bytes],
    ) -> AsyncGenerator[bytes]:
        """Each write holds all that `frames` had ready. The stream ends when it gives nothing."""
        extensions: dict[str, Any] = request.scope["extensions"]
        return self._server_sent(identity, frames, last_frame, extensions.get(WRITE_AT_ONCE))

    async def _server_sent(
        self,
        identity: Identity,
        frames: Callable[[], Awaitable[bytes]],
        last_frame: Callable[[Exception], bytes],
        write_at_once: Callable[[bytes], bool] | None,
    ) -> AsyncGenerator[bytes]:
        written_at = trio.current_time()

        async def unwritten() -> bytes:
            # While the socket takes all that comes, many writes share one time-out and skip the ASGI layers.
            nonlocal written_at
            while ready := await frames():
                if not (write_at_once and len(ready) <= WRITE_BYTES and write_at_once(ready)):
                    break
                written_at = trio.current_time()
                if slot.ended_by is not None:
                    raise slot.ended_by
            return ready

        try:
            with self.slot(identity) as slot:
                while True:
                    quiet_since = written_at
                    seconds = max(0, quiet_since + self._keep_alive_seconds - trio.current_time())
                    if (ready := await slot.read(unwritten, seconds)) == b"":
                        return
                    if ready or written_at == quiet_since:
                        yield ready or KEEP_ALIVE
                        written_at = trio.current_time()
        except (Refused, Unavailable) as error:
            yield last_frame(error)


def event_stream(content: AsyncGenerator[bytes] | bytes) -> Response:
    # Without `X-Accel-Buffering`, nginx would hold events back until its buffer was full.
    return Response(content, headers={"X-Accel-Buffering": "no"}, content_type=EVENT_STREAM)


def come_back_later(cause: Exception) -> bytes:
    """Any status but 200 would close a browser's `EventSource` for good. The wait spreads clients out."""
    return f": {' '.join(str(cause).split())}\nretry: {random.randint(*_RETRY_MS)}\n\n".encode()


def last_frame_for(cause: Exception) -> bytes:
    """Damaged events would stop a reader at the same place each time, so it is not asked to come back."""
    if isinstance(cause, Conflict):
        return b"%b\ndata: %b\n\n" % (ERROR_EVENT, msgspec.json.encode(describe(cause)))
    return come_back_later(cause)


def _shutting_down() -> Unavailable:
    return Unavailable("The server is shutting down.")
