"""A wall clock that is now and then a month ahead, for half a second."""

import math
from collections.abc import Callable

import trio

_AHEAD_MS = 30 * 86_400_000
_JUMP_SECONDS = 0.5


class JumpingClock:
    def __init__(self, true_ms: Callable[[], int]) -> None:
        self.true_ms = true_ms
        self.wrong_until = -math.inf
        """On trio's clock."""

    def jump(self) -> None:
        self.wrong_until = trio.current_time() + _JUMP_SECONDS

    def now_ms(self) -> int:
        is_wrong = self.wrong_until > -math.inf and trio.current_time() < self.wrong_until
        return self.true_ms() + _AHEAD_MS * is_wrong
