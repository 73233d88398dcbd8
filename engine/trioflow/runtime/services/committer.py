"""Group commit: one transaction carries the entry of every actor that is ready."""

import logging

from trioflow.runtime.wakers import Reply, Waker
from trioflow.store.interface import Store, StoreError, Write
from trioflow.store.memory import MemoryStore

MAX_GROUP_BYTES = 16 * 1024 * 1024
_WORTH_SPLITTING = 48
_logger = logging.getLogger("trioflow")


class Committer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._is_instant = type(store) is MemoryStore
        self._waiting: list[tuple[Write, Reply]] = []
        self._waker = Waker()
        self.commits = 0
        self.failing = False

    async def commit(self, write: Write) -> bool:
        """False if the write was left out. Raises `StoreError` if the outcome is unknown."""
        if self._is_instant:
            self.commits += 1
            return not await self._store.commit((write,))
        reply = Reply()
        self._waiting.append((write, reply))
        self._waker.ring()
        was_written: bool = await reply.take()
        return was_written

    async def run(self) -> None:
        computing = 0
        while True:
            if not self._waiting:
                await self._waker.wait()
                computing = 0
            group = self._take_group(computing)
            computing = len(group)
            try:
                left_out = await self._store.commit([write for write, _ in group])
            except StoreError as error:
                if not self.failing:
                    _logger.error("A commit failed: %s", error)
                self.failing = True
                for _, reply in group:
                    reply.give(error=StoreError(str(error)))
                continue
            self.failing = False
            self.commits += 1
            for write, reply in group:
                reply.give(write.root not in left_out)

    def _take_group(self, computing: int) -> list[tuple[Write, Reply]]:
        """With many actors, half of them are written while the others compute."""
        count = min(len(self._waiting), max((len(self._waiting) + computing + 1) // 2, _WORTH_SPLITTING))
        size_bytes = 0
        for index in range(count):
            write = self._waiting[index][0]
            size_bytes += len(write.facts) + len(write.events) + len(write.snapshot or b"")
            if size_bytes > MAX_GROUP_BYTES:
                count = index + 1
                break
        group, self._waiting = self._waiting[:count], self._waiting[count:]
        return group
