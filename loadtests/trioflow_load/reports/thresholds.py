"""`--max` and `--min`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trioflow.charts import number
from trioflow.definition.durations import seconds
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow_load.measuring.tally import TIMINGS
from trioflow_load.reports.figures import SHARES, Check, Results, Totals

MOST_LATENCY_GROWTH = 0.05
CORRECTNESS = ("gaps", "duplicates", "lost")


class Threshold(NamedTuple):
    figure: str
    limit: float
    is_upper: bool

    def check(self, results: Results) -> Check:
        """A timing that was never measured meets no threshold."""
        found = results.figure(self.figure)
        met = found is not None and (found <= self.limit if self.is_upper else found >= self.limit)
        limit = f"{number(self.limit)}{' ms' if '.' in self.figure else ''}"
        return Check(f"{self.figure} at {'most' if self.is_upper else 'least'} {limit}", found, met)


def read_thresholds(
    upper: Mapping[str, str], lower: Mapping[str, str], *, is_search: bool
) -> list[Threshold]:
    """Unless told otherwise, nothing may go wrong, and something must have gone right."""
    strict = dict.fromkeys([*CORRECTNESS, *([] if "failureRate" in upper else ["failures"])], "0")
    if is_search:
        # A trial can end before a growing queue has reached the limits, and its rate could not be kept up.
        strict["latencyGrowth"] = str(MOST_LATENCY_GROWTH)
    return [
        *(_threshold(*each, True) for each in (strict | dict(upper)).items()),
        *(_threshold(*each, False) for each in {"completed": "1", **lower}.items()),
    ]


def run_limits(thresholds: Sequence[Threshold]) -> list[tuple[str, float, float]]:
    """The thresholds that a single run can be held to, as `Script.limits`."""
    parts = ((*each.figure.partition("."), each.limit) for each in thresholds if each.is_upper)
    return [(timing, SHARES[statistic], limit) for timing, _, statistic, limit in parts if statistic]


def read_number(text: str) -> float:
    """`5%` is 0.05."""
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InvalidInput(f"{text!r:.60} is not a number.")
    return value


def _threshold(figure: str, text: str, is_upper: bool) -> Threshold:
    timings = [f"{timing}.{statistic}" for timing in TIMINGS for statistic in SHARES]
    option = f"{'--max' if is_upper else '--min'} {figure}={text}"
    if figure not in (known := [*Totals.__struct_encode_fields__, *timings]):
        raise InvalidInput(f"{option}: {unknown('figure', figure, known)}")
    if figure in timings and not text.strip()[-1:].isalpha():
        raise InvalidInput(f"{option}: a timing needs its unit, as in 250ms or 2s.")
    try:
        if figure in timings:
            return Threshold(figure, seconds(text) * 1000, is_upper)
        limit = seconds(text) if figure == "recoverySeconds" else read_number(text)
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None
    if figure == "failureRate" and not 0 <= limit < 1:
        raise InvalidInput(f"{option}: give a share below 1, as in 0.01 or 1%.")
    return Threshold(figure, limit, is_upper)
