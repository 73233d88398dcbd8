"""The wait that lets tokens share a turn, a commit and a write to each reader.

An actor whose mailbox holds nothing but tokens is woken from here. Actors whose waits begin close together
are woken together, so that they share a commit too. Many small batches keep a command from waiting behind
them all.
"""

from collections import deque
from collections.abc import Callable

import trio

from trioflow.runtime.process.wakers import Waker

_BATCHES_IN_A_WAIT = 5


class TokenBatches:
    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        self._batches: deque[tuple[float, list[Callable[[], None]]]] = deque()
        self._joinable_until = 0.0
        self._waker = Waker()

    def add(self, release: Callable[[], None]) -> None:
        """Call `release` by the end of the wait, and no sooner than in its last fifth."""
        now = trio.current_time()
        if not self._batches or now > self._joinable_until:
            self._joinable_until = now + self._wait_seconds / _BATCHES_IN_A_WAIT
            self._batches.append((now + self._wait_seconds, []))
            self._waker.wake()
        self._batches[-1][1].append(release)

    async def run(self) -> None:
        while True:
            if not self._batches:
                await self._waker.wait()
            await trio.sleep_until(self._batches[0][0])
            for release in self._batches.popleft()[1]:
                release()
