"""When runs are due in a test at a fixed rate."""

from collections.abc import Iterator
from random import Random
from typing import Literal

from msgspec import Struct

Pattern = Literal["poisson", "even"]


class Schedule(Struct):
    rate: float
    seconds: float
    pattern: Pattern

    def due_times(self, position: int, generators: int, dice: Random) -> Iterator[float]:
        """One generator's share, in seconds from the start. Together they make `rate * seconds` starts."""
        numbers = range(position, max(1, round(self.rate * self.seconds)), generators)
        if self.pattern == "even":
            yield from (number / self.rate for number in numbers)
            return
        # Given their number, Poisson arrivals are uniform and independent. This draws them in order.
        left = 1.0
        for remaining in range(len(numbers), 0, -1):
            left *= dice.random() ** (1 / remaining)
            yield self.seconds * (1 - left)
