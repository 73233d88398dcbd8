"""Instances arrive at a rate and queue for people and models. This measures how long all that takes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from statistics import fmean, stdev
from typing import Any

import trio

from trioflow.definition.durations import seconds
from trioflow.errors import InvalidInput
from trioflow.sim.actors.clients import start
from trioflow.sim.actors.operators import Operators
from trioflow.sim.actors.people import People
from trioflow.sim.actors.senders import Senders
from trioflow.sim.harness.counting import Counting
from trioflow.sim.harness.pools import Pool
from trioflow.sim.harness.simulation import Simulation
from trioflow.sim.harness.trace import Trace
from trioflow.sim.harness.world import World
from trioflow.sim.scenario.fault_kinds import OTHERS, POINT_OF
from trioflow.sim.scenario.plan import Plan
from trioflow.sim.scenario.shapes import Shape
from trioflow.sim.scenario.structs import Arrivals, Delay, Spread
from trioflow.sim.virtual.virtual_time import run_virtually

Point = tuple[float, float]
_STRATA = 4_096
_BATCHES = 20
_T_95 = 2.093
"""Student's t for 95%, with one degree of freedom fewer than there are batches."""
_PRUNE_EVERY = 256
_PRUNE_AFTER_MS = 2 * 86_400_000
"""By then the last late copy of a request has come."""
_SATURATED = 0.98


@dataclass
class Times:
    """In seconds. `margin` is half the width of the mean's 95% confidence interval."""

    mean: float
    margin: float | None
    p50: float
    p90: float
    p95: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Times":
        """Neighbours in a queue wait alike, so the margin comes from the means of long batches."""
        ordered, size = sorted(values) or [0.0], len(values) // _BATCHES
        margin = None
        if size:
            means = [fmean(values[at * size : (at + 1) * size]) for at in range(_BATCHES)]
            margin = _T_95 * stdev(means) / math.sqrt(_BATCHES)
        ranks = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.9, 0.95, 0.99, 1))
        return cls(fmean(ordered), margin, *ranks)


@dataclass
class Queue:
    size: int
    served: int
    utilisation: float
    mean_length: float
    max_length: int
    wait: Times
    lengths: list[Point]

    @property
    def is_saturated(self) -> bool:
        return self.utilisation > _SATURATED and self.mean_length > self.size


@dataclass
class Capacity:
    measured: int
    seconds: float
    arrivals_per_hour: float
    throughput_per_hour: float
    completion: Times
    completion_curve: list[Point]
    """Seconds, and the percentage that had ended by then."""
    in_progress: list[Point]
    queues: dict[str, Queue]
    outcomes: Counter[str]
    escalations: Counter[str]
    instant: list[str]
    """What the scenario gives no latency, and so took no time."""
    steps: int


class _EvenDice(Random):
    """Each run of draws has one from every slice of the range, in random order. Means then settle sooner."""

    def __init__(self, seed: str) -> None:
        self._plain = Random(seed)
        self._strata: list[int] = []

    def random(self) -> float:
        if not self._strata:
            self._strata = self._plain.sample(range(_STRATA), _STRATA)
        return (self._strata.pop() + self._plain.random()) / _STRATA


class _Office(World):
    """All instances draw from the same dice, so that each value of a sweep meets the same luck."""

    def __init__(self, plan: Plan, seed: int) -> None:
        given = plan.scenario.faults
        rates = {kind: given.get(kind, given.get(OTHERS, 0)) for kind in POINT_OF}
        super().__init__(plan, seed, rates, math.inf if given else 0)
        self.instant: dict[str, None] = {}
        self._timing: dict[str, Random] = {}

    def dice(self, number: int, name: str) -> Random:
        return self._dice.get(name) or self._dice.setdefault(name, Random(f"{self.seed}/{name}"))

    def delay(self, number: int, name: str, written: Delay | None, usual: Sequence[float]) -> float:
        if written is None:
            self.instant[name] = None
            return 0
        dice = self._timing.get(name) or self._timing.setdefault(name, _EvenDice(f"{self.seed}/time/{name}"))
        return written.draw(dice)

    def keeps_default(self, shape: Shape, dice: Random) -> bool:
        return True


def arrivals_of(plan: Plan) -> Arrivals:
    if plan.scenario.arrivals is None:
        raise InvalidInput(f"{plan.document.name} needs `arrivals`, as in `arrivals: {{rate: 30, per: 1h}}`.")
    return plan.scenario.arrivals


def simulate(plan: Plan, seed: int = 0, on_end: Callable[[], Any] = lambda: None) -> Capacity:
    arrivals = arrivals_of(plan)
    gap_seconds = seconds(arrivals.per) / arrivals.rate
    gap = Delay(Spread(exponential=gap_seconds) if arrivals.pattern == "random" else gap_seconds)
    began, ended = [0.0] * arrivals.count, [0.0] * arrivals.count

    async def main() -> _Office:
        world = _Office(plan, seed)
        simulation = Simulation(world, (Counting, People, Senders, Operators))

        async def live(trace: Trace) -> None:
            await start(trace)
            await trace.ended.wait()
            ended[trace.number - 1] = trio.current_time()
            on_end()

        async def populate() -> None:
            for index in range(arrivals.count):
                await trio.sleep(world.delay(index + 1, "/arrivals", gap, ()))
                began[index] = trio.current_time()
                world.nursery.start_soon(live, simulation.traces.add(index + 1))
                if not index % _PRUNE_EVERY:
                    await simulation.forget_ended(_PRUNE_AFTER_MS if plan.scenario.faults else 60_000)

        await simulation.run(populate, trio.lowlevel.checkpoint)
        return world

    world = run_virtually(main, seed)
    if world.stopped_by is not None:
        raise world.stopped_by
    return _measure(world, began, ended, int(arrivals.count * arrivals.warm_up))


def _measure(world: _Office, began: list[float], ended: list[float], skipped: int) -> Capacity:
    """Rates and averages are of the time from the warm-up's end to the last arrival."""
    opens = began[skipped - 1] if skipped else 0
    closes = began[-1] if began[-1] > opens else max(*ended, opens + 1)
    durations = [end - begin for begin, end in zip(began[skipped:], ended[skipped:], strict=True)]
    in_progress, count = [], 0
    for moment, change in sorted(
        [(each, 1) for each in began] + [(each, -1) for each in ended], key=lambda pair: pair[0]
    ):
        in_progress.append((moment, float(count := count + change)))
    pools = [*world.pools.values(), *filter(None, [world.model_pool])]
    return Capacity(
        measured=len(durations),
        seconds=max(ended),
        arrivals_per_hour=3600 * len(durations) / (closes - opens),
        throughput_per_hour=3600 * sum(opens < end <= closes for end in ended) / (closes - opens),
        completion=Times.of(durations),
        completion_curve=[
            (each, 100 * rank / len(durations)) for rank, each in enumerate(sorted(durations), 1)
        ],
        in_progress=in_progress,
        queues={pool.name: _queue_of(pool, opens, closes) for pool in pools},
        outcomes=world.tally.outcomes,
        escalations=world.tally.reasons,
        instant=list(world.instant),
        steps=world.tally.starts.total(),
    )


def _queue_of(pool: Pool, opens: float, closes: float) -> Queue:
    busy_seconds = queued_seconds = 0.0
    for (since, busy, queued), (until, _, _) in pairwise([*pool.levels, (closes, 0, 0)]):
        length = max(min(until, closes) - max(since, opens), 0)
        busy_seconds += busy * length
        queued_seconds += queued * length
    waits = [wait for joined, wait in pool.waits if joined > opens or not opens]
    return Queue(
        size=pool.size,
        served=len(waits),
        utilisation=busy_seconds / (closes - opens) / pool.size,
        mean_length=queued_seconds / (closes - opens),
        max_length=max((queued for since, _, queued in pool.levels if since >= opens), default=0),
        wait=Times.of(waits),
        lengths=[(since, queued) for since, _, queued in pool.levels],
    )
