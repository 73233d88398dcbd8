"""Group commit: one transaction carries the entry of every actor that is ready."""

import logging
from collections.abc import Callable

import trio

from trioflow.runtime.process.wakers import Future, Waker
from trioflow.store.interface import IndexChanges, Store, StoreError, TurnRow, Write
from trioflow.store.memory import MemoryStore

MAX_GROUP_BYTES = 16 * 1024 * 1024
_WORTH_SPLITTING = 48
_COMMITS_BETWEEN_YIELDS = 16
_TOKEN_WRITES_IN_A_GROUP = 128
_logger = logging.getLogger("trioflow")


class Committer:
    def __init__(self, store: Store, turn_written: Callable[[TurnRow, bool], None]) -> None:
        """`turn_written` gets each row of a chat's turn that may now be stored, and whether it is new."""
        self._store = store
        self._never_blocks = type(store) is MemoryStore
        self._turn_written = turn_written
        self._waiting: list[tuple[Write, Future]] = []
        self._waiting_tokens: list[tuple[Write, Future]] = []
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
        future = Future()
        (self._waiting_tokens if only_tokens else self._waiting).append((write, future))
        self._waker.wake()
        await future.wait()
        was_written: bool = future.outcome()
        return was_written

    async def run(self) -> None:
        computing = 0
        while True:
            if not self._waiting and not self._waiting_tokens:
                await self._waker.wait()
                computing = 0
            # A store need not notice cancellation, and would go on committing for an engine that has stopped.
            await trio.lowlevel.checkpoint_if_cancelled()
            group = self._take_group(computing)
            computing = len(group)
            try:
                left_out = await self._store.commit([write for write, _ in group])
            except StoreError as error:
                if not self.failing:
                    _logger.error("A commit failed: %s", error)
                self.failing = True
                for write, future in group:
                    future.set_exception(StoreError(str(error)))
                    if write.indexes is not None:
                        self._tell(write, write.indexes, was_left_out=None)
                continue
            self.failing = False
            self.commits += 1
            for write, future in group:
                future.set_result(write.root not in left_out)
                if write.indexes is not None:
                    self._tell(write, write.indexes, was_left_out=write.root in left_out)

    def _tell(self, write: Write, changes: IndexChanges, *, was_left_out: bool | None) -> None:
        """`was_left_out` is None if the outcome is unknown."""
        if changes.turn is not None:
            self._turn_written(changes.turn, write.number == 1)
        for observer in () if was_left_out else self.observers:
            observer(changes, was_left_out is not None)

    def _take_group(self, computing: int) -> list[tuple[Write, Future]]:
        """With many actors, half of them are written while the others compute.

        Tokens come last and in bounded number, so a command never queues behind them.
        """
        count = min(len(self._waiting), max((len(self._waiting) + computing + 1) // 2, _WORTH_SPLITTING))
        group = self._waiting[:count] + self._waiting_tokens[:_TOKEN_WRITES_IN_A_GROUP]
        size_bytes = 0
        for index, (write, _) in enumerate(group):
            size_bytes += len(write.facts) + len(write.events) + len(write.snapshot or b"")
            if size_bytes > MAX_GROUP_BYTES:
                del group[index + 1 :]
                break
        count = min(count, len(group))
        del self._waiting[:count], self._waiting_tokens[: len(group) - count]
        return group
