"""So many reviewers, or so many calls at once, and the queue before them."""

import heapq
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count

import trio

from trioflow.sim.scenario.office import PoolPlan


class Pool:
    """The highest priority is served first, and among equals the earliest. Nobody is interrupted for another.

    While the pool is closed nothing begins, and what has begun stays with its member until the pool opens.
    """

    def __init__(self, name: str, plan: PoolPlan, start_soon: Callable[..., None]) -> None:
        self.name = name
        self.plan = plan
        self.waits: list[tuple[float, float]] = []
        """When each that was served joined the queue, and how long it waited."""
        self.levels: list[tuple[float, int, int]] = [(0, 0, 0)]
        """From each moment on, how many were being served and how many queued."""
        self._busy = 0
        self._queue: list[tuple[float, int]] = []
        """A heap of tickets by priority. One that has left is dropped when it comes to the top."""
        self._waiting: dict[int, trio.Event] = {}
        self._tickets = count()
        self._start_soon = start_soon
        self._awaits_opening = False

    @asynccontextmanager
    async def serving(self, priority: float, seconds: float) -> AsyncIterator[None]:
        """Wait for a member and for `seconds` of their work. They are free again when the block ends."""
        joined, ticket, turn = trio.current_time(), next(self._tickets), trio.Event()
        self._waiting[ticket] = turn
        heapq.heappush(self._queue, (-priority, ticket))
        try:
            self._serve_next()
            if not turn.is_set():
                await turn.wait()
            now, calendar = trio.current_time(), self.plan.calendar
            self.waits.append((joined, now - joined))
            if seconds:
                await trio.sleep_until(now + seconds if calendar is None else calendar.after(now, seconds))
            yield
        finally:
            self._busy -= self._waiting.pop(ticket, None) is None
            self._serve_next()

    def open_seconds(self, since: float, until: float) -> float:
        calendar = self.plan.calendar
        return until - since if calendar is None else calendar.open_seconds(since, until)

    def _serve_next(self) -> None:
        now, calendar = trio.current_time(), self.plan.calendar
        if calendar is not None and self._waiting and (opening := calendar.next_opening(now)) > now:
            if not self._awaits_opening:
                self._awaits_opening = True
                self._start_soon(self._open_at, opening)
        else:
            while self._waiting and self._busy < self.plan.size:
                if (turn := self._waiting.pop(heapq.heappop(self._queue)[1], None)) is not None:
                    self._busy += 1
                    turn.set()
        self.levels.append((now, self._busy, len(self._waiting)))

    async def _open_at(self, opening: float) -> None:
        await trio.sleep_until(opening)
        self._awaits_opening = False
        self._serve_next()
