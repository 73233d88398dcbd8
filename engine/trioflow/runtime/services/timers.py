"""The engine's two timekeepers. Each is one task, asleep until it has something to do."""

import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable

import trio

from trioflow.errors import Refused, Unavailable
from trioflow.runtime.actor.supervisor import JobSupervisor
from trioflow.runtime.seams import Seams
from trioflow.runtime.wakers import Waker
from trioflow.store.interface import StoreError

_ALARMS_AT_ONCE = 256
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
        self._waker = Waker()
        self._resting: dict[str, int] = {}
        """Families that could not be woken, and when to try again. They must not keep others waiting."""

    def set(self, due_ms: int) -> None:
        if due_ms < self._next_ms:
            self._next_ms = due_ms
            self._waker.ring()

    async def run(self) -> None:
        while True:
            wait_seconds = (self._next_ms - self._seams.now_ms()) / 1000
            if wait_seconds > 0:
                with trio.move_on_after(min(wait_seconds, self._seams.clock_check_seconds)):
                    await self._waker.wait()
                continue
            self._next_ms = math.inf
            try:
                await self._wake_those_due()
            except StoreError:
                self.set(self._seams.now_ms() + _RETRY_MS)

    async def _wake_those_due(self) -> None:
        now_ms = self._seams.now_ms()
        self._resting = {root: until_ms for root, until_ms in self._resting.items() if until_ms > now_ms}
        alarms = await self._seams.store.alarms(_ALARMS_AT_ONCE + len(self._resting))
        async with trio.open_nursery() as nursery:
            for due_ms, root in alarms:
                if (due_ms := self._resting.get(root, due_ms)) <= now_ms:
                    nursery.start_soon(self._wake, root)
                self.set(due_ms)

    async def _wake(self, root: str) -> None:
        rest_ms = _RETRY_MS
        with trio.move_on_after(_PATIENCE_SECONDS):
            try:
                await self._tick(root)
                return
            except Unavailable:
                pass
            except Refused as refusal:
                _logger.error("A timer of instance %s is due, but cannot fire: %s", root, refusal)
                rest_ms = _RETRY_MS if refusal.code == "overloaded" else _REFUSED_RETRY_MS
        self._resting[root] = self._seams.now_ms() + rest_ms


class HeartbeatScheduler:
    """Gives a pacemaker to each crew that is still at work after one interval."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._due: OrderedDict[JobSupervisor, float] = OrderedDict()
        self._waker = Waker()

    def watch(self, supervisor: JobSupervisor) -> None:
        self._due[supervisor] = trio.current_time() + self._interval_seconds
        self._waker.ring()

    def forget(self, supervisor: JobSupervisor) -> None:
        self._due.pop(supervisor, None)

    async def run(self) -> None:
        queue = self._due
        while True:
            while not queue:
                await self._waker.wait()
            await trio.sleep_until(next(iter(queue.values())))
            now = trio.current_time()
            while queue and next(iter(queue.values())) <= now:
                queue.popitem(last=False)[0].start_heartbeats()
