"""What all instances of one simulation share: the machine, the faults, the pools and the random choices."""

import hashlib
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import trio

from trioflow.sim.harness.bad_code import Poison
from trioflow.sim.harness.faults import Faults
from trioflow.sim.harness.inventing import BoundaryValues, OrdinaryValues
from trioflow.sim.harness.pools import Pool
from trioflow.sim.harness.tally import Tally, Trouble
from trioflow.sim.scenario.office import PoolPlan
from trioflow.sim.scenario.plan import Plan
from trioflow.sim.scenario.structs import Delay
from trioflow.sim.virtual.jumping_clock import JumpingClock
from trioflow.sim.virtual.ledger import Ledger
from trioflow.sim.virtual.machine import Machine, virtual_seams

HORIZON_SECONDS = 1_000 * 365 * 86_400
"""The clock gets this far only when nothing else is left to wait for."""
MAX_TRIES_WITHOUT_A_COMMIT = 50_000


class Violation(Exception):
    def __init__(self, invariant: str, message: str) -> None:
        super().__init__(invariant, message)
        self.invariant = invariant
        self.message = message

    def __str__(self) -> str:
        return self.message


class Moment(NamedTuple):
    """One line of a timeline, or several."""

    seconds: float
    number: int | None
    """Of the root instance, or None for a fault."""
    what: str | bytes
    """A remark, or the events of one commit."""
    outputs: dict[tuple[str, str], list[str]]
    """What that commit's activities gave, by instance and activity."""


class World:
    """Make it inside `run_virtually`. Root instances are known by their numbers, which count from 1."""

    inventor: type[OrdinaryValues] = BoundaryValues
    nursery: trio.Nursery
    """Holds the actors' tasks, which outlive a crash of the engine."""

    def __init__(
        self,
        plan: Plan,
        seed: int,
        rates: Mapping[str, float],
        budget: float,
        only: Sequence[str] | None = None,
    ) -> None:
        self.plan = plan
        self.seed = seed
        self.faults = Faults(seed, rates, budget, self._announce, only)
        self.machine = Machine(plan.project, virtual_seams(seed, plan.office.start_ms))
        self.clock = JumpingClock(self.machine.seams.now_ms)
        self.machine.seams.now_ms = self.clock.now_ms
        self.invented = self.inventor(plan)
        self.ledger = Ledger()
        self.poison = Poison()
        self.tally = Tally()
        self.pools = {name: Pool(name, each, self._start_soon) for name, each in plan.office.pools.items()}
        concurrency = plan.scenario.model.concurrency
        self.model_pool = (
            None if concurrency is None else Pool("model", PoolPlan(concurrency), self._start_soon)
        )
        self.digest = hashlib.sha256()
        """Of every stored byte and every fault, to show that a seed repeats exactly."""
        self.moments: list[Moment] | None = None
        self.places: dict[Trouble, tuple[int, int]] = {}
        """For each fault of the flow, the first instance that had it, and how many moments lead up to it."""
        self.skills_were_missed = False
        """An engine without its skills has needed one. After its next commit it is restarted with them."""
        self.requests = 0
        self.tries_without_a_commit = 0
        self.stopped_by: Exception | None = None
        self.culprit: int | None = None
        """The instance that `stopped_by` is about."""
        self.scope = trio.CancelScope(deadline=HORIZON_SECONDS)
        self._dice: dict[object, Random] = {}

    @property
    def has_skills(self) -> bool:
        return self.machine.seams.skills is None

    @has_skills.setter
    def has_skills(self, value: bool) -> None:
        """The engine reads its seams when it starts, so a crash must follow."""
        self.machine.seams.skills = None if value else {}

    def _start_soon(self, *call: Any) -> None:
        self.nursery.start_soon(*call)

    def stop(self, cause: Exception, culprit: int | None = None) -> None:
        if self.stopped_by is None:
            self.stopped_by, self.culprit = cause, culprit
            self.scope.cancel()

    def count_try(self) -> None:
        """End a run in which the engine retries for ever, which a virtual clock would never end."""
        self.tries_without_a_commit += 1
        if self.is_spinning:
            self.scope.cancel()

    @property
    def is_spinning(self) -> bool:
        return self.tries_without_a_commit > MAX_TRIES_WITHOUT_A_COMMIT

    def dice(self, number: int, name: str) -> Random:
        """Each activity of an instance has its own, so that taking a fault away changes few other choices."""
        if (dice := self._dice.get((number, name))) is None:
            dice = self._dice[number, name] = Random(f"{self.seed}/{number}/{name}")
        return dice

    def delay(self, number: int, name: str, written: Delay | None, usual: Sequence[float]) -> float:
        """Without a written latency, one of `usual`. Those are few and round, so that things often race."""
        dice = self.dice(number, name)
        return dice.choice(usual) if written is None else written.draw(dice)

    def pool(self, *names: str) -> Pool | None:
        return next((self.pools[name] for name in names if name in self.pools), None) if self.pools else None

    def remark(self, number: int | None, what: str | bytes) -> None:
        if self.moments is not None and self.stopped_by is None:
            self.moments.append(Moment(trio.current_time(), number, what, {}))

    def _announce(self, fault: str) -> None:
        self.digest.update(fault.encode())
        self.tally.faults[fault.partition("@")[0]] += 1
        self.remark(None, f"FAULT {fault}")
