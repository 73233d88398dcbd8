"""From the faults of a failed seed to the fewest that still cause the same failure."""

from collections.abc import Callable, Iterator

from trioflow.sim.chaos.trial import Trial, run_trial
from trioflow.sim.harness.faults import parse_fault
from trioflow.sim.scenario.plan import Plan

MAX_TRIALS = 300
_NEARBY_VISITS = 5
_MAX_STEPS = 200_000
"""Of all the trials together, so that a large flow is not tried as often."""


def shrink(plan: Plan, failed: Trial, still_fails: Callable[[Trial], bool]) -> Trial:
    """The result has its moments. Unless the trials ran out, no single fault can be taken from it."""
    best, tried = failed, set[tuple[str, ...]]()
    most_trials = min(MAX_TRIALS, max(_MAX_STEPS // (failed.tally.starts.total() + 1), 30))
    while True:
        for faults in _fewer(best.faults):
            if tuple(faults) not in tried and len(tried) < most_trials:
                tried.add(tuple(faults))
                trial = run_trial(plan, failed.seed, faults)
                if still_fails(trial):
                    best = trial
                    break
        else:
            return run_trial(plan, failed.seed, best.faults, recorded=True)


def _fewer(faults: list[str]) -> Iterator[list[str]]:
    """Bold guesses first."""
    if faults:
        yield []
    if len(faults) > 1:
        yield from ([fault] for fault in reversed(faults))
    size = len(faults) // 2
    while size:
        yield from (faults[:at] + faults[at + size :] for at in range(0, len(faults), size))
        size //= 2
    # A fault may be needed only because it makes a later one's visit to the same site happen.
    parsed = [parse_fault(fault) for fault in faults]
    for at, (_, dropped_site, _) in enumerate(parsed):
        yield faults[:at] + [
            f"{kind}@{site}#{max(visit - (site == dropped_site), 1)}"
            for kind, site, visit in parsed[at + 1 :]
        ]
    # The earlier faults may only have shifted the timing, so that the last one struck at a bad moment.
    if len(parsed) > 1:
        kind, site, visit = parsed[-1]
        nearby = range(max(visit - _NEARBY_VISITS, 1), visit + _NEARBY_VISITS + 1)
        yield from ([f"{kind}@{site}#{other}"] for other in nearby)
