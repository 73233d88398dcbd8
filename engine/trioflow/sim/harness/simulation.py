"""Runs an engine in a simulated world until its instances have ended, or something has gone wrong."""

import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from trioflow.sim.harness.fake_services import FakeServices
from trioflow.sim.harness.faulty_store import FaultyStore
from trioflow.sim.harness.trace import Observer, Traces
from trioflow.sim.harness.world import Violation, World


class Simulation:
    def __init__(self, world: World, observers: tuple[type[Observer], ...]) -> None:
        self.world = world
        self.traces = Traces(world, observers)
        self.store = FaultyStore(world, self.traces)
        self.fake_services = FakeServices(world, self.traces)
        world.machine.seams.store = self.store
        world.machine.seams.execute = self.fake_services.execute

    async def run(
        self, populate: Callable[[], Awaitable[None]], settled: Callable[[], Awaitable[None]]
    ) -> None:
        """`populate` starts the instances. Afterwards the world's `stopped_by` says what went wrong."""
        world = self.world
        with world.scope, _engine_errors(world.stop):
            async with trio.open_nursery() as background:
                background.start_soon(self._run_machine)
                async with trio.open_nursery() as world.nursery:
                    await populate()
                world.faults.stop()
                await settled()
                background.cancel_scope.cancel()
        if world.is_spinning:
            self._blame_the_unfinished("The engine keeps trying and commits nothing")
        elif world.scope.cancelled_caught:
            self._blame_the_unfinished("Nothing more can happen")

    async def _run_machine(self) -> None:
        try:
            await self.world.machine.run()
        except Exception as error:
            self.world.stop(_engine_error("The engine stopped", error))

    def _blame_the_unfinished(self, what: str) -> None:
        trace = next((each for each in self.traces.by_number.values() if not each.ended.is_set()), None)
        if trace is None or not trace.root:
            message = f"{what}, and a request or a reader still waits."
        else:
            live = [trace.label(each, run) for each in trace.family.instances.values() for run in each.live]
            where = f"at {', '.join(dict.fromkeys(live))}" if live else "with no activity under way"
            message = f"{what}, but the instance is still {where}."
        self.world.stop(Violation("never_stuck", message), trace.number if trace else None)

    async def forget_ended(self, age_ms: int) -> None:
        """Prune the store, since a long run would otherwise hold every log that it ever wrote."""
        traces, before_ms = self.traces, self.world.machine.seams.now_ms() - age_ms
        for root in await self.store.real.prune(before_ms, len(traces.by_number)):
            del traces.by_number[traces.by_root.pop(root).number]


def _engine_error(what: str, error: BaseException) -> Violation:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "trioflow/" in each.filename), frames[-1])
    place = f"{frame.filename.rpartition('trioflow/')[2]}:{frame.lineno}"
    return Violation("no_engine_error", f"{what}: {type(error).__name__} at {place}: {error}")


@contextmanager
def _engine_errors(stop: Callable[[Violation], None]) -> Iterator[None]:
    """Stop at any exception that the engine logs. Drop its other lines, which are of injected faults."""

    def intercept(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            stop(_engine_error("The engine raised an exception", record.exc_info[1]))
        return False

    logger = logging.getLogger("trioflow")
    logger.addFilter(intercept)
    try:
        yield
    finally:
        logger.removeFilter(intercept)
