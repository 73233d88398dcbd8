"""When each run of one kind began and how long it took, and what only that order in time can tell.

Above all it tells of coordinated omission. A user who waits for a stalled server makes no further starts, so
a stall of many seconds leaves one slow run among hundreds of fast ones, and the percentiles miss it.

    due:   |  |  |  |  |  |  |
    made:  |  |  |==========| |      three starts are missing, and each would have waited too

All times here are in seconds, on one clock.
"""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median, quantiles

from trioflow_load.measuring.tally import Timing

FROM_START: tuple[Timing, ...] = ("headers", "firstEvent", "firstToken", "run")
Stall = tuple[float, float]
"""From when to when the server answered nobody."""
_USUAL_FACTOR = 2
"""A run that takes up to this many times the usual is not slow."""
_JITTER_SECONDS = 0.05
_FEWEST_FOR_A_TREND = 12


def _known(values: Iterable[float]) -> list[float]:
    return [value for value in values if not math.isnan(value)]


class RunLog:
    """It keeps columns, at 56 bytes a run. NaN stands for what a run did not have."""

    def __init__(self) -> None:
        self._began, self._lengths, self._pauses = array("d"), array("d"), array("d")
        self._timings = {timing: array("d") for timing in FROM_START}

    def begin(self, at: float, pause: float = math.nan) -> int:
        """Call it in order of time. `pause` is the time since the same user's last run. Returns the row."""
        self._began.append(at)
        self._pauses.append(pause)
        for column in (self._lengths, *self._timings.values()):
            column.append(math.nan)
        return len(self._began) - 1

    def end(self, row: int, length: float, timings: Mapping[Timing, float]) -> None:
        """Only a run that went well has the timing `run`."""
        self._lengths[row] = length
        for timing, seconds in timings.items():
            self._timings[timing][row] = seconds

    def missed_starts(self, stalls: Sequence[Stall], until: float) -> Iterator[dict[Timing, float]]:
        """The timings of each start that a user would have made before `until`, had its run not been slow.

        A missed start fares like the last real start before it, by any user. So a flow that is slow now and
        then by its nature keeps its percentiles, and only slowness that all users share is counted again.
        """
        usual = {name: median(known) for name, each in self._timings.items() if (known := _known(each))}
        if "run" not in usual:
            return
        cycle = max(0.001, usual["run"] + median(_known(self._pauses) or [0]))
        for began, length in zip(self._began, self._lengths, strict=True):
            due, ended = began + cycle, began + length
            while due < ended and due < until:
                stalled = _stalled_for(stalls, due)
                if stalled or due + usual["run"] <= ended:
                    yield dict(self._timings_of_missed(due, stalled, usual))
                due += cycle

    def _timings_of_missed(
        self, due: float, stalled: float, usual: Mapping[Timing, float]
    ) -> Iterator[tuple[Timing, float]]:
        row = bisect_right(self._began, due) - 1
        for timing, usual_seconds in usual.items():
            least = stalled and stalled + usual_seconds
            if not math.isnan(seen := self._timings[timing][row]):
                # What held up the real start would have let this one go at the same moment.
                yield (
                    timing,
                    max(least, seen - (due - self._began[row]), min(seen, _USUAL_FACTOR * usual_seconds)),
                )
            elif least:
                yield timing, least

    def latency_growth(self) -> float:
        """How much longer runs took for each second that went by, or 0 if chance can explain it.

        Starts that come a tenth faster than a server can serve them give 0.1.
        """
        if len(self._began) < _FEWEST_FOR_A_TREND:
            return 0
        third = len(self._began) // 3
        early, late = (_known(part) for part in (self._lengths[:third], self._lengths[-third:]))
        apart = median(self._began[-third:]) - median(self._began[:third])
        if min(len(early), len(late)) < 2 or not apart or quantiles(late)[0] <= quantiles(early)[2]:
            return 0
        return (median(late) - median(early)) / apart

    def healthy_starts(self) -> Iterator[float]:
        """Twenty a second at most. The fastest quarter sets the standard, as a fault may slow the rest."""
        # A long run can hide a wait for the server to come up, so each of its timings must be usual.
        limits = [
            (column, _USUAL_FACTOR * known[len(known) // 4] + _JITTER_SECONDS)
            for column in self._timings.values()
            if (known := sorted(_known(column)))
        ]
        last = -math.inf
        for row, began in enumerate(self._began):
            is_candidate = began >= last + _JITTER_SECONDS and not math.isnan(self._timings["run"][row])
            if is_candidate and not any(column[row] > limit for column, limit in limits):
                yield (last := began)


def _stalled_for(stalls: Sequence[Stall], moment: float) -> float:
    """How much longer the stall at `moment` lasted, if there was one."""
    index = bisect_right(stalls, (moment, math.inf))
    return max(0, stalls[index - 1][1] - moment) if index else 0
