"""What a generator has measured. Its size follows the length of a test, not the number of events."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, field

from trioflow_load.measuring import histograms
from trioflow_load.measuring.histograms import Histogram

Timing = Literal[
    "headers",
    "firstEvent",
    "firstToken",
    "betweenTokens",
    "eventLag",
    "answerToResume",
    "signalToResume",
    "run",
]
TIMINGS: dict[Timing, str] = {
    "headers": "Headers",
    "firstEvent": "First event",
    "firstToken": "First token",
    "betweenTokens": "Between tokens",
    "eventLag": "Event lag",
    "answerToResume": "Answer to resume",
    "signalToResume": "Signal to resume",
    "run": "Whole run",
}
_MAX_REASONS = 100


def _add(total: dict[str, int], more: Mapping[str, int]) -> None:
    for key, count in more.items():
        total[key] = total.get(key, 0) + count


class Measures(Struct):
    counts: dict[str, int] = {}
    timings: dict[Timing, list[str]] = {}
    """Encoded histograms, to be added up."""

    @classmethod
    def sum(cls, parts: Iterable["Measures"]) -> "Measures":
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    def merge(self, other: "Measures") -> None:
        _add(self.counts, other.counts)
        for timing, parts in other.timings.items():
            self.timings.setdefault(timing, []).extend(parts)

    def keep(self, recorded: Mapping[Timing, Histogram]) -> None:
        for timing, histogram in recorded.items():
            self.timings.setdefault(timing, []).append(histograms.encoded(histogram))

    def histograms(self) -> dict[Timing, Histogram]:
        return {name: histograms.merged(self.timings[name]) for name in TIMINGS if name in self.timings}


class Strain(Struct):
    """Half a second in the life of one generator."""

    at: float
    users: int
    """At a fixed rate, the runs under way."""
    cpu_percent: float
    late_ms: float
    """How long a task that was ready had to wait, on average."""


class Tally(Struct, dict=True):
    """Times are Unix times, so that generators can be added up. Call `flush` before reading `seconds`."""

    began: float
    ended: float = 0
    seconds: dict[int, Measures] = {}
    missed: Measures = field(default_factory=Measures)
    """What the starts that were never made would have measured."""
    reasons: dict[str, int] = {}
    generators: list[list[Strain]] = []
    latency_growth: float = 0
    healthy_starts: list[float] = []
    """When runs began that went well and took their usual time."""

    def __post_init__(self) -> None:
        # A histogram takes 250 KB until it is encoded, so only those of the current second are open.
        self._second = 0
        self._open: defaultdict[Timing, Histogram] = defaultdict(histograms.empty)

    def count(self, name: str, amount: int = 1) -> None:
        counts = self._at(int(time.time())).counts
        counts[name] = counts.get(name, 0) + amount

    def time(self, timing: Timing, milliseconds: float, times: int = 1) -> None:
        if (second := int(time.time())) != self._second:
            self.flush()
            self._second = second
        histograms.record(self._open[timing], milliseconds, times)

    def flush(self) -> None:
        if self._open:
            self._at(self._second).keep(self._open)
            self._open.clear()

    def fail(self, reason: str, times: int = 1) -> None:
        self.count("failures", times)
        has_room = reason in self.reasons or len(self.reasons) < _MAX_REASONS
        _add(self.reasons, {reason if has_room else "other reasons": times})

    def merge(self, other: "Tally") -> None:
        for second, measures in other.seconds.items():
            self._at(second).merge(measures)
        self.missed.merge(other.missed)
        _add(self.reasons, other.reasons)
        self.generators += other.generators
        self.latency_growth = max(self.latency_growth, other.latency_growth)
        self.healthy_starts += other.healthy_starts

    def windows(self, most: int) -> dict[range, Measures]:
        """The test in at most so many stretches of whole seconds."""
        seconds = range(int(self.began), int(self.ended) + 1)
        length = -(-len(seconds) // most)
        stretches = (seconds[start : start + length] for start in range(0, len(seconds), length))
        return {each: Measures.sum(filter(None, map(self.seconds.get, each))) for each in stretches}

    def _at(self, second: int) -> Measures:
        return self.seconds.get(second) or self.seconds.setdefault(second, Measures())
