"""Many seeds of one plan, on one core or several, and what they add up to."""

import hashlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TypeVar

from trioflow.sim.chaos.shrinking import shrink
from trioflow.sim.chaos.timeline import timeline
from trioflow.sim.chaos.trial import run_trial
from trioflow.sim.harness.tally import Tally
from trioflow.sim.scenario.plan import Plan, Request

T = TypeVar("T")
R = TypeVar("R")
_MAX_SHRUNK = 3
_SHARE_SECONDS = 0.25
_WORTH_PROCESSES_SECONDS = 3


@dataclass
class Failure:
    seed: int
    invariant: str
    message: str
    faults: list[str]
    """All that struck before the invariant broke."""
    fewest_faults: list[str] | None = None
    """Only the first failure of each invariant is shrunk, and has a timeline."""
    timeline: list[str] = field(default_factory=list)


@dataclass
class Findings:
    seeds: int = 0
    tally: Tally = field(default_factory=Tally)
    failures: list[Failure] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return self.tally.starts.total()

    @property
    def trace_hash(self) -> str:
        """Of every stored byte and every fault, seed by seed."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest()

    def add(self, later: "Findings") -> None:
        self.seeds += later.seeds
        self.tally.add(later.tally)
        self.failures += later.failures
        self.digests += later.digests


def run_seeds(plan: Plan, seeds: range, only: Sequence[str] | None = None) -> Findings:
    findings = Findings(len(seeds))
    for seed in seeds:
        trial = run_trial(plan, seed, only)
        findings.tally.add(trial.tally)
        findings.digests.append(trial.digest)
        if trial.violation is not None:
            findings.failures.append(
                Failure(seed, trial.violation.invariant, str(trial.violation), trial.faults)
            )
    return findings


def explain(plan: Plan, findings: Findings, only: Sequence[str] | None = None) -> None:
    """Shrink the first failure of each invariant, and give it a timeline."""
    firsts = {failure.invariant: failure for failure in reversed(findings.failures)}
    for failure in sorted(firsts.values(), key=lambda failure: failure.seed)[:_MAX_SHRUNK]:
        again = run_trial(plan, failure.seed, only)
        if again.violation is None or again.faults != failure.faults:
            failure.message += (
                " It does not repeat, so a skill that runs keeps state or uses real randomness."
            )
            continue
        smallest = shrink(plan, again)
        failure.message, failure.fewest_faults = str(smallest.violation), smallest.faults
        failure.timeline = timeline(smallest.moments or [], smallest.culprit)


def spread(
    request: Request, plan: Plan, seeds: range, only: Sequence[str] | None, workers: int | None
) -> Iterator[Findings]:
    """In order of seed. By default other cores join in once the work is known to be worth their start."""
    began, done = time.monotonic(), 0
    while done < len(seeds) and (workers == 1 or not done or time.monotonic() - began < _SHARE_SECONDS):
        yield run_seeds(plan, seeds[done : done + 1], only)
        done += 1
    seconds_each, rest = (time.monotonic() - began) / done, seeds[done:]
    size = max(1, min(round(_SHARE_SECONDS / seconds_each), len(rest) // 8))
    shares = [rest[at : at + size] for at in range(0, len(rest), size)]
    if workers is None and seconds_each * len(rest) < _WORTH_PROCESSES_SECONDS:
        yield from (run_seeds(plan, share, only) for share in shares)
    else:
        yield from in_processes(partial(_run_share, request, only), shares, workers)


def in_processes(function: Callable[[T], R], items: Sequence[T], workers: int | None) -> Iterator[R]:
    if items:
        count = min(workers or os.cpu_count() or 1, len(items))
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _become_worker)
        try:
            yield from pool.map(function, items)
        finally:
            pool.shutdown(cancel_futures=True)


def _become_worker() -> None:
    """Ctrl-C and the standard output are the first process's alone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr


_plan_of = cache(Request.plan)


def _run_share(request: Request, only: Sequence[str] | None, seeds: range) -> Findings:
    return run_seeds(_plan_of(request), seeds, only)
