"""Limits on a run's figures, and the search for the smallest pool that keeps within them."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trioflow.definition.durations import seconds
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow.sim.capacity.figures import PERCENTILES, Capacity, margin_of, statistic

MISSED = "missed"
UNLIMITED = 1_000_000_000
POOL_CHOICE = "Work goes to one pool only, and an activity's comes before an assignee's or a skill's."
_FIGURES = ("mean", *PERCENTILES, MISSED)
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%")


class Limit(NamedTuple):
    """On a statistic of the completion time in seconds, or on the share of cases that miss a deadline."""

    figure: str
    most: float

    @classmethod
    def read(cls, option: str) -> "Limit":
        figure, _, value = (part.strip() for part in option.partition("="))
        if not value:
            raise InvalidInput("--max takes a figure and its limit, as in p95=4h or missed=2%.")
        if figure not in _FIGURES:
            raise InvalidInput(f"--max: {unknown('figure', figure, _FIGURES)}")
        if figure != MISSED:
            return cls(figure, seconds(value))
        if (match := _PERCENTAGE.fullmatch(value)) is None:
            raise InvalidInput("--max missed takes a percentage, as in missed=2%.")
        return cls(figure, float(match[1]) / 100)

    def measured(self, run: Capacity) -> float:
        return statistic(*self._sample(run))

    def margin(self, run: Capacity) -> float | None:
        return margin_of(*self._sample(run))

    def _sample(self, run: Capacity) -> tuple[str, Sequence[float]]:
        return ("mean", run.were_late) if self.figure == MISSED else (self.figure, run.durations)


def check_enough(run: Capacity, limits: Sequence[Limit]) -> None:
    """Refuses to judge a run that is too short to show what the limits are about."""
    if limits and run.shortfall:
        raise InvalidInput(f"--max cannot judge this run. {run.shortfall}")
    for limit in limits:
        rare = limit.most if limit.figure == MISSED else 1 - PERCENTILES.get(limit.figure, 1)
        if rare and run.measured < (needed := math.ceil(round(1 / rare, 6))):
            raise InvalidInput(
                f"--max {limit.figure} is about one instance in {needed:,}, and this run measures"
                f" {run.measured:,}. Raise `arrivals.count`."
            )


def meets(run: Capacity, limits: Sequence[Limit]) -> bool:
    """A pool that cannot keep up meets nothing: only a short run or expiring cases hide its waits."""
    keeps_up = not any(queue.is_saturated for queue in run.queues.values())
    return keeps_up and all(limit.measured(run) <= limit.most for limit in limits)


def try_sizes(pool: str, limits: Sequence[Limit], run_with: Callable[[int], Capacity]) -> dict[int, Capacity]:
    """The runs of a bisection, by rising size. The first that meets the limits is the smallest that does.

    A run without a limit shows how many members are ever busy at once, and more than that cannot help.
    """
    unlimited = run_with(UNLIMITED)
    check_enough(unlimited, limits)
    if not (enough := unlimited.queues[pool].most_busy):
        raise InvalidInput(f"--find: no work came to {pool}. {POOL_CHOICE}")
    runs, too_few = {enough: run_with(enough)}, 0
    if not meets(runs[enough], limits):
        return runs
    while enough - too_few > 1:
        size = (too_few + enough) // 2
        runs[size] = run_with(size)
        too_few, enough = (too_few, size) if meets(runs[size], limits) else (size, enough)
    return dict(sorted(runs.items()))
