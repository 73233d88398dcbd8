"""Group commit: one transaction carries the entry of every actor that is ready."""

import logging
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter

import trio
from msgspec import Struct

from trioflow.runtime.process.wakers import Waker
from trioflow.store.interface import IndexChanges, Store, StoreError, TurnRow, Write
from trioflow.store.memory import MemoryStore

MAX_GROUP_BYTES = 16 * 1024 * 1024
_WORTH_SPLITTING = 48
_MOST_WRITES_IN_A_GROUP = 10_000
_COMMITS_BETWEEN_YIELDS = 16
_TOKEN_WRITES_IN_A_GROUP = 128
_logger = logging.getLogger("trioflow")
_write_of = attrgetter("write")
_payloads_of = attrgetter("facts", "events", "snapshot")


class _Queued(Struct):
    """A write whose actor waits for it."""

    write: Write
    waker: Waker
    was_written: bool = True
    error: StoreError | None = None


def _size_bytes(group: Sequence[_Queued]) -> int:
    payloads = chain.from_iterable(map(_payloads_of, map(_write_of, group)))
    return sum(map(len, filter(None, payloads)))


class Committer:
    def __init__(self, store: Store, turn_written: Callable[[TurnRow, bool], None]) -> None:
        """`turn_written` gets each row of a chat's turn that may now be stored, and whether it is new."""
        self._store = store
        self._never_blocks = type(store) is MemoryStore
        self._turn_written = turn_written
        self._waiting: list[_Queued] = []
        self._waiting_tokens: list[_Queued] = []
        self._waker = Waker()
        self.before_commit: Callable[[Write], None] | None = None
        """It may add rows to each write."""
        self.observers: list[Callable[[IndexChanges, bool], None]] = []
        """Each gets the index changes of a write that may be stored, and whether it certainly is."""
        self.commits = 0
        self.failing = False

    async def commit(self, write: Write, only_tokens: bool = False) -> bool:
        """False if the write was left out. Raises `StoreError` if the outcome is unknown."""
        if self.before_commit is not None:
            self.before_commit(write)
        if self._never_blocks and (write.indexes is None or write.indexes.turn is None):
            # There is no wait to share, so the caller writes. Other instances must still get their turns,
            # and an engine that has stopped must commit no more.
            self.commits += 1
            if not self.commits % _COMMITS_BETWEEN_YIELDS:
                await trio.lowlevel.cancel_shielded_checkpoint()
            await trio.lowlevel.checkpoint_if_cancelled()
            if await self._store.commit((write,)):
                return False
            if write.indexes is not None:
                self._tell(write, write.indexes, was_left_out=False)
            return True
        queued = _Queued(write, Waker())
        queue = self._waiting_tokens if only_tokens else self._waiting
        if not queue:
            self._waker.wake()
        queue.append(queued)
        await queued.waker.wait()
        if queued.error is not None:
            raise queued.error
        return queued.was_written

    async def run(self) -> None:
        computing, most = 0, _WORTH_SPLITTING
        while True:
            if not self._waiting and not self._waiting_tokens:
                await self._waker.wait()
                computing, most = 0, _WORTH_SPLITTING
            # A store need not notice cancellation, and would go on committing for an engine that has stopped.
            await trio.lowlevel.checkpoint_if_cancelled()
            group = self._take_group(computing, most)
            computing, most = len(group), min(2 * most, _MOST_WRITES_IN_A_GROUP)
            try:
                left_out = await self._store.commit(list(map(_write_of, group)))
            except StoreError as error:
                if not self.failing:
                    _logger.error("A commit failed: %s", error)
                self.failing = True
                for queued in group:
                    queued.error = StoreError(str(error))
            else:
                self.failing = False
                self.commits += 1
                if left_out:
                    for queued in group:
                        queued.was_written = queued.write.root not in left_out
            for queued in group:
                queued.waker.wake()
                if queued.write.indexes is not None:
                    was_left_out = None if queued.error else not queued.was_written
                    self._tell(queued.write, queued.write.indexes, was_left_out=was_left_out)

    def _tell(self, write: Write, changes: IndexChanges, *, was_left_out: bool | None) -> None:
        """`was_left_out` is None if the outcome is unknown."""
        if changes.turn is not None:
            self._turn_written(changes.turn, write.number == 1)
        for observer in () if was_left_out else self.observers:
            observer(changes, was_left_out is not None)

    def _take_group(self, computing: int, most: int) -> list[_Queued]:
        """With many actors, half of them are written while the others compute.

        When a burst begins none computes, and a large group would leave the engine with nothing to do. So the
        `most` that a group takes starts small, and doubles with each commit.

        Tokens come last and in bounded number, so a command never queues behind them.
        """
        half = (len(self._waiting) + computing + 1) // 2
        count = min(len(self._waiting), max(half, _WORTH_SPLITTING), most)
        group = self._waiting[:count] + self._waiting_tokens[:_TOKEN_WRITES_IN_A_GROUP]
        while len(group) > 1 and _size_bytes(group) > MAX_GROUP_BYTES:
            del group[len(group) // 2 :]
        count = min(count, len(group))
        del self._waiting[:count], self._waiting_tokens[: len(group) - count]
        return group
