"""The time of day, which timers and timestamps follow."""

import time

_TOLERANCE_MS = 2_000
_JUMP_LASTS_MS = 10_000
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
"""It counts the time for which a machine is suspended, as `CLOCK_MONOTONIC` does on macOS."""


class WallClock:
    """It follows a jump of the system's clock only once that has lasted, since a timer cannot be unfired."""

    def __init__(self) -> None:
        self._offset_ms = (time.time_ns() - time.clock_gettime_ns(_STEADY_CLOCK)) // 1_000_000
        self._jump: tuple[int, int] | None = None
        """The offset that it jumped to, and when that was first seen."""
        self._agreed_ms = 0
        """The last reading of the system's clock that was followed."""

    def now_ms(self) -> int:
        wall_ms = time.time_ns() // 1_000_000
        if wall_ms == self._agreed_ms:
            return wall_ms
        steady_ms = time.clock_gettime_ns(_STEADY_CLOCK) // 1_000_000
        offset_ms = wall_ms - steady_ms
        if not -_TOLERANCE_MS < offset_ms - self._offset_ms < _TOLERANCE_MS:
            if self._jump is None or abs(offset_ms - self._jump[0]) >= _TOLERANCE_MS:
                self._jump = offset_ms, steady_ms
            if steady_ms - self._jump[1] < _JUMP_LASTS_MS:
                return steady_ms + self._offset_ms
        self._offset_ms, self._jump, self._agreed_ms = offset_ms, None, wall_ms
        return wall_ms
