"""Everything around the engine in one simulation: its machine, its faults, and the instances that it runs."""

import hashlib
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace

from trioflow.core.decision import CoreServices
from trioflow.runtime.host import Host
from trioflow.sim.actors.pools import Pool
from trioflow.sim.harness.fake_services import FakeServices
from trioflow.sim.harness.faults import Faults
from trioflow.sim.harness.faulty_store import WitnessedStore
from trioflow.sim.harness.jumping_clock import JumpingClock
from trioflow.sim.harness.ledger import Ledger
from trioflow.sim.harness.machine import Machine, virtual_seams
from trioflow.sim.harness.tally import Tally
from trioflow.sim.harness.trace import Observer, Trace, Violation, handlers_of
from trioflow.sim.scenario.plan import Plan
from trioflow.sim.scenario.shapes import Shape
from trioflow.sim.scenario.structs import Delay

HORIZON_SECONDS = 1_000 * 365 * 86_400
"""The clock gets this far only when nothing else is left to wait for."""
MAX_TRIES_WITHOUT_A_COMMIT = 50_000


class Moment(NamedTuple):
    seconds: float
    trace: int | None
    what: str | bytes
    """A remark, or an entry's events."""


class World:
    """Make it inside `run_virtually`."""

    nursery: trio.Nursery
    """Of the people, senders and readers, whom no crash touches."""

    def __init__(
        self,
        plan: Plan,
        seed: int,
        observers: tuple[type[Observer], ...],
        rates: Mapping[str, float],
        budget: float,
        only: Sequence[str] | None = None,
    ) -> None:
        self.plan = plan
        self.seed = seed
        self.observers = observers
        self.handlers = handlers_of(observers)
        self.faults = Faults(seed, rates, budget, self._announce, only)
        self.store = WitnessedStore(self)
        self.fake_services = FakeServices(self)
        self.machine = Machine(plan.project, virtual_seams(seed, store=self.store), self._make_host)
        self.clock = JumpingClock(self.machine.seams.now_ms)
        self.machine.seams.now_ms = self.clock.now_ms
        self.ledger = Ledger()
        self.tally = Tally()
        self.pools = {name: Pool(name, size) for name, size in plan.scenario.pools.items()}
        concurrency = plan.scenario.model.concurrency
        self.model_pool = None if concurrency is None else Pool("model", concurrency)
        self.traces: dict[int, Trace] = {}
        self.by_root: dict[str, Trace] = {}
        self.trace = hashlib.sha256()
        self.moments: list[Moment] | None = None
        self.has_skills = True
        self.skills_were_missed = False
        """An engine without its skills has needed one. After its next commit it is restarted with them."""
        self.requests = 0
        self.tries_without_a_commit = 0
        self.stopped_by: Exception | None = None
        self.culprit: Trace | None = None
        self._scope = trio.CancelScope(deadline=HORIZON_SECONDS)

    def _make_host(self, *parts: Any) -> Host:
        if not self.has_skills:
            parts = tuple(
                replace(each, skills={}) if isinstance(each, CoreServices) else each for each in parts
            )
        host = Host(*parts)
        host.executor = self.fake_services  # type: ignore[assignment]
        return host

    async def run(
        self, populate: Callable[[], Awaitable[None]], settled: Callable[[], Awaitable[None]]
    ) -> None:
        """`populate` starts the instances. Afterwards `stopped_by` says what went wrong, if anything did."""
        with self._scope, _engine_errors(self.stop):
            async with trio.open_nursery() as background:
                background.start_soon(self._run_machine)
                async with trio.open_nursery() as self.nursery:
                    await populate()
                self.faults.stop()
                await settled()
                background.cancel_scope.cancel()
        if self._scope.cancelled_caught:
            self._blame_the_unfinished("Nothing more can happen")

    async def _run_machine(self) -> None:
        try:
            await self.machine.run()
        except Exception as error:
            self.stop(_engine_error("The engine stopped", error))

    def stop(self, cause: Exception, culprit: Trace | None = None) -> None:
        if self.stopped_by is None:
            self.stopped_by, self.culprit = cause, culprit
            self._scope.cancel()

    def count_try(self) -> None:
        self.tries_without_a_commit += 1
        if self.tries_without_a_commit > MAX_TRIES_WITHOUT_A_COMMIT:
            self._blame_the_unfinished("The engine keeps trying and commits nothing")

    def _blame_the_unfinished(self, what: str) -> None:
        trace = next((trace for trace in self.traces.values() if not trace.ended.is_set()), None)
        if trace is None or not trace.root:
            self.stop(Violation("never_stuck", f"{what}, and a request or a reader still waits."), trace)
            return
        live = [trace.label(each, run) for each in trace.family.instances.values() for run in each.live]
        where = f"at {', '.join(dict.fromkeys(live))}" if live else "with no activity under way"
        self.stop(Violation("never_stuck", f"{what}, but the instance is still {where}."), trace)

    async def forget_ended(self, age_ms: int) -> None:
        """A long run would otherwise hold every log that it ever wrote."""
        for root in await self.store.real.prune(self.machine.seams.now_ms() - age_ms, len(self.traces)):
            del self.traces[self.by_root.pop(root).number]

    def dice(self, trace: Trace, name: str) -> Random:
        """Each activity has its own, so that taking a fault away changes few other choices."""
        if (dice := trace.dice.get(name)) is None:
            dice = trace.dice[name] = Random(f"{self.seed}/{trace.number}/{name}")
        return dice

    def delay(self, trace: Trace, name: str, written: Delay | None, usual: Sequence[float]) -> float:
        """The `usual` ones are few and round, because races need things to happen at the same moment."""
        dice = self.dice(trace, name)
        return dice.choice(usual) if written is None else written.draw(dice)

    def keeps_default(self, shape: Shape, dice: Random) -> bool:
        """Whether an input is left out. One that a condition tests is more often given."""
        return dice.random() < (0.3 if shape.constants else 0.7)

    def pool(self, *names: str) -> Pool | None:
        return next((self.pools[name] for name in names if name in self.pools), None) if self.pools else None

    def remark(self, trace: Trace | None, what: str | bytes) -> None:
        if self.moments is not None and self.stopped_by is None:
            self.moments.append(Moment(trio.current_time(), trace.number if trace else None, what))

    def _announce(self, fault: str) -> None:
        self.trace.update(fault.encode())
        self.tally.faults[fault.partition("@")[0]] += 1
        self.remark(None, f"FAULT {fault}")


def _engine_error(what: str, error: BaseException) -> Violation:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "trioflow/" in each.filename), frames[-1])
    place = f"{frame.filename.rpartition('trioflow/')[2]}:{frame.lineno}"
    return Violation("no_engine_error", f"{what}: {type(error).__name__} at {place}: {error}")


@contextmanager
def _engine_errors(stop: Callable[[Violation], None]) -> Iterator[None]:
    """The engine outlives its own exceptions and logs them. The rest of its log is about injected faults."""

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
