"""Handing committed events and heartbeats to readers, to listeners and to other nodes."""

import logging
from typing import Protocol
from weakref import WeakValueDictionary

from trioflow.core.state.usage import Charge, Tally
from trioflow.events.encoding import decode_events
from trioflow.runtime.seams import Seams
from trioflow.runtime.services.streams import Chunk, Feed
from trioflow.user_code import is_shutdown

_logger = logging.getLogger("trioflow")


class RemoteReaders(Protocol):
    """In a cluster, a family's readers may be on another node than its actor."""

    def feed_opened(self, root: str, feed: Feed) -> None: ...

    def pass_on(self, root: str, chunk: Chunk, ended: bool) -> None: ...

    def pass_on_heartbeat(self, root: str, feed: Feed, line: bytes) -> None: ...


class Publisher:
    def __init__(self, seams: Seams) -> None:
        self.feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self.remote: RemoteReaders | None = None
        self.instances_started = 0
        self.events = 0
        self.usage: dict[tuple[str, str], Tally] = {}
        """By flow and model, what this engine has committed since it started."""
        self._seams = seams
        self._is_closed = False

    def feed(self, root: str) -> Feed:
        if (feed := self.feeds.get(root)) is None:
            feed = self.feeds[root] = Feed()
            feed.closed = self._is_closed
            if self.remote is not None:
                self.remote.feed_opened(root, feed)
        return feed

    def publish(self, root: str, feed: Feed, chunk: Chunk, ended: bool) -> None:
        self.events += chunk.last_seq - chunk.after_seq
        self.instances_started += not chunk.after_seq
        feed.publish(chunk, ended)
        if self._seams.listeners:
            self._tell_listeners(chunk.lines)
        if self.remote is not None:
            self.remote.pass_on(root, chunk, ended)

    def count_charges(self, charges: list[tuple[str, str, Charge]]) -> None:
        for flow_id, model, charge in charges:
            self.usage[flow_id, model] = self.usage.get((flow_id, model), Tally()) + Tally.of(charge)

    def announce_turn(self, chat_feed_key: str, number: int) -> None:
        """A chat's feed has no events. It only wakes the readers that wait for the next turn."""
        if (feed := self.feeds.get(chat_feed_key)) is not None:
            feed.advance(number, False)
        if self.remote is not None:
            self.remote.pass_on(chat_feed_key, Chunk(number, number, b""), False)

    def publish_heartbeat(self, root: str, feed: Feed, line: bytes) -> None:
        feed.beat(line)
        if self._seams.listeners:
            self._tell_listeners(line)
        if self.remote is not None:
            self.remote.pass_on_heartbeat(root, feed, line)

    def close(self) -> None:
        self._is_closed = True
        for feed in list(self.feeds.values()):
            feed.close()

    def _tell_listeners(self, lines: bytes) -> None:
        for event in decode_events(lines):
            for listener in self._seams.listeners:
                try:
                    listener(event)
                except BaseException as error:
                    if is_shutdown(error):
                        raise
                    _logger.exception("A listener failed on a %s event.", event.event_type)
