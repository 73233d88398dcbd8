"""A scenario file as data. Every key is optional, and what is left out is invented."""

import math
from bisect import bisect
from random import Random
from statistics import NormalDist
from typing import Annotated, Any, Literal

import msgspec
from msgspec import field

from trioflow.definition.durations import seconds
from trioflow.definition.structs import Count, Duration, Part, Positive, TaskOperation

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1_000_000_000)]
EscalationAnswer = Literal["INTERVENE_EXCEPTION", "RESUME", "TERMINATE", "SEND"]
MAX_SIGNALS = 1_000
_NORMAL = NormalDist()
_Z95 = _NORMAL.inv_cdf(0.95)


class Spread(Part, frozen=True):
    """A random length of time: exponential, even between two ends, log-normal, or as it was measured."""

    exponential: Duration | None = None
    between: tuple[Duration, Duration] | None = None
    median: Duration | None = None
    p95: Duration | None = None
    percentiles: dict[Annotated[float, msgspec.Meta(ge=0, le=100)], Duration] | None = None


Latency = float | str | Spread


class Delay:
    """A latency, ready to draw from. Each draw takes exactly one random number."""

    def __init__(self, latency: Latency) -> None:
        spread = latency if isinstance(latency, Spread) else Spread(between=(latency, latency))
        ends: tuple[Duration, Duration]
        match msgspec.structs.astuple(spread):
            case (float() | str() as mean, None, None, None, None):
                self._shape, ends = "exponential", (mean, mean)
            case (None, (low, high), None, None, None):
                self._shape, ends = "even", (low, high)
            case (None, None, float() | str() as median, float() | str() as p95, None):
                self._shape, ends = "log-normal", (median, p95)
            case (None, None, None, None, dict() as given):
                self._shape, ends = "measured", (0, 0)
                self._ranks: list[float] = sorted(given)
                self._lengths = [seconds(given[rank]) for rank in self._ranks]
                if not {0, 100} <= given.keys() or self._lengths != sorted(self._lengths):
                    raise ValueError("`percentiles` must have 0 and 100, and its times must not fall")
            case _:
                raise ValueError(
                    "give one of `exponential`, `between`, `percentiles`, or `median` with `p95`"
                )
        self._low, self._high = map(seconds, ends)
        if self._low > self._high:
            raise ValueError(f"{ends[0]} must not be longer than {ends[1]}")
        if self._shape == "log-normal" and not self._low:
            raise ValueError("the median must be above zero")

    def draw(self, dice: Random) -> float:
        share = dice.random()
        if self._shape == "even":
            return self._low + (self._high - self._low) * share
        if self._shape == "measured":
            at = min(bisect(self._ranks, 100 * share), len(self._ranks) - 1)
            (below, above), (low, high) = self._ranks[at - 1 : at + 1], self._lengths[at - 1 : at + 1]
            return low + (high - low) * (100 * share - below) / (above - below)
        if self._shape == "exponential":
            return -self._low * math.log(1 - share)
        return self._low * math.pow(self._high / self._low, _NORMAL.inv_cdf(share or 0.5) / _Z95)


class Failures(Part, frozen=True):
    """The chance that one attempt fails, in each of two ways."""

    retryable: Share = 0
    final: Share = 0

    def __post_init__(self) -> None:
        if self.retryable + self.final > 1:
            raise ValueError("these chances add up to more than 1")


class Tokens(Part, frozen=True):
    """Of one turn."""

    input: Count
    output: Count


class Price(Part, frozen=True):
    """Of a million tokens."""

    input: Amount
    output: Amount


class SkillScenario(Part, frozen=True):
    latency: Latency | None = None
    failures: Failures | None = None
    output: Any = None
    run: bool = False
    """Call the real skill."""


class ActivityScenario(Part, frozen=True):
    latency: Latency | None = None
    output: Any = None
    """Of a skill, request or model, or the payload of a signal."""
    actions: dict[str, Weight] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    operations: dict[TaskOperation, Weight] = field(default_factory=dict)
    signals: Annotated[int, msgspec.Meta(ge=0, le=MAX_SIGNALS)] | None = None
    """How many a LISTEN is sent."""
    failures: Failures | None = None
    tokens: Tokens | None = None
    tool_calls: Any = None
    """A value that gives, for each turn before the answer, a list of the tools to call."""


class PeopleScenario(Part, frozen=True):
    latency: Latency | None = None
    operations: dict[TaskOperation, Weight] = field(default_factory=dict)
    escalations: dict[EscalationAnswer, Weight] = field(default_factory=dict)


class ModelScenario(Part, frozen=True):
    latency: Latency | None = None
    script: str | None = None
    concurrency: Positive | None = None
    tokens: Tokens | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    """By the name that activities give their model, which is otherwise `default`."""


class PoolScenario(Part, frozen=True):
    size: Positive
    hours: str | None = None
    timezone: str | None = None
    holidays: tuple[str, ...] = ()
    priority: str | None = None
    """An expression. The highest value is served first."""
    cost_per_hour: Amount | None = None
    """Of each member, for every hour that the pool is open."""


class Arrivals(Part, frozen=True):
    rate: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """With none, they come at the times of the flow's schedule."""
    per: Duration = "1h"
    count: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 1_000
    pattern: Literal["random", "even"] = "random"
    warm_up: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.1
    """The share of the arrivals that only fill the queues, and are not measured."""
    start: str | None = None
    timezone: str | None = None
    by_hour: dict[str, Amount] | tuple[Amount, ...] = field(default_factory=dict)
    by_weekday: dict[str, Amount] = field(default_factory=dict)
    """With `by_hour`, factors on the rate."""


class Sweep(Part, frozen=True):
    parameter: str
    """Keys of this file with dots between them, such as `arrivals.rate`."""
    values: tuple[Any, ...]


class Scenario(Part, frozen=True):
    inputs: dict[str, Any] = field(default_factory=dict)
    stand_ins: str | None = None
    skills: dict[str, SkillScenario] = field(default_factory=dict)
    activities: dict[str, ActivityScenario] = field(default_factory=dict)
    people: PeopleScenario = PeopleScenario()
    model: ModelScenario = ModelScenario()
    pools: dict[str, Positive | PoolScenario] = field(default_factory=dict)
    faults: dict[str, Share] = field(default_factory=dict)
    expect: tuple[str, ...] = ()
    # chaos
    instances: Annotated[int, msgspec.Meta(ge=1, le=1_000)] = 3
    max_faults: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 20
    # simulate
    arrivals: Arrivals | None = None
    sweep: Sweep | None = None
