"""The results for people: at the terminal, and as one HTML file."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rich.console import Console
from rich.table import Column, Table

from trioflow import charts
from trioflow.charts import Point, line_chart, number
from trioflow_load.monitor import Monitor
from trioflow_load.results import Check, Results
from trioflow_load.tally import TIMINGS, Measures, Tally, Timing, percentile_ms

_MIB = 2**20
_TIMING_HEADINGS = ("Milliseconds", "Count", "p50", "p95", "p99", "Max")


def _verdict(results: Results) -> str:
    missed = [f"{check.threshold} (found {_found(check)})" for check in results.thresholds if not check.met]
    if missed:
        return f"Failed. It needed {'; '.join(missed)}."
    return f"Passed all {len(results.thresholds)} thresholds."


def _found(check: Check) -> str:
    return "nothing" if check.found is None else number(check.found)


def _headlines(results: Results) -> dict[str, float]:
    return {
        "Instances": results.instances,
        "Events": results.events,
        "Events a second": results.events_per_second,
        "Gaps": results.gaps,
        "Duplicates": results.duplicates,
        "Lost commands": results.lost,
        "Failures": results.failures,
    }


def _details(results: Results) -> dict[str, float]:
    details = {
        "Streams": results.streams,
        "Answers": results.answers,
        "Escalations": results.escalations,
        "Signals": results.signals,
        "Chosen reconnects": results.reconnects,
        "Cut streams": results.cuts,
        "Retries": results.retries,
        "Server's peak MiB": (results.server_peak_memory_bytes or 0) / _MIB,
    }
    return {name: value for name, value in details.items() if value}


def print_results(results: Results) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    table = Table(
        _TIMING_HEADINGS[0], *(Column(each, justify="right") for each in _TIMING_HEADINGS[1:]), box=None
    )
    for timing, spread in results.timings.items():
        table.add_row(TIMINGS[timing], *map(number, spread.values()))
    console.print(f"\n{results.users:,} users for {number(results.seconds)} s\n")
    for name, value in (_headlines(results) | _details(results)).items():
        console.print(f" {name:<20}{number(value):>10}")
    console.print()
    if results.timings:
        console.print(table)
        console.print()
    for reason, count in results.failure_reasons.items():
        console.print(f"{count:,} failed. {reason}", style="red")
    for warning in results.warnings:
        console.print(warning, style="yellow")
    console.print(_verdict(results), style="green" if results.passed else "red")


def html_report(subject: str, results: Results, tally: Tally, monitor: Monitor) -> str:
    began = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(tally.began))
    lead = f"{subject}. {results.users:,} users for {number(results.seconds)} seconds, from {began}."
    timings: list[list[str | float]] = [
        [TIMINGS[timing], *spread.values()] for timing, spread in results.timings.items()
    ]
    checks = [(each.threshold, _found(each), "yes" if each.met else "NO") for each in results.thresholds]
    parts = [
        charts.notice(_verdict(results), "good" if results.passed else "bad"),
        *(charts.notice(warning, "warning") for warning in results.warnings),
        charts.tiles(_headlines(results)),
        charts.tiles(_details(results)),
    ]
    if results.failure_reasons:
        reasons = list(results.failure_reasons.items())
        parts += [charts.heading("Failures"), charts.table(("Reason", "Runs"), reasons)]
    parts += [
        charts.heading("Timings"),
        charts.table(_TIMING_HEADINGS, timings),
        charts.heading("What the users saw"),
        charts.plots(_user_plots(tally, list(results.timings))),
        charts.heading("What it cost"),
        charts.plots(_cost_plots(tally, monitor)),
        charts.heading("Thresholds"),
        charts.table(("Threshold", "Found", "Met"), checks),
    ]
    return charts.page("trioflow load test", lead, parts)


def _user_plots(tally: Tally, timings: Sequence[Timing]) -> Iterator[str]:
    first = int(tally.began)
    seconds = [tally.seconds.get(second, Measures()) for second in range(first, math.ceil(tally.ended))]

    def counted(name: str) -> list[Point]:
        return [(at, each.counts.get(name, 0)) for at, each in enumerate(seconds)]

    def timed(timing: Timing, share: float) -> list[Point]:
        measured = [(at, each.timings[timing]) for at, each in enumerate(seconds) if timing in each.timings]
        return [(at, percentile_ms(histogram, share)) for at, histogram in measured]

    outcomes = {"completed": "completed", "failed": "failures", "cut": "cuts"}
    yield line_chart("Events a second", {"received": counted("events")})
    yield line_chart("Streams a second", {label: counted(name) for label, name in outcomes.items()})
    for timing in timings:
        yield line_chart(f"{TIMINGS[timing]} (ms)", {"p50": timed(timing, 0.5), "p95": timed(timing, 0.95)})


def _cost_plots(tally: Tally, monitor: Monitor) -> Iterator[str]:
    def in_test(points: Sequence[Point], unit: float = 1) -> list[Point]:
        during = (point for point in points if tally.began <= point[0] <= tally.ended + 1)
        return [(at - tally.began, value / unit) for at, value in during]

    def of_servers(metric: str, unit: float = 1) -> dict[str, list[Point]]:
        return {url: in_test(points, unit) for url, points in monitor.readings.get(metric, {}).items()}

    # The count starts again when a server does.
    cpu = {
        url: [
            (at, 100 * max(0, used - before) / (at - since))
            for (since, before), (at, used) in pairwise(points)
        ]
        for url, points in of_servers("process_cpu_seconds_total").items()
    }
    users: Counter[int] = Counter()
    for index, strains in enumerate(tally.generators, 1):
        cpu[f"generator {index}"] = in_test([(each.at, each.cpu_percent) for each in strains])
        for each, following in pairwise(strains):
            users.update(dict.fromkeys(range(int(each.at), int(following.at)), each.users))
    cpu["simulated model"] = in_test(monitor.model_cpu_percent)
    streams = {f"streams at {url}": points for url, points in of_servers("trioflow_open_streams").items()}
    yield line_chart("Server memory (MiB)", of_servers("process_resident_memory_bytes", _MIB))
    yield line_chart("CPU (% of one core)", cpu)
    yield line_chart("Users and open streams", {"users": in_test(sorted(users.items())), **streams})
    yield line_chart("Server file descriptors", of_servers("process_open_fds"))
