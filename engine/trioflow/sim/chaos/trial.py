"""One seed of a chaos run: a few instances, faults until the budget is spent, and then all must settle."""

import gc
from collections.abc import Sequence
from typing import NamedTuple

import trio

from trioflow.sim.actors.chats import follow_chat, until_sent
from trioflow.sim.actors.clients import start
from trioflow.sim.actors.operators import Operators
from trioflow.sim.actors.people import People
from trioflow.sim.actors.readers import Readers
from trioflow.sim.actors.senders import Senders
from trioflow.sim.chaos.flow_faults import FlowFaults
from trioflow.sim.chaos.timeline import Outputs
from trioflow.sim.harness.counting import Counting
from trioflow.sim.harness.faults import mix_of
from trioflow.sim.harness.simulation import Simulation
from trioflow.sim.harness.tally import Tally, Trouble
from trioflow.sim.harness.trace import Settled, Trace
from trioflow.sim.harness.world import Moment, Violation, World
from trioflow.sim.invariants import INVARIANTS
from trioflow.sim.invariants.run_records import RunRecords
from trioflow.sim.scenario.plan import Plan
from trioflow.sim.virtual.virtual_time import run_virtually

_OBSERVERS = (RunRecords, *INVARIANTS, Counting, FlowFaults, People, Senders, Readers, Operators)
_TIDYING_SECONDS = 30
FLOWS_DOING = ("expectations", "no_double_effect", "no_password_shown")
"""The invariants that a flow or its skills can break on a sound engine."""


class Trial(NamedTuple):
    seed: int
    violation: Violation | None
    culprit: int | None
    """The instance that the violation is about, counted from 1."""
    faults: list[str]
    tally: Tally
    digest: bytes
    moments: list[Moment] | None
    places: dict[Trouble, tuple[int, int]]


def run_trial(plan: Plan, seed: int, only: Sequence[str] | None = None, *, recorded: bool = False) -> Trial:
    """With `only`, just those faults strike. A `recorded` trial keeps its moments for a timeline."""

    async def main() -> World:
        scenario = plan.scenario
        world = World(plan, seed, mix_of(seed, scenario.faults), scenario.max_faults, only)
        world.moments = [] if recorded else None
        simulation = Simulation(world, (*_OBSERVERS, Outputs) if recorded else _OBSERVERS)

        async def live(trace: Trace) -> None:
            if trace.chat:
                await until_sent(trace)
            await start(trace)
            await trace.ended.wait()

        async def populate() -> None:
            traces = [simulation.traces.add(number) for number in range(1, scenario.instances + 1)]
            is_chat = plan.program.root.flow.chat is not None
            for trace in traces:
                trace.chat = traces if is_chat else []
                world.nursery.start_soon(live, trace)
            if is_chat:
                world.nursery.start_soon(follow_chat, world, traces)

        async def settled() -> None:
            await world.machine.running()
            await trio.sleep(_TIDYING_SECONDS)
            for trace in simulation.traces.by_number.values():
                trace.tell(Settled())

        await simulation.run(populate, settled)
        # After any other breach the log itself is in doubt.
        if getattr(world.stopped_by, "invariant", None) in FLOWS_DOING or world.stopped_by is None:
            for trace in simulation.traces.by_number.values():
                trace.observer(FlowFaults).judge()
        return world

    # The engine holds streams by weak references, so the collector's timing would change what is read.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        world = run_virtually(main, seed)
    finally:
        if was_collecting:
            gc.enable()
    cause, culprit = world.stopped_by, world.culprit
    if not isinstance(cause, Violation | None):
        raise cause
    return Trial(
        seed,
        cause,
        culprit,
        world.faults.struck,
        world.tally,
        world.digest.digest(),
        world.moments,
        world.places,
    )
