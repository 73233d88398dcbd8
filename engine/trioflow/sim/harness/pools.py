"""So many reviewers, or so many calls at once, and the queue before them."""

import trio


class Pool:
    """First come, first served. Use it with `async with`."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.size = size
        self.busy = 0
        self.waits: list[tuple[float, float]] = []
        """When each that was served joined the queue, and how long it waited."""
        self.levels: list[tuple[float, int, int]] = [(0, 0, 0)]
        """From each moment on, how many were being served and how many queued."""
        self._queue = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        joined = trio.current_time()
        if self.busy < self.size:
            self.busy += 1
        else:
            self.levels.append((joined, self.busy, len(self._queue) + 1))
            try:
                await self._queue.park()
            except trio.Cancelled:
                self._note_level()
                raise
        self._note_level()
        self.waits.append((joined, trio.current_time() - joined))

    async def __aexit__(self, *raised: object) -> None:
        if not self._queue.unpark():
            self.busy -= 1
        self._note_level()

    def _note_level(self) -> None:
        self.levels.append((trio.current_time(), self.busy, len(self._queue)))
