"""Many seeds of one plan, on one core or several, and what they add up to."""

import hashlib
import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple, TypeVar

from trioflow.sim.chaos.shrinking import shrink
from trioflow.sim.chaos.timeline import timeline
from trioflow.sim.chaos.trial import Trial, run_trial
from trioflow.sim.harness.tally import Sightings, Tally, Trouble
from trioflow.sim.scenario.plan import Plan, Request

T = TypeVar("T")
R = TypeVar("R")
_MAX_SHRUNK = 3
_MAX_STORIES = 10
_MAX_RERUNS = 30
_SEEDS_PER_RERUN = 10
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


class Story(NamedTuple):
    """How a fault of the flow comes about."""

    faults: list[str]
    timeline: list[str]


@dataclass
class Findings:
    seeds: int = 0
    first_seed: int = 0
    tally: Tally = field(default_factory=Tally)
    failures: list[Failure] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    stories: dict[Trouble, Story] = field(default_factory=dict)

    @property
    def flow_faults(self) -> dict[Trouble, Sightings]:
        """Those that fail the run: any that needs no injection, and then any broken property."""
        faults = [
            (trouble, seen)
            for trouble, seen in self.tally.troubles.items()
            if trouble.sort == "fault" and (trouble.kind == "property_broken" or not seen.needs_injection)
        ]
        return dict(sorted(faults, key=lambda each: each[1].needs_injection))

    @property
    def has_failed(self) -> bool:
        return bool(self.failures or self.flow_faults)

    @property
    def steps(self) -> int:
        return self.tally.starts.total()

    @property
    def trace_hash(self) -> str:
        """Of every stored byte and every fault, seed by seed."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest()

    def add(self, later: "Findings") -> None:
        self.first_seed = self.first_seed if self.seeds else later.first_seed
        self.seeds += later.seeds
        self.tally.add(later.tally)
        self.failures += later.failures
        self.digests += later.digests


def run_seeds(plan: Plan, seeds: range, only: Sequence[str] | None = None) -> Findings:
    findings = Findings(len(seeds), seeds.start)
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
    """Find out what needs no injection. Shrink the first failure of each kind, and give it a timeline."""
    if findings.tally.faults:
        _rerun_without_faults(plan, findings)
    for trouble, seen in list(findings.flow_faults.items())[:_MAX_STORIES]:
        trial = run_trial(plan, seen.seeds[0], only if seen.needs_injection else [], recorded=True)
        if trouble not in trial.places:
            trial = run_trial(plan, seen.seeds[0], only, recorded=True)
        if trouble in trial.places and trial.faults:
            trial = shrink(plan, trial, partial(_has, trouble))
        if trouble in trial.places:
            number, count = trial.places[trouble]
            seen.message = trial.tally.troubles[trouble].message
            seen.needs_injection &= bool(trial.faults)
            findings.stories[trouble] = Story(trial.faults, timeline((trial.moments or [])[:count], number))
    firsts = {failure.invariant: failure for failure in reversed(findings.failures)}
    for failure in sorted(firsts.values(), key=lambda failure: failure.seed)[:_MAX_SHRUNK]:
        again = run_trial(plan, failure.seed, only)
        if again.violation is None or again.faults != failure.faults:
            failure.message += (
                " It does not repeat, so a skill that runs keeps state or uses real randomness."
            )
            continue
        smallest = shrink(plan, again, partial(_breaks, again.violation.invariant))
        failure.message, failure.fewest_faults = str(smallest.violation), smallest.faults
        failure.timeline = timeline(smallest.moments or [], smallest.culprit)


def _has(trouble: Trouble, trial: Trial) -> bool:
    return trouble in trial.places


def _breaks(invariant: str, trial: Trial) -> bool:
    return trial.violation is not None and trial.violation.invariant == invariant


def _rerun_without_faults(plan: Plan, findings: Findings) -> None:
    """A share of the seeds, since injection can hide a fault, and then those whose trouble is in doubt."""
    troubles, done = findings.tally.troubles, set[int]()

    def rerun(seed: int) -> None:
        done.add(seed)
        for trouble, seen in run_trial(plan, seed, []).tally.troubles.items():
            if trouble in troubles:
                seen.times = 0
            findings.tally.add_sightings(trouble, seen)

    for offset in range(min(math.ceil(findings.seeds / _SEEDS_PER_RERUN), _MAX_RERUNS)):
        rerun(findings.first_seed + offset)
    most = len(done) + min(findings.seeds // _SEEDS_PER_RERUN, _MAX_RERUNS)
    for trouble, seen in sorted(troubles.items(), key=lambda each: each[0].sort != "fault"):
        for seed in list(seen.seeds):
            is_in_doubt = seen.needs_injection and not trouble.is_simulated and seed not in done
            if is_in_doubt and (trouble.sort == "fault" or len(done) < most):
                rerun(seed)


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
