"""HdrHistograms of durations. They hold microseconds, and these functions take and give milliseconds."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from hdrh.histogram import HdrHistogram

Histogram = Any
"""The library has no types."""
_LONGEST_MICROSECONDS = 7 * 86_400 * 10**6
_FIGURES = 3


def empty() -> Histogram:
    return HdrHistogram(1, _LONGEST_MICROSECONDS, _FIGURES)


def record(histogram: Histogram, milliseconds: float, times: int = 1) -> None:
    """The library drops a value that is out of range, so such a value counts as the nearest that is not."""
    histogram.record_value(min(max(0, round(milliseconds * 1000)), _LONGEST_MICROSECONDS), times)


def encoded(histogram: Histogram) -> str:
    """In the compressed form that every HdrHistogram library reads."""
    return str(histogram.encode().decode())


def merged(parts: Iterable[str]) -> Histogram:
    total = empty()
    for part in parts:
        total.decode_and_add(part)
    return total


def percentiles_ms(histogram: Histogram, shares: Sequence[float]) -> list[float]:
    """For each share, the least value that so many of the values do not exceed."""
    # The library rounds a rank to the nearest, which would let the slowest of 11 values escape their p95.
    count = histogram.get_total_count()
    percents = [100 * min(count, max(1, math.ceil(round(share * count, 6)))) / count for share in shares]
    found = histogram.get_percentile_to_value_dict(percents)
    return [float(f"{found[percent] / 1000:.{_FIGURES}g}") for percent in percents]
