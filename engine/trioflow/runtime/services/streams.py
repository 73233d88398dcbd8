"""Readers of a family's events.

A run never waits for a reader. It puts each committed entry into a feed, which keeps the latest few. A
reader holds only a cursor, and one that has fallen behind the feed catches up from the store.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import takewhile
from operator import attrgetter
from typing import Protocol, Self

import trio
from msgspec import Struct

from trioflow.core.state.ids import root_id
from trioflow.errors import Conflict, NotFound, Unavailable
from trioflow.events.contract import Event
from trioflow.events.encoding import are_intact, decode_events, head, sse_frames
from trioflow.runtime.process.wakers import Waker
from trioflow.runtime.services.lookup import store_needed
from trioflow.store.interface import Store

LIVE_FEED_BYTES = 512 * 1024
IDLE_FEED_BYTES = 8 * 1024
PAGE_BYTES = 256 * 1024
_HEARTBEATS_KEPT = 256
_FINAL_EVENTS = (b"flow_completed", b"flow_failed")
_lines_of = attrgetter("lines")


class Chunk(Struct, gc=False):
    """The events after `after_seq` up to `last_seq`. Its frames are made once, for all readers."""

    after_seq: int
    last_seq: int
    lines: bytes
    _frames: bytes | None = None

    def frames(self) -> bytes:
        if self._frames is None:
            self._frames = sse_frames(self.lines)
        return self._frames

    def past(self, seq: int) -> "Chunk":
        if seq <= self.after_seq:
            return self
        return Chunk(seq, self.last_seq, self.lines.split(b"\n", seq - self.after_seq)[-1])


class Feed:
    """A family's latest events, in memory for as long as an actor or a reader holds the feed."""

    __slots__ = (
        "__weakref__",
        "_bytes",
        "_over",
        "awaiting_end",
        "beat_count",
        "beats",
        "chunks",
        "closed",
        "ended",
        "last_seq",
        "waiting",
    )

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.last_seq = 0
        self.ended = False
        self.closed = False
        self.beats: list[Chunk] = []
        self.beat_count = 0
        self._bytes = 0
        self._over: trio.Event | None = None
        self.awaiting_end = 0
        self.waiting: dict[Waker, None] = {}

    def publish(self, chunk: Chunk, ended: bool) -> None:
        if self.chunks and self.chunks[-1].last_seq != chunk.after_seq:
            self.trim(-1)
        elif self._bytes > LIVE_FEED_BYTES:
            self.trim(LIVE_FEED_BYTES // 2)
        self.chunks.append(chunk)
        self._bytes += len(chunk.lines)
        self.advance(chunk.last_seq, ended)

    def advance(self, last_seq: int, ended: bool) -> None:
        """Wake the readers, since the store is known to hold events up to `last_seq`."""
        if last_seq > self.last_seq:
            self.last_seq = last_seq
        self.ended = self.ended or ended
        for waker in self.waiting:
            waker.wake()
        if self._over is not None and (self.ended or self.closed):
            self._over.set()

    async def until_over(self) -> None:
        """Unlike a reader, this is not woken by each commit."""
        if not self.ended and not self.closed:
            self._over = self._over or trio.Event()
            self.awaiting_end += 1
            try:
                await self._over.wait()
            finally:
                self.awaiting_end -= 1

    def trim(self, max_bytes: int) -> None:
        dropped = 0
        while dropped < len(self.chunks) and self._bytes > max_bytes:
            self._bytes -= len(self.chunks[dropped].lines)
            dropped += 1
        del self.chunks[:dropped]

    def beat(self, line: bytes) -> None:
        self.beats.append(Chunk(0, 0, line))
        del self.beats[:-_HEARTBEATS_KEPT]
        self.beat_count += 1
        self.advance(0, False)

    def close(self) -> None:
        self.closed = True
        self.advance(0, False)

    def held_after(self, seq: int) -> list[Chunk]:
        """The chunks past `seq`, or none if the feed no longer holds the very next event."""
        chunks = self.chunks
        if chunks and chunks[-1].after_seq == seq:
            return chunks[-1:]
        if not chunks or chunks[0].after_seq > seq or chunks[-1].last_seq <= seq:
            return []
        start = len(chunks) - 1
        while chunks[start].after_seq > seq:
            start -= 1
        return [chunks[start].past(seq), *chunks[start + 1 :]]


class Reader:
    """Each call gives all that is ready, or waits. Cancelling a call loses nothing."""

    def __init__(self, store: Store, feed: Feed, instance_id: str, after: int) -> None:
        self._store = store
        self._feed = feed
        self._root = root_id(instance_id)
        self._child = None if instance_id == self._root else instance_id.encode()
        self._beats_seen = feed.beat_count
        self._stop_at = math.inf
        self._ready: list[Chunk] = []
        self._waker = Waker()
        self.cursor = after

    @property
    def finished(self) -> bool:
        """The instance has ended, and nothing is left to read."""
        last_seq = self._feed.last_seq if self._feed.ended else math.inf
        return not self._ready and self.cursor >= min(last_seq, self._stop_at)

    async def stop_at_present(self) -> None:
        """For a child that has ended. This reads ahead, so that `finished` is true if nothing is left."""
        self._stop_at = self._feed.last_seq
        self._ready = [Chunk(0, 0, lines)] if (lines := await self.lines()) else []

    async def skip_to_end(self) -> None:
        if self._child is None:
            await self._feed.until_over()
            self.cursor = self._feed.last_seq
        while await self.lines():
            pass

    def lines(self) -> Awaitable[bytes]:
        """One line of JSON for each event, or nothing once finished."""
        return self._read(_lines_of)

    def frames(self) -> Awaitable[bytes]:
        """The same as server-sent events."""
        return self._read(Chunk.frames)

    async def _read(self, encoded: Callable[[Chunk], bytes]) -> bytes:
        feed = self._feed
        chunks, self._ready = self._ready, []
        while not chunks and self.cursor < self._stop_at:
            if self.cursor < feed.last_seq:
                chunks = feed.held_after(self.cursor) or await self._from_store()
                self.cursor = chunks[-1].last_seq
            elif feed.ended:
                break
            elif self._beats_seen < feed.beat_count:
                chunks = feed.beats[self._beats_seen - feed.beat_count :]
            elif feed.closed:
                raise Unavailable("The engine has stopped.")
            else:
                feed.waiting[self._waker] = None
                try:
                    await self._waker.wait()
                finally:
                    del feed.waiting[self._waker]
                continue
            # A heartbeat that events have overtaken might be about a step that has ended.
            self._beats_seen = feed.beat_count
            if self._child is not None:
                chunks = self._of_child(self._child, chunks)
        return b"".join(map(encoded, chunks))

    async def _from_store(self) -> list[Chunk]:
        with store_needed():
            entries = await self._store.read_events(self._root, self.cursor, PAGE_BYTES)
        if not entries:
            raise NotFound("The instance's events have been pruned.")
        self._feed.advance(entries[-1][0], False)
        intact = takewhile(lambda entry: are_intact(entry[1], entry[0]), entries)
        chunks = [Chunk(last_seq - lines.count(b"\n"), last_seq, lines) for last_seq, lines in intact]
        if not chunks:
            raise _unreadable(entries[0][0])
        return [chunks[0].past(self.cursor), *chunks[1:]]

    def _of_child(self, child: bytes, chunks: list[Chunk]) -> list[Chunk]:
        kept = []
        for line in (line for chunk in chunks for line in chunk.lines.splitlines(keepends=True)):
            name, _, instance = head(line)
            if instance == child or instance.startswith(child + b"."):
                kept.append(line)
                if instance == child and name in _FINAL_EVENTS:
                    self._stop_at = self.cursor
        return [Chunk(0, 0, b"".join(kept))] if kept else []


def _unreadable(last_seq: int) -> Conflict:
    message = f"This instance's stored events, up to {last_seq}, cannot all be read."
    return Conflict(message, code="history_unreadable")


class EventSource(Protocol):
    """A `Reader`, or the reader of a whole chat."""

    cursor: int

    @property
    def finished(self) -> bool: ...

    def lines(self) -> Awaitable[bytes]: ...

    def frames(self) -> Awaitable[bytes]: ...


class Events:
    """An async iterator that holds nothing open, so a loop over it can simply be left."""

    def __init__(self, open_reader: Callable[[], Awaitable[EventSource]]) -> None:
        self._open_reader = open_reader
        self._reader: EventSource | None = None
        self._decoded: deque[Event] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._decoded:
            if self._reader is None:
                self._reader = await self._open_reader()
            if not (lines := await self._reader.lines()):
                raise StopAsyncIteration
            try:
                self._decoded.extend(decode_events(lines))
            except Exception as error:
                raise _unreadable(self._reader.cursor) from error
        return self._decoded.popleft()
