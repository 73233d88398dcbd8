"""A test's figures, as `--json` prints them, and the thresholds that judge them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from trioflow.charts import number
from trioflow.definition.durations import seconds
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow_load.monitor import Monitor
from trioflow_load.tally import TIMINGS, Histogram, Tally, Timing, percentile_ms

_SHARES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1}
_BUSY_PERCENT = 90
_LATE_MS = 50
_STRAINED_SHARE = 0.2


class Totals(Struct, rename="camel", kw_only=True):
    seconds: float
    users: int
    instances: int = 0
    streams: int = 0
    completed: int = 0
    failures: int = 0
    failure_rate: float = 0
    events: int = 0
    events_per_second: float = 0
    instances_per_second: float = 0
    gaps: int = 0
    duplicates: int = 0
    lost: int = 0
    cuts: int = 0
    retries: int = 0
    reconnects: int = 0
    answers: int = 0
    escalations: int = 0
    signals: int = 0


class Check(Struct):
    threshold: str
    found: float | None
    met: bool


class Results(Totals, kw_only=True):
    timings: dict[Timing, dict[str, float]] = {}
    """In milliseconds, to three figures."""
    failure_reasons: dict[str, int] = {}
    server_peak_memory_bytes: float | None = None
    generator_was_bottleneck: bool = False
    warnings: list[str] = []
    thresholds: list[Check] = []
    passed: bool = False


class Threshold(NamedTuple):
    figure: str
    limit: float
    is_upper: bool

    def check(self, results: Results) -> Check:
        """A timing that was never measured meets no threshold."""
        name, _, statistic = self.figure.partition(".")
        figures = msgspec.to_builtins(results)
        found = figures["timings"].get(name, {}).get(statistic) if statistic else figures[name]
        met = found is not None and (found <= self.limit if self.is_upper else found >= self.limit)
        limit = f"{number(self.limit)}{' ms' if statistic else ''}"
        return Check(f"{self.figure} at {'most' if self.is_upper else 'least'} {limit}", found, met)


def read_thresholds(upper: Mapping[str, str], lower: Mapping[str, str]) -> list[Threshold]:
    """Unless told otherwise, nothing may go wrong, and something must have gone right."""
    strict = ["gaps", "duplicates", "lost", *([] if "failureRate" in upper else ["failures"])]
    return [
        *(_threshold(*each, True) for each in (dict.fromkeys(strict, "0") | dict(upper)).items()),
        *(_threshold(*each, False) for each in {"completed": "1", **lower}.items()),
    ]


def _threshold(figure: str, text: str, is_upper: bool) -> Threshold:
    timings = [f"{timing}.{statistic}" for timing in TIMINGS for statistic in _SHARES]
    option = f"{'--max' if is_upper else '--min'} {figure}={text}"
    if figure not in (known := [*Totals.__struct_encode_fields__, *timings]):
        raise InvalidInput(f"{option}: {unknown('figure', figure, known)}")
    if figure in timings and not text.strip()[-1:].isalpha():
        raise InvalidInput(f"{option}: a timing needs its unit, as in 250ms or 2s.")
    try:
        if figure in timings:
            return Threshold(figure, seconds(text) * 1000, is_upper)
        limit = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except (InvalidInput, ValueError) as error:
        raise InvalidInput(f"{option}: {error}") from None
    if figure == "failureRate" and not 0 <= limit < 1:
        raise InvalidInput(f"{option}: give a share below 1, as in 0.01 or 1%.")
    return Threshold(figure, limit, is_upper)


def summarise(tally: Tally, monitor: Monitor, thresholds: Sequence[Threshold]) -> Results:
    total, elapsed = tally.total(), tally.ended - tally.began
    counts: dict[str, Any] = total.counts
    users = sum(max((each.users for each in strains), default=0) for strains in tally.generators)
    results = Results(seconds=round(elapsed, 3), users=users, **counts)
    results.failure_rate = results.failures / max(1, results.streams, results.failures)
    results.events_per_second = round(results.events / elapsed, 1)
    results.instances_per_second = round(results.instances / elapsed, 2)
    results.timings = {name: _spread(total.timings[name]) for name in TIMINGS if name in total.timings}
    results.failure_reasons = dict(sorted(tally.reasons.items(), key=lambda each: -each[1]))
    memory = (value for _, value in monitor.every_reading("process_resident_memory_bytes"))
    results.server_peak_memory_bytes = max(memory, default=None)
    results.generator_was_bottleneck = any(
        _is_often([each.cpu_percent > _BUSY_PERCENT or each.late_ms > _LATE_MS for each in strains])
        for strains in tally.generators
    )
    results.warnings = list(_warnings(results, monitor))
    results.thresholds = [threshold.check(results) for threshold in thresholds]
    results.passed = all(check.met for check in results.thresholds)
    return results


def _spread(histogram: Histogram) -> dict[str, float]:
    spread = {name: percentile_ms(histogram, share) for name, share in _SHARES.items()}
    return {"count": sum(histogram.values()), **spread}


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
    if results.server_peak_memory_bytes is None:
        yield f"The server's memory is unknown: {monitor.problem or 'it reports that only on Linux'}"
