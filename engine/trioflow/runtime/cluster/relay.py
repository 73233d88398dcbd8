"""Streams of families that another node runs.

A node with readers asks the family's shard to watch for it, and asks again now and then. The holder passes
on what it commits, and answers each such request from the store. So a lost message only delays events. A
reader's cursor never leaves its own node, and lets through no gap and no repeat.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import trio

from trioflow.runtime.cluster.messages import Appended, Heartbeat, Watch
from trioflow.runtime.cluster.periodic import Periodic
from trioflow.runtime.cluster.transport import Transport
from trioflow.runtime.services.streams import IDLE_FEED_BYTES, Chunk, Feed
from trioflow.store.interface import StoreError
from trioflow.store.postgres.store import PostgresStore, shard_of

_LARGEST_APPENDED_BYTES = 64 * 1024
_ROOT = re.compile("[0-9a-f]{1,64}")
_logger = logging.getLogger("trioflow")


class Relay:
    def __init__(
        self,
        store: PostgresStore,
        transport: Transport,
        node: str,
        feeds: Mapping[str, Feed],
        owns: Callable[[str], bool],
        is_running_here: Callable[[str], bool],
        lease_seconds: float,
    ) -> None:
        self._store = store
        self._transport = transport
        self._node = node
        self._feeds = feeds
        self._owns = owns
        self._is_running_here = is_running_here
        self._lease_seconds = lease_seconds
        self._watchers: dict[str, dict[str, float]] = {}
        """By root, the nodes that have readers, and until when."""
        self.renewal = Periodic("Watching other nodes", self._renew, lease_seconds / 2)

    def feed_opened(self, root: str, feed: Feed) -> None:
        if not self._owns(root):
            self._watch([(root, feed)])

    def _watch(self, feeds: Iterable[tuple[str, Feed]]) -> None:
        by_shard: dict[int, dict[str, int]] = defaultdict(dict)
        for root, feed in feeds:
            if _ROOT.fullmatch(root):
                by_shard[shard_of(root)][root] = feed.last_seq
        for shard, known in by_shard.items():
            self._transport.send(str(shard), Watch(self._node, known))

    async def _renew(self) -> None:
        # This node's idle families are watched too: an earlier holder may have written their last entry.
        feeds = [(root, feed) for root, feed in self._feeds.items() if not self._is_running_here(root)]
        self._watch((root, feed) for root, feed in feeds if not feed.ended)
        for _, feed in feeds:
            feed.trim(IDLE_FEED_BYTES)
        now = trio.current_time()
        self._watchers = {
            root: current
            for root, watchers in self._watchers.items()
            if (current := {node: until for node, until in watchers.items() if until > now})
        }

    async def serve(self, watch: Watch) -> None:
        if watch.sender != self._node:
            until = trio.current_time() + self._lease_seconds
            for root in watch.known:
                self._watchers.setdefault(root, {})[watch.sender] = until
        try:
            progress = await self._store.progress(list(watch.known))
        except StoreError as error:
            _logger.debug("The node %s will have to ask again: %s", watch.sender, error)
            return
        for root, last_seq, ended in progress:
            if last_seq > watch.known[root]:
                self._transport.send(watch.sender, Appended(root, last_seq, ended))

    def pass_on(self, root: str, chunk: Chunk, ended: bool) -> None:
        for node in self._watchers.get(root, ()):
            is_light = len(chunk.lines) <= _LARGEST_APPENDED_BYTES and not self._transport.is_backed_up
            self._transport.send(
                node, Appended(root, chunk.last_seq, ended, chunk.lines if is_light else b"")
            )

    def pass_on_heartbeat(self, root: str, feed: Feed, line: bytes) -> None:
        for node in self._watchers.get(root, ()):
            self._transport.send(node, Heartbeat(root, feed.last_seq, line))

    def receive(self, message: Appended | Heartbeat) -> None:
        if (feed := self._feeds.get(message.root)) is None:
            return
        if isinstance(message, Heartbeat):
            if message.last_seq >= feed.last_seq:
                feed.beat(message.line)
        elif message.lines and message.last_seq > feed.last_seq:
            after_seq = message.last_seq - message.lines.count(b"\n")
            feed.publish(Chunk(after_seq, message.last_seq, message.lines), message.ended)
        else:
            feed.advance(message.last_seq, message.ended)
