"""Instances arrive at a rate and queue for people and models. This measures how long all that takes."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import trio

from trioflow.definition.dates import next_cron_ms
from trioflow.definition.durations import seconds
from trioflow.errors import InvalidInput
from trioflow.sim.actors.clients import start
from trioflow.sim.actors.operators import Operators
from trioflow.sim.actors.people import People
from trioflow.sim.actors.senders import Senders
from trioflow.sim.capacity.figures import Capacity, measure
from trioflow.sim.capacity.outcomes import Case, Outcomes
from trioflow.sim.harness.counting import Counting
from trioflow.sim.harness.inventing import OrdinaryValues
from trioflow.sim.harness.simulation import Simulation
from trioflow.sim.harness.trace import Trace
from trioflow.sim.harness.world import HORIZON_SECONDS, World
from trioflow.sim.invariants.expectations import Expectations
from trioflow.sim.invariants.flow_properties import FlowProperties, named_properties
from trioflow.sim.scenario.fault_kinds import OTHERS, POINT_OF
from trioflow.sim.scenario.plan import Plan
from trioflow.sim.scenario.structs import Arrivals, Delay, Spread
from trioflow.sim.virtual.virtual_time import run_virtually

_STRATA = 4_096
_PRUNE_EVERY = 256
_PRUNE_AFTER_MS = 2 * 86_400_000
"""By then the last late copy of a request has come."""


class _EvenDice(Random):
    """Each run of draws has one from every slice of the range, in random order. Means then settle sooner."""

    def __init__(self, seed: str) -> None:
        self._plain = Random(seed)
        self._strata: list[int] = []

    def random(self) -> float:
        if not self._strata:
            self._strata = self._plain.sample(range(_STRATA), _STRATA)
        return (self._strata.pop() + self._plain.random()) / _STRATA


class _Workplace(World):
    """All instances draw from the same dice, so that each value of a sweep meets the same luck."""

    inventor = OrdinaryValues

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


def arrivals_of(plan: Plan) -> Arrivals:
    arrivals = plan.scenario.arrivals or Arrivals()
    if arrivals.rate is None and plan.program.root.flow.schedule is None:
        raise InvalidInput(
            f"{plan.document.name} needs `arrivals` with a `rate`, as in `arrivals: {{rate: 30, per: 1h}}`."
        )
    return arrivals


async def _next_arrival(world: World, arrivals: Arrivals, number: int, previous: Trace | None) -> float:
    """On trio's clock. A schedule that skips starts has none until the `previous` instance has ended."""
    office, schedule = world.plan.office, world.plan.program.root.flow.schedule
    if arrivals.rate is not None:
        mean = seconds(arrivals.per) / arrivals.rate
        gap = Delay(Spread(exponential=mean) if arrivals.pattern == "random" else mean)
        now, length = trio.current_time(), world.delay(number, "/arrivals", gap, ())
        return now + length if office.arrivals is None else office.arrivals.next_arrival(now, length)
    assert schedule is not None
    if schedule.overlap == "SKIP" and previous is not None:
        await previous.ended.wait()
    now_ms = office.start_ms + round(trio.current_time() * 1000)
    due_ms = next_cron_ms(schedule.cron, schedule.timezone, now_ms)
    return math.inf if due_ms is None else (due_ms - office.start_ms) / 1000


def simulate(plan: Plan, seed: int = 0, on_end: Callable[[], Any] = lambda: None) -> Capacity:
    arrivals = arrivals_of(plan)
    cases: list[Case] = []

    # Following every fact takes time, so only a flow with properties pays for it.
    monitors = (FlowProperties,) if named_properties(plan) else ()

    async def main() -> _Workplace:
        world = _Workplace(plan, seed)
        simulation = Simulation(
            world, (Counting, Outcomes, People, Senders, Operators, Expectations, *monitors)
        )

        async def live(trace: Trace, case: Case) -> None:
            await start(trace)
            await trace.ended.wait()
            case.ended = trio.current_time()
            case.unmet = tuple(trace.observer(Expectations).unmet())
            for monitor in map(trace.observer, monitors):
                case.unmet += tuple(monitor.unmet())
                case.came_true = tuple(monitor.came_true())
            on_end()

        async def populate() -> None:
            trace = None
            for index in range(arrivals.count):
                due = await _next_arrival(world, arrivals, index + 1, trace)
                if due > HORIZON_SECONDS:
                    remedy = "Raise their rate" if arrivals.rate else "Lower their count"
                    world.stop(InvalidInput(f"The arrivals are too rare to simulate. {remedy}."))
                await trio.sleep_until(due)
                trace = simulation.traces.add(index + 1)
                cases.append(case := trace.observer(Outcomes).case)
                case.began = trio.current_time()
                world.nursery.start_soon(live, trace, case)
                if not index % _PRUNE_EVERY:
                    await simulation.forget_ended(_PRUNE_AFTER_MS if plan.scenario.faults else 60_000)

        await simulation.run(populate, trio.lowlevel.checkpoint)
        return world

    world = run_virtually(main, seed)
    if world.stopped_by is not None:
        raise world.stopped_by
    return measure(world, cases, int(arrivals.count * arrivals.warm_up), list(world.instant))
