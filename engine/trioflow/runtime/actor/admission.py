"""The limit on how many families are in memory. A start past it waits for its turn."""

from collections.abc import Sized

import trio

from trioflow.core.limits import Limits
from trioflow.errors import Overloaded

MAX_LINGERING = 64


class Admission:
    def __init__(self, actors: Sized, limits: Limits) -> None:
        self.waiting_starts = trio.lowlevel.ParkingLot()
        self.lingering = 0
        """How many actors stay in memory with no work under way."""
        self._actors = actors
        self._limits = limits
        self._admitted = 0
        """Starts that have been given a place, and whose tasks have yet to run and take it."""

    @property
    def has_room_to_linger(self) -> bool:
        return self.lingering < MAX_LINGERING and not self.waiting_starts

    def _has_room(self) -> bool:
        return len(self._actors) + self._admitted < self._limits.executing_instances

    async def admit(self) -> None:
        """The caller must make its actor before it next waits."""
        if not self.waiting_starts and self._has_room():
            return
        limits = self._limits
        if len(self.waiting_starts) >= limits.waiting_starts:
            raise Overloaded(
                f"{limits.executing_instances:,} instances are executing (limits.executing_instances) "
                f"and {limits.waiting_starts:,} starts wait (limits.waiting_starts). Try again later."
            )
        await self.waiting_starts.park()
        self._admitted -= 1

    def actor_left(self) -> None:
        if self.waiting_starts and self._has_room():
            self._admitted += len(self.waiting_starts.unpark())

    def close(self) -> None:
        self.waiting_starts.unpark_all()
