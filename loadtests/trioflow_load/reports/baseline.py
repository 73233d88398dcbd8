"""`--baseline`: how noisy a test's figures are, and whether they are worse than an earlier test's."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median

import msgspec

from trioflow.charts import number
from trioflow.definition.reading.documents import read_text
from trioflow.errors import InvalidInput
from trioflow_load.measuring.histograms import Histogram, percentiles_ms
from trioflow_load.measuring.tally import Tally, Timing
from trioflow_load.reports.figures import SHARES, Check, Comparison, Margin, Results

_COMPARED = ("p50", "p95")
_STANDARD_ERRORS = 2.6
"""Chance goes this far in one direction once in 200 times, and a test compares over a dozen figures."""
_JITTER_MS = 5
"""What the scheduling of processes alone changes from one test to the next."""
_WINDOWS, _FEWEST_WINDOWS = 10, 4
_MEDIAN_DEVIATIONS_PER_SIGMA = 1.4826


def noise_of(results: Results, tally: Tally, totals: Mapping[Timing, Histogram]) -> dict[str, Margin]:
    """The larger of two estimates: from the number of runs, and from how stretches of the test differ."""
    counting = _STANDARD_ERRORS * math.sqrt(results.instances) / results.seconds
    noise = {"instancesPerSecond": Margin(round(counting, 2), round(counting, 2))}
    windows = [window.histograms() for window in tally.windows(_WINDOWS).values()]
    for timing, histogram in totals.items():
        # One hiccup delays many events of a run, so only runs count as independent.
        samples = max(1, min(results.timings[timing]["count"], results.streams))
        for statistic in _COMPARED:
            share = SHARES[statistic]
            reach = _STANDARD_ERRORS * math.sqrt(share * (1 - share) / samples)
            # With few runs the reach would end at the single slowest of all events, which is no noise.
            top = max(share, min(share + reach, 1 - 0.5 / samples))
            low, value, high = percentiles_ms(histogram, (share - reach, share, top))
            drift = _drift([percentiles_ms(each[timing], [share])[0] for each in windows if timing in each])
            margins = (round(max(drift, distance), 3) for distance in (value - low, high - value))
            noise[f"{timing}.{statistic}"] = Margin(*margins)
    return noise


def _drift(values: list[float]) -> float:
    """By medians, so that a stall in one stretch cannot pass itself off as noise."""
    if len(values) < _FEWEST_WINDOWS:
        return 0
    middle = median(values)
    sigma = _MEDIAN_DEVIATIONS_PER_SIGMA * median(abs(value - middle) for value in values)
    return _STANDARD_ERRORS * sigma / math.sqrt(len(values))


def read_baseline(path: Path, *, is_search: bool) -> Results:
    try:
        baseline = msgspec.json.decode(read_text(path), type=Results)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"--baseline: {path} is not what `trioflow load --json` prints: {error}") from None
    if not baseline.completed or (baseline.trials and baseline.highest_rate is None):
        raise InvalidInput(f"--baseline: {path} has no run or rate that went well, so it sets no standard.")
    if bool(baseline.trials) != is_search:
        raise InvalidInput(f"--baseline: give --find-rate to both tests or to neither, and see {path}.")
    return baseline


def compare(results: Results, baseline: Results, allowed: float) -> None:
    """Adds a comparison and a threshold for each figure. A timing that is gone has regressed."""
    timings = [f"{timing}.{statistic}" for timing in baseline.timings for statistic in _COMPARED]
    # Two searches end at different rates, so their timings say nothing about each other.
    for figure in ["highestRate"] if baseline.trials else [*timings, "instancesPerSecond"]:
        if (before := baseline.figure(figure)) is None:
            continue
        found = results.figure(figure)
        theirs, ours = (each.noise.get(figure, Margin()) for each in (baseline, results))
        if figure in timings:
            limit = before * (1 + allowed) + math.hypot(theirs.above, ours.below, _JITTER_MS)
            met, bound = found is not None and found <= limit, f"at most {number(limit)} ms"
        else:
            limit = max(0, before * (1 - allowed) - math.hypot(theirs.below, ours.above))
            met, bound = found is not None and found >= limit, f"at least {number(limit)}"
            if limit == 0 and allowed < 1:
                results.judge(Check(f"enough runs to tell {figure} from its noise", results.instances, False))
        results.comparisons.append(Comparison(figure, before, found, round(limit, 3), not met))
        results.judge(Check(f"{figure} {bound}, from the baseline's {number(before)}", found, met))
    results.warnings += _differences(results, baseline)


def _differences(results: Results, baseline: Results) -> Iterator[str]:
    theirs = baseline.load
    if baseline.trials and theirs and results.load:
        # A search records the rate that it found, which nobody asked for.
        theirs = msgspec.structs.replace(theirs, rate=results.load.rate)
    if theirs != results.load:
        yield f"The baseline was under another load: {msgspec.json.encode(baseline.load).decode()}."
    if baseline.flow_hash != results.flow_hash:
        yield "The baseline ran another flow, or another version of this one."
    if baseline.inputs_hash != results.inputs_hash:
        yield "The baseline had other variables, answers, signals, prompt or model."
    for name, version in baseline.versions.items():
        if results.versions.get(name) != version:
            yield f"The baseline had {name} {version}."
