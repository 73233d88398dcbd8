"""One task that sleeps until the earliest timer of any family is due, and then wakes that family."""

import logging
import math
from collections.abc import Awaitable, Callable

import trio

from trioflow.errors import Refused, Unavailable
from trioflow.runtime.seams import Seams
from trioflow.store.interface import StoreError

_TIMERS_AT_ONCE = 256
_RETRY_MS = 1_000
_REFUSED_RETRY_MS = 600_000
_PATIENCE_SECONDS = 5
_logger = logging.getLogger("trioflow")


class TimerService:
    """Timers are rows in the store. Only the time of the earliest is in memory."""

    def __init__(self, seams: Seams, tick: Callable[[str], Awaitable[object]]) -> None:
        self._seams = seams
        self._tick = tick
        self._next_ms: float = 0
        self._idle = trio.lowlevel.ParkingLot()
        self._postponed: dict[str, int] = {}
        """Families that could not be woken, and when to try again. They must not keep others waiting."""

    def set(self, due_ms: int) -> None:
        if due_ms < self._next_ms:
            self._next_ms = due_ms
            self._idle.unpark()

    async def run(self) -> None:
        while True:
            wait_seconds = (self._next_ms - self._seams.now_ms()) / 1000
            if wait_seconds > 0:
                with trio.move_on_after(min(wait_seconds, self._seams.clock_check_seconds)):
                    await self._idle.park()
                continue
            self._next_ms = math.inf
            try:
                await self._wake_those_due()
            except StoreError:
                self.set(self._seams.now_ms() + _RETRY_MS)

    async def _wake_those_due(self) -> None:
        now_ms = self._seams.now_ms()
        self._postponed = {root: until_ms for root, until_ms in self._postponed.items() if until_ms > now_ms}
        timers = await self._seams.store.alarms(_TIMERS_AT_ONCE + len(self._postponed))
        async with trio.open_nursery() as nursery:
            for due_ms, root in timers:
                if (due_ms := self._postponed.get(root, due_ms)) <= now_ms:
                    nursery.start_soon(self._wake, root)
                self.set(due_ms)

    async def _wake(self, root: str) -> None:
        retry_ms = _RETRY_MS
        with trio.move_on_after(_PATIENCE_SECONDS):
            try:
                await self._tick(root)
                return
            except Unavailable:
                pass
            except Refused as refusal:
                _logger.error("A timer of instance %s is due, but cannot fire: %s", root, refusal)
                retry_ms = _RETRY_MS if refusal.code == "overloaded" else _REFUSED_RETRY_MS
        self._postponed[root] = self._seams.now_ms() + retry_ms
