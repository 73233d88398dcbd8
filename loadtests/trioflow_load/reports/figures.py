"""A test's results, as `--json` prints them."""

from msgspec import Struct

from trioflow_load.measuring.tally import Timing
from trioflow_load.servers.faults import Fault

SHARES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1}
Timings = dict[Timing, dict[str, float]]
"""A count and each of `SHARES`, in milliseconds to three figures."""


class Totals(Struct, rename="camel", kw_only=True):
    seconds: float
    users: int
    instances: int = 0
    streams: int = 0
    completed: int = 0
    failures: int = 0
    failure_rate: float = 0
    events: int = 0
    events_per_second: float = 0
    instances_per_second: float = 0
    good_runs: int = 0
    goodput: float = 0
    missed_starts: int = 0
    latency_growth: float = 0
    recovery_seconds: float | None = None
    gaps: int = 0
    duplicates: int = 0
    lost: int = 0
    cuts: int = 0
    retries: int = 0
    reconnects: int = 0
    answers: int = 0
    escalations: int = 0
    signals: int = 0


class Check(Struct):
    threshold: str
    found: float | None
    met: bool


class Margin(Struct):
    """How far below and above a figure its true value may lie."""

    below: float = 0
    above: float = 0


class Comparison(Struct):
    figure: str
    baseline: float
    found: float | None
    limit: float
    """The worst that is allowed, with the noise of both tests."""
    regressed: bool


class Trial(Struct, rename="camel"):
    rate: float
    passed: bool
    missed: list[str]
    goodput: float
    timings: Timings


class Load(Struct, rename="camel"):
    """What was asked for."""

    protocol: str
    profiles: list[str]
    users: int | None
    rate: float | None
    arrivals: str | None
    think_seconds: float = 0
    faults: list[str] = []
    real_model: bool = False


class Results(Totals, kw_only=True):
    load: Load | None = None
    versions: dict[str, str] = {}
    flow_hash: str | None = None
    inputs_hash: str | None = None
    timings: Timings = {}
    uncorrected_timings: Timings = {}
    histograms: dict[Timing, str] = {}
    noise: dict[str, Margin] = {}
    faults: list[Fault] = []
    highest_rate: float | None = None
    trials: list[Trial] = []
    comparisons: list[Comparison] = []
    failure_reasons: dict[str, int] = {}
    server_peak_memory_bytes: float | None = None
    generator_was_bottleneck: bool = False
    warnings: list[str] = []
    thresholds: list[Check] = []
    passed: bool = False

    def figure(self, name: str) -> float | None:
        """By its name in the JSON, such as `goodput` or `run.p95`."""
        timing, _, statistic = name.partition(".")
        if statistic:
            return next((each.get(statistic) for key, each in self.timings.items() if key == timing), None)
        found: float | None = getattr(self, _FIELDS[name])
        return found

    def judge(self, *checks: Check) -> None:
        self.thresholds += checks
        self.passed = all(check.met for check in self.thresholds)


_FIELDS = dict(zip(Results.__struct_encode_fields__, Results.__struct_fields__, strict=True))
