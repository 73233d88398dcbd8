"""From the cases and pools of a finished run to its figures. Those of the warm-up are in none of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

from trioflow.sim.capacity.outcomes import Case
from trioflow.sim.harness.pools import Pool
from trioflow.sim.harness.world import World
from trioflow.sim.invariants.flow_properties import named_properties

Point = tuple[float, float]
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1}
_BATCHES = 20
_T_95 = 2.093
"""Student's t for 95%, with one degree of freedom fewer than there are batches."""
_SATURATED = 0.98


def statistic(name: str, values: Sequence[float]) -> float:
    """The `mean`, or one of `PERCENTILES`."""
    if not values:
        return 0
    return fmean(values) if name == "mean" else sorted(values)[math.ceil(PERCENTILES[name] * len(values)) - 1]


def margin_of(name: str, values: Sequence[float]) -> float | None:
    """Half the width of a statistic's 95% confidence interval.

    Neighbours in a queue wait alike, so it comes from how far long batches of them stray from the whole.
    """
    if not (size := len(values) // _BATCHES) or name == "max":
        return None
    whole = statistic(name, values)
    squares = sum(
        (statistic(name, values[at * size : (at + 1) * size]) - whole) ** 2 for at in range(_BATCHES)
    )
    return _T_95 * math.sqrt(squares / (_BATCHES - 1) / _BATCHES)


@dataclass
class Times:
    """In seconds. `margin` is the mean's."""

    mean: float
    margin: float | None
    p50: float
    p90: float
    p95: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Times":
        ordered = sorted(values)
        ranks = (statistic(name, ordered) for name in PERCENTILES)
        return cls(statistic("mean", values), margin_of("mean", values), *ranks)


@dataclass
class Queue:
    size: int
    served: int
    utilisation: float
    """Of the hours in which the pool is open."""
    most_busy: int
    mean_length: float
    max_length: int
    wait: Times
    cost: float | None
    lengths: list[Point]

    @property
    def is_saturated(self) -> bool:
        return self.utilisation > _SATURATED and self.mean_length > self.size


@dataclass
class ModelUse:
    input_tokens: int
    output_tokens: int
    cost: float | None


@dataclass
class Capacity:
    """Each count is of cases, so a case that escalates twice for one reason counts once."""

    seconds: float
    arrivals_per_hour: float
    throughput_per_hour: float
    durations: list[float]
    """Of the measured cases, in order of arrival."""
    completion: Times
    in_progress: list[Point]
    queues: dict[str, Queue]
    models: dict[str, ModelUse]
    outcomes: Counter[str]
    ends: Counter[str]
    completion_by_end: dict[str, Times]
    missed: Counter[str]
    """By the activity that timed out."""
    were_late: list[bool]
    """Whether each measured case missed any deadline."""
    escalations: Counter[str]
    unmet: dict[str, int]
    """For each expectation and property, how many cases broke it."""
    sometimes: dict[str, int]
    """For each such property, for how many cases it held."""
    routes: Counter[tuple[str, str | None, str]]
    """How often each was taken in the whole run."""
    instant: list[str]
    """What the scenario gives no latency, and so took no time."""
    steps: int
    measured_days: float
    cycle_days: int
    """After how many days all working hours and rates of arrival repeat."""

    @property
    def shortfall(self) -> str | None:
        """A run that ends before the night or the weekend shows none of the waits that they cause."""
        if self.measured_days >= self.cycle_days:
            return None
        cycle = "day" if self.cycle_days == 1 else "week"
        return (
            f"The scenario's hours repeat each {cycle}, and the measured arrivals cover only"
            f" {math.floor(100 * self.measured_days / self.cycle_days)}% of one. Raise `arrivals.count`."
        )

    @property
    def measured(self) -> int:
        return len(self.durations)

    @property
    def cost(self) -> float | None:
        costs = [queue.cost for queue in self.queues.values()] + [use.cost for use in self.models.values()]
        known = [cost for cost in costs if cost is not None]
        return sum(known) if known else None


def measure(world: World, cases: list[Case], skipped: int, instant: list[str]) -> Capacity:
    """Rates, averages and the cost of pools are of the time from the warm-up's end to the last arrival."""
    measured, last_end = cases[skipped:], max(case.ended for case in cases)
    opens = cases[skipped - 1].began if skipped else 0
    closes = cases[-1].began if cases[-1].began > opens else max(last_end, opens + 1)
    durations = [case.ended - case.began for case in measured]
    by_end = defaultdict(list)
    for case in measured:
        for end in case.ends:
            by_end[end].append(case.ended - case.began)
    changes = [(case.began, 1.0) for case in cases] + [(case.ended, -1.0) for case in cases]
    changes.sort(key=lambda change: change[0])
    pools = [*world.pools.values(), *filter(None, [world.model_pool])]
    properties = named_properties(world.plan).values()
    always = [name for name, each in properties if not (each.sometimes or each.may_escalate)]
    calendars = filter(None, [world.plan.office.arrivals, *(pool.plan.calendar for pool in pools)])
    return Capacity(
        seconds=last_end,
        arrivals_per_hour=3600 * len(measured) / (closes - opens),
        throughput_per_hour=3600 * sum(opens < case.ended <= closes for case in cases) / (closes - opens),
        durations=durations,
        completion=Times.of(durations),
        in_progress=list(accumulate(changes, lambda level, change: (change[0], level[1] + change[1]))),
        queues={pool.name: _queue_of(pool, opens, closes) for pool in pools},
        models=_models_of(world, measured),
        outcomes=Counter(case.outcome for case in measured),
        ends=Counter({end: len(each) for end, each in by_end.items()}),
        completion_by_end={end: Times.of(each) for end, each in by_end.items()},
        missed=Counter(label for case in measured for label in case.missed),
        were_late=[bool(case.missed) for case in measured],
        escalations=Counter(reason for case in measured for reason in case.escalations),
        unmet=dict.fromkeys([*world.plan.expectations, *always], 0)
        | Counter(each for case in measured for each in case.unmet),
        sometimes={
            name: sum(name in case.came_true for case in measured)
            for name, each in properties
            if each.sometimes
        },
        routes=world.tally.routes,
        instant=instant,
        steps=world.tally.starts.total(),
        measured_days=(cases[-1].began - opens) / 86_400,
        cycle_days=max((calendar.cycle_days for calendar in calendars), default=0),
    )


def _models_of(world: World, cases: list[Case]) -> dict[str, ModelUse]:
    tokens: Counter[tuple[str, str]] = Counter()
    for case in cases:
        tokens.update(case.tokens)
    models = {}
    for name in sorted({name for name, _ in tokens}):
        read, written, price = (
            tokens[name, "input"],
            tokens[name, "output"],
            world.plan.scenario.model.prices.get(name),
        )
        cost = None if price is None else (read * price.input + written * price.output) / 1_000_000
        models[name] = ModelUse(read, written, cost)
    return models


def _queue_of(pool: Pool, opens: float, closes: float) -> Queue:
    busy_seconds = queued_seconds = 0.0
    for (since, busy, queued), (until, _, _) in pairwise([*pool.levels, (closes, 0, 0)]):
        since, until = max(since, opens), min(until, closes)
        if until > since:
            busy_seconds += busy and busy * pool.open_seconds(since, until)
            queued_seconds += queued * (until - since)
    waits = [wait for joined, wait in sorted(pool.waits) if joined > opens or not opens]
    paid_seconds, hourly = pool.plan.size * pool.open_seconds(opens, closes), pool.plan.cost_per_hour
    return Queue(
        size=pool.plan.size,
        served=len(waits),
        utilisation=busy_seconds / paid_seconds if paid_seconds else 0,
        most_busy=max(busy for _, busy, _ in pool.levels),
        mean_length=queued_seconds / (closes - opens),
        max_length=max((queued for since, _, queued in pool.levels if since >= opens), default=0),
        wait=Times.of(waits),
        cost=None if hourly is None else hourly * paid_seconds / 3600,
        lengths=[(since, queued) for since, _, queued in pool.levels],
    )
