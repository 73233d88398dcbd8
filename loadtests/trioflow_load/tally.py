"""What a generator has measured. Its size follows the length of a test, not the number of events."""

import time
from collections.abc import Mapping
from typing import Literal, TypeVar

from msgspec import Struct

Timing = Literal["headers", "firstEvent", "firstToken", "eventLag", "answerToResume", "signalToResume", "run"]
TIMINGS: dict[Timing, str] = {
    "headers": "Headers",
    "firstEvent": "First event",
    "firstToken": "First token",
    "eventLag": "Event lag",
    "answerToResume": "Answer to resume",
    "signalToResume": "Signal to resume",
    "run": "Whole run",
}
Histogram = dict[int, int]
"""How often each number of microseconds was seen."""
Key = TypeVar("Key")
_MAX_REASONS = 100


def _add(total: dict[Key, int], more: Mapping[Key, int]) -> None:
    for key, count in more.items():
        total[key] = total.get(key, 0) + count


def percentile_ms(histogram: Histogram, share: float) -> float:
    left = share * sum(histogram.values())
    for microseconds in sorted(histogram):
        left -= histogram[microseconds]
        if left <= 0:
            break
    return microseconds / 1000


class Measures(Struct):
    counts: dict[str, int] = {}
    timings: dict[Timing, Histogram] = {}

    def merge(self, other: "Measures") -> None:
        _add(self.counts, other.counts)
        for timing, histogram in other.timings.items():
            _add(self.timings.setdefault(timing, {}), histogram)


class Strain(Struct):
    """Half a second in the life of one generator."""

    at: float
    users: int
    cpu_percent: float
    late_ms: float
    """How long a task that was ready had to wait, on average."""


class Tally(Struct):
    began: float
    ended: float = 0
    seconds: dict[int, Measures] = {}
    """By Unix time, so that generators can be added up."""
    reasons: dict[str, int] = {}
    generators: list[list[Strain]] = []

    def count(self, name: str, amount: int = 1) -> None:
        counts = self._now().counts
        counts[name] = counts.get(name, 0) + amount

    def time(self, timing: Timing, milliseconds: float, times: int = 1) -> None:
        histogram = self._now().timings.setdefault(timing, {})
        microseconds = int(float(f"{max(0, milliseconds) * 1000:.3g}"))
        histogram[microseconds] = histogram.get(microseconds, 0) + times

    def fail(self, reason: str) -> None:
        self.count("failures")
        has_room = reason in self.reasons or len(self.reasons) < _MAX_REASONS
        _add(self.reasons, {reason if has_room else "other reasons": 1})

    def merge(self, other: "Tally") -> None:
        for second, measures in other.seconds.items():
            self.seconds.setdefault(second, Measures()).merge(measures)
        _add(self.reasons, other.reasons)
        self.generators += other.generators

    def total(self) -> Measures:
        total = Measures()
        for measures in self.seconds.values():
            total.merge(measures)
        return total

    def _now(self) -> Measures:
        second = int(time.time())
        return self.seconds.get(second) or self.seconds.setdefault(second, Measures())
