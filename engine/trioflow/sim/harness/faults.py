"""Which faults strike, and where.

A fault is named by its kind, its site and which visit to that site it was, as in `skill_fails@2.pay#1`. Such
a name still means the same moment once other faults are taken away, which is what shrinking needs.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import NamedTuple

from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow.sim.scenario.fault_kinds import OTHERS, POINT_OF, POINTS

_INTENSITIES = (0.005, 0.05, 0.15, 0.3)
_NAME = re.compile(r"(\w+)@(.+)#([0-9]{1,9})")


class Fault(NamedTuple):
    kind: str
    dice: Random
    """For its details, such as how long the engine stays down."""


NO_FAULT = Fault("", Random(0))


def mix_of(seed: int, given: Mapping[str, float]) -> dict[str, float]:
    """A seed leaves out half of the kinds, since a run with all of them seldom gets far into any one."""
    dice = Random(seed)
    intensity = dice.choice(_INTENSITIES)
    picked = {
        kind: max(dice.random() - 0.5, 0) * 4 * intensity * weight
        for kinds in POINTS.values()
        for kind, weight in kinds.items()
    }
    return {kind: given.get(kind, given.get(OTHERS, rate)) for kind, rate in picked.items()}


def parse_fault(name: str) -> tuple[str, str, int]:
    if (match := _NAME.fullmatch(name)) is None:
        raise InvalidInput(f"{name!r:.100} is not a fault's name, such as skill_fails@1.pay#2.")
    if match[1] not in POINT_OF:
        raise InvalidInput(f"{name!r:.100}: {unknown('fault', match[1], POINT_OF)}")
    return match[1], match[2], int(match[3])


class Faults:
    """At the given rates until `budget` have struck, or with `only` just the ones named."""

    def __init__(
        self,
        seed: int,
        rates: Mapping[str, float],
        budget: float,
        announce: Callable[[str], None],
        only: Sequence[str] | None = None,
    ) -> None:
        self.struck: list[str] = []
        self._seed = seed
        self._roll = Random(f"{seed}/faults").random
        self._left = budget if only is None else len(only)
        self._announce = announce
        self._visits: dict[tuple[str, str], int] = {}
        self._rates = {
            point: [(kind, rates[kind]) for kind in kinds if rates.get(kind)]
            for point, kinds in POINTS.items()
        }
        self._only = None if only is None else {
            (POINT_OF[kind], site, visit): kind for kind, site, visit in map(parse_fault, only)
        }  # fmt: skip

    def stop(self) -> None:
        self._left = 0

    def draw(self, point: str, site: str) -> Fault:
        if self._left <= 0:
            return NO_FAULT
        visit = self._visits[point, site] = self._visits.get((point, site), 0) + 1
        if self._only is not None:
            named = self._only.get((point, site, visit))
            return NO_FAULT if named is None else self._strike(named, site, visit)
        roll = self._roll()
        for kind, rate in self._rates[point]:
            roll -= rate
            if roll < 0:
                return self._strike(kind, site, visit)
        return NO_FAULT

    def _strike(self, kind: str, site: str, visit: int) -> Fault:
        name = f"{kind}@{site}#{visit}"
        self._left -= 1
        self.struck.append(name)
        self._announce(name)
        return Fault(kind, Random(f"{self._seed}/{name}"))
