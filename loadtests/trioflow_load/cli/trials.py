"""Running one test, or one for each rate that `--find-rate` tries."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from trioflow.charts import number
from trioflow.errors import Unavailable
from trioflow_load.cli.launching import load_arguments, run_test, target_arguments
from trioflow_load.cli.options import MOST_RATE, Options
from trioflow_load.cli.rate_search import RESOLUTION, rates_to_try
from trioflow_load.clients.arrivals import Schedule
from trioflow_load.measuring.monitor import Monitor
from trioflow_load.measuring.tally import Tally
from trioflow_load.profiles import PROFILES, PROTOCOL_USERS, ProfileName
from trioflow_load.reports.figures import Check, Load, Margin, Results, Trial
from trioflow_load.reports.results import summarise
from trioflow_load.reports.thresholds import CORRECTNESS, Threshold, run_limits
from trioflow_load.servers.faults import Fault, injected
from trioflow_load.servers.target import Target

_FIRST_RATE = 5


class Outcome(NamedTuple):
    results: Results
    tally: Tally
    monitor: Monitor
    was_interrupted: bool


@dataclass
class Plan:
    options: Options
    target: Target
    role: Sequence[object]
    profiles: Sequence[ProfileName]
    script: Mapping[str, Any]
    thresholds: Sequence[Threshold]
    faults: Sequence[Fault]

    def run(self, rate: float | None) -> Outcome:
        """With users who wait for their runs, if there is no `rate`."""
        options, target = self.options, self.target
        classes = [PROFILES[name].user_class for name in self.profiles]
        if options.protocol != "trioflow":
            classes = [PROTOCOL_USERS[options.protocol]]
        schedule = None if rate is None else Schedule(rate, options.seconds(), options.pattern())
        script = {**self.script, "limits": run_limits(self.thresholds), "schedule": schedule}
        tally_path = target.scratch / "tally.json"
        tally_path.unlink(missing_ok=True)
        arguments = [
            *self.role,
            *load_arguments(options, len(classes), has_rate=rate is not None),
            *target_arguments(target.urls, classes, tally_path),
        ]
        with (
            closing(Monitor(target.servers, target.model_pid)) as monitor,
            injected(self.faults, target.troubles, tally_path.with_suffix(".began")) as faults,
        ):
            was_interrupted = run_test(arguments, script, monitor.sample)
        if not tally_path.exists():
            raise Unavailable("Locust ended without having run a test.")
        tally = msgspec.json.decode(tally_path.read_bytes(), type=Tally)
        results = summarise(tally, monitor, faults)
        users, pattern = (None, schedule.pattern) if schedule else (options.user_count(), None)
        results.load = Load(
            options.protocol,
            sorted(self.profiles),
            users,
            rate,
            pattern,
            self.script.get("think_seconds", 0),
            [f"{fault.kind}@{fault.at:g}s:{fault.seconds:g}s" for fault in self.faults],
            options.real_model,
        )
        for kind in dict.fromkeys(fault.kind for fault in self.faults):
            if not target.was_struck_by(kind):
                results.judge(Check(f"at least 1 call or write that meets the fault {kind}", 0, False))
        results.judge(*(threshold.check(results) for threshold in self.thresholds))
        return Outcome(results, tally, monitor, was_interrupted)

    def find_rate(self) -> Outcome:
        """The trial at the highest rate that passed, or else the last, with a line for every trial."""
        # A lower rate cannot help with a minimum, so minimums judge the answer and do not steer the search.
        steering = [each for each in self.thresholds if each.is_upper or each == ("completed", 1, False)]
        trials: list[Trial] = []
        passed: list[bool] = []
        best = ceiling = None
        wrong_streams: list[Check] = []
        lowest = 1 / self.options.seconds()
        for rate in rates_to_try(self.options.rate or _FIRST_RATE, lowest, MOST_RATE, passed):
            outcome = self.run(rate)
            found = outcome.results
            missed = {each: check for each in steering if not (check := each.check(found)).met}
            wrong_streams += [
                Check(f"{check.threshold} at {number(rate)} a second", check.found, False)
                for each, check in missed.items()
                if each.figure in CORRECTNESS
            ]
            if outcome.was_interrupted:
                break
            passed.append(not missed)
            needed = [check.threshold for check in missed.values()]
            trials.append(Trial(rate, not missed, needed, found.goodput, found.timings))
            verdict = f"missed {'; '.join(needed)}" if missed else "passed"
            print(f"{number(rate)} a second {verdict}.", file=sys.stderr)
            best, ceiling = (best, outcome) if missed else (outcome, ceiling)
        chosen = best or ceiling or outcome
        results = chosen.results
        results.trials = trials
        highest = results.highest_rate = max((each.rate for each in trials if each.passed), default=None)
        results.noise["highestRate"] = Margin(above=round((RESOLUTION - 1) * (highest or 0), 3))
        results.judge(*wrong_streams, Check("a rate that meets the thresholds", highest, highest is not None))
        if outcome.was_interrupted:
            results.warnings.append("The search was interrupted, so a higher rate may pass too.")
        if best and ceiling and ceiling.results.generator_was_bottleneck:
            results.generator_was_bottleneck = True
            results.warnings.append(
                "The load generator was the bottleneck at the next rate. Add --processes."
            )
        return chosen
