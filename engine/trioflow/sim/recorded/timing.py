"""Latencies and arrivals in a scenario's terms, from the times of real runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from typing import Any

from trioflow.sim.scenario.calendars import WEEKDAYS

Sample = tuple[float, bool]
"""Seconds, and whether the wait was cut short before its result came."""
_RANKS = (0, 1, *range(5, 100, 5), 97, 98, 99, 99.5, 99.9, 100)
_HOUR_MS = 3_600_000
_COUNTS = range(1_000, 10_001)


def latency_of(samples: Sequence[Sample]) -> Any:
    """By the Kaplan-Meier estimate, in which a wait that was cut short counts as longer than it lasted.

    Leaving those out would keep only the fast answers, and the scenario would never miss a deadline.
    """
    ordered, waiting, lengths = sorted(samples), 100.0, dict[float, float]()
    for at, (length, was_cut_short) in enumerate(ordered):
        if not was_cut_short:
            waiting *= 1 - 1 / (len(ordered) - at)
            lengths = {rank: length for rank in _RANKS if rank <= 100 - waiting + 1e-9} | lengths
    if len(lengths) < len(_RANKS):
        # Nothing says when these would have ended, only that it was after the longest wait.
        if lengths:
            lengths[round(100 - waiting, 2)] = max(
                length for length, was_cut_short in ordered if not was_cut_short
            )
        never = ordered[-1][0] * 1.01 + 1
        lengths |= {min(round(100.01 - waiting, 2), 100) if lengths else 0: never, 100: 2 * never}
    if len({_written(length) for length in lengths.values()}) == 1:
        return _written(lengths[0])
    return {"percentiles": {rank: _written(lengths[rank]) for rank in sorted(lengths)}}


def _written(seconds: float) -> str:
    unit, size = next(
        each for each in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 0)) if seconds >= 2 * each[1]
    )
    return f"{float(f'{seconds / (size or 1):.4g}'):.3f}".rstrip("0").rstrip(".") + unit


def arrivals_of(starts_ms: Sequence[int], zone: tzinfo) -> dict[str, Any]:
    """Hours get factors once the runs span two days, and weekdays once they span a week."""
    first, last = min(starts_ms), max(starts_ms)
    hours = max(last - first, 1) / _HOUR_MS
    rate = max(len(starts_ms) - 1, 1) / hours
    arrivals: dict[str, Any] = {
        "rate": _figures(rate),
        "per": "1h",
        "count": min(max(len(starts_ms), _COUNTS[0]), _COUNTS[-1]),
    }
    if hours < 48:
        return arrivals
    came = [datetime.fromtimestamp(each / 1000, zone) for each in starts_ms]
    passed = [datetime.fromtimestamp(each / 1000, zone) for each in range(first, last + 1, _HOUR_MS)]
    arrivals |= {"start": f"{min(came):%Y-%m-%d}", "timezone": str(zone)}

    def factors(part: Callable[[datetime], int], count: int) -> list[float]:
        arrived, spent = Counter(map(part, came)), Counter(map(part, passed))
        return [_figures(arrived[each] / spent[each] / rate) for each in range(count)]

    arrivals["byHour"] = factors(lambda moment: moment.hour, 24)
    if hours >= 7 * 24:
        arrivals["byWeekday"] = dict(zip(WEEKDAYS, factors(datetime.weekday, 7), strict=True))
    return arrivals


def _figures(value: float) -> float:
    return float(f"{value:.3g}")
