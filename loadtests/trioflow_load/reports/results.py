"""From what was measured to a test's figures and warnings."""

from collections.abc import Iterator, Sequence
from typing import Any

from trioflow.charts import number
from trioflow_load.measuring import histograms
from trioflow_load.measuring.histograms import Histogram
from trioflow_load.measuring.monitor import Monitor
from trioflow_load.measuring.tally import Measures, Tally
from trioflow_load.reports.baseline import noise_of
from trioflow_load.reports.figures import SHARES, Results
from trioflow_load.reports.thresholds import MOST_LATENCY_GROWTH
from trioflow_load.servers.faults import Fault

_BUSY_PERCENT = 90
_LATE_MS = 50
_STRAINED_SHARE = 0.2


def summarise(tally: Tally, monitor: Monitor, faults: Sequence[Fault]) -> Results:
    total, elapsed = Measures.sum(tally.seconds.values()), tally.ended - tally.began
    counts: dict[str, Any] = total.counts | tally.missed.counts
    users = sum(max((each.users for each in strains), default=0) for strains in tally.generators)
    results = Results(seconds=round(elapsed, 3), users=users, **counts)
    results.failure_rate = results.failures / max(1, results.streams, results.failures)
    results.events_per_second = round(results.events / elapsed, 1)
    results.instances_per_second = round(results.instances / elapsed, 2)
    results.goodput = round(results.good_runs / elapsed, 2)
    results.latency_growth = round(tally.latency_growth, 3)
    _add_timings(results, tally, total)
    _add_faults(results, tally, faults)
    results.failure_reasons = dict(sorted(tally.reasons.items(), key=lambda each: -each[1]))
    memory = (value for _, value in monitor.every_reading("process_resident_memory_bytes"))
    results.server_peak_memory_bytes = max(memory, default=None)
    results.generator_was_bottleneck = any(
        _is_often([each.cpu_percent > _BUSY_PERCENT or each.late_ms > _LATE_MS for each in strains])
        for strains in tally.generators
    )
    results.warnings = list(_warnings(results, monitor))
    return results


def _add_timings(results: Results, tally: Tally, total: Measures) -> None:
    totals, missed = total.histograms(), tally.missed.histograms()
    for timing, histogram in totals.items():
        count = {"count": histogram.get_total_count()}
        results.uncorrected_timings[timing] = count | _spread(histogram)
        if timing in missed:
            histogram.add(missed[timing])
        results.timings[timing] = count | _spread(histogram)
        results.histograms[timing] = histograms.encoded(histogram)
    results.noise = noise_of(results, tally, totals)


def _spread(histogram: Histogram) -> dict[str, float]:
    return dict(zip(SHARES, histograms.percentiles_ms(histogram, list(SHARES.values())), strict=True))


def _add_faults(results: Results, tally: Tally, faults: Sequence[Fault]) -> None:
    for fault in faults:
        after = (round(start - tally.began - fault.end, 3) for start in tally.healthy_starts)
        fault.recovery_seconds = min((seconds for seconds in after if seconds >= 0), default=None)
    results.faults = list(faults)
    recoveries = [fault.recovery_seconds for fault in faults if fault.recovery_seconds is not None]
    if faults and len(recoveries) == len(faults):
        results.recovery_seconds = max(recoveries)


def _is_often(moments: Sequence[bool]) -> bool:
    return sum(moments) > _STRAINED_SHARE * len(moments)


def _warnings(results: Results, monitor: Monitor) -> Iterator[str]:
    if results.generator_was_bottleneck:
        yield (
            "The load generator was the bottleneck, so the server may be faster than these figures. "
            "Spread the users over more cores with --processes, or over more machines with --master."
        )
    if _is_often([percent > _BUSY_PERCENT for _, percent in monitor.model_cpu_percent]):
        yield "The simulated model used a whole core, so its tokens came slower than asked."
    if results.latency_growth > MOST_LATENCY_GROWTH:
        yield (
            f"Runs took {number(1000 * results.latency_growth)} ms longer with each second, "
            "so a longer test would give worse figures."
        )
    for fault in results.faults:
        if fault.recovery_seconds is None:
            yield f"No run was back to normal after {fault.kind} at {number(fault.at)} s. Raise --duration."
    if monitor.has_servers and results.server_peak_memory_bytes is None:
        yield f"The server's memory is unknown: {monitor.problem or 'it reports that only on Linux'}"
