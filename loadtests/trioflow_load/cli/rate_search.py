"""`--find-rate`: which rate to try next."""

import math
from collections.abc import Iterator, Sequence

RESOLUTION = 1.06
"""The search ends when a rate that passed and one that failed are this close."""
_MOST_TRIALS = 24
_PASSES_TO_DOUBT = 3


def rates_to_try(first: float, lowest: float, highest: float, passed: Sequence[bool]) -> Iterator[float]:
    """It doubles or halves until the answer is bracketed, and then bisects.

    The caller appends each trial's outcome to `passed` before it asks for the next rate.
    """
    rate, best, streak = first, 0.0, 0
    failed: list[float] = []
    """Falling, with a rate twice if it has failed twice."""
    for _ in range(_MOST_TRIALS):
        yield rate
        if passed[-1]:
            best, streak = rate, streak + 1
            failed = [each for each in failed if each > rate]
        else:
            failed, streak = [*failed, rate], 0
        if not failed:
            rate = _rounded(min(highest, 2 * best))
            if rate <= best:
                return
        elif not best:
            if (rate := _rounded(failed[-1] / 2)) < lowest:
                return
        elif failed[-1] > RESOLUTION * best:
            rate = _rounded(math.sqrt(best * failed[-1]))
        elif streak >= _PASSES_TO_DOUBT and failed.count(failed[-1]) == 1:
            # Everything below this failure has passed, as it would if a hiccup had caused the failure.
            rate = failed[-1]
        else:
            return


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
