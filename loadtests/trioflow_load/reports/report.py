"""The results for people: at the terminal, and as one HTML file."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.table import Column, Table

from trioflow import charts
from trioflow.charts import number
from trioflow_load.measuring.monitor import Monitor
from trioflow_load.measuring.tally import TIMINGS, Tally
from trioflow_load.reports.figures import Results
from trioflow_load.reports.plots import MIB, cost_plots, rate_plots, user_plots


class _Sheet(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | float]]


def _verdict(results: Results) -> str:
    missed = [
        f"{check.threshold} (found {_found(check.found)})" for check in results.thresholds if not check.met
    ]
    if missed:
        return f"Failed. It needed {'; '.join(missed)}."
    if results.highest_rate is not None:
        return f"The highest rate that meets the thresholds is {number(results.highest_rate)} a second."
    return f"Passed all {len(results.thresholds)} thresholds."


def _found(value: float | None) -> str:
    return "nothing" if value is None else number(value)


def _pace(results: Results) -> str:
    load = results.load
    pace = f"{number(load.rate)} starts a second" if load and load.rate else f"{results.users:,} users"
    return f"{pace} for {number(results.seconds)} s"


def _headlines(results: Results) -> dict[str, float]:
    return {
        "Instances": results.instances,
        "Events": results.events,
        "Events a second": results.events_per_second,
        "Good runs/s": results.goodput,
        "Gaps": results.gaps,
        "Duplicates": results.duplicates,
        "Lost commands": results.lost,
        "Failures": results.failures,
    }


def _details(results: Results) -> dict[str, float]:
    details = {
        "Streams": results.streams,
        "Missed starts": results.missed_starts,
        "Answers": results.answers,
        "Escalations": results.escalations,
        "Signals": results.signals,
        "Chosen reconnects": results.reconnects,
        "Cut streams": results.cuts,
        "Retries": results.retries,
        "Server's peak MiB": (results.server_peak_memory_bytes or 0) / MIB,
    }
    return {name: value for name, value in details.items() if value}


def _sheets(results: Results) -> Iterator[_Sheet]:
    timings: list[list[str | float]] = [
        [TIMINGS[timing], *spread.values()] for timing, spread in results.timings.items()
    ]
    faults = [
        (
            each.kind,
            each.at,
            each.seconds,
            "not seen" if each.recovery_seconds is None else each.recovery_seconds,
        )
        for each in results.faults
    ]
    trials = [
        (each.rate, each.goodput, each.timings.get("run", {}).get("p95", "none"), "; ".join(each.missed))
        for each in sorted(results.trials, key=lambda each: each.rate)
    ]
    comparisons = [
        (each.figure, each.baseline, each.found or 0, each.limit, "WORSE" if each.regressed else "")
        for each in results.comparisons
    ]
    sheets = (
        _Sheet("Rates tried", ("Starts a second", "Good runs a second", "Run p95 (ms)", "Missed"), trials),
        _Sheet("Timings", ("Milliseconds", "Count", "p50", "p95", "p99", "Max"), timings),
        _Sheet("Faults", ("Fault", "At (s)", "Length (s)", "Recovery (s)"), faults),
        _Sheet("Beside the baseline", ("Figure", "Baseline", "Found", "Limit", ""), comparisons),
    )
    return (sheet for sheet in sheets if sheet.rows)


def print_results(results: Results) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(f"\n{_pace(results)}\n")
    for name, value in (_headlines(results) | _details(results)).items():
        console.print(f" {name:<20}{number(value):>10}")
    console.print()
    for _, headings, rows in _sheets(results):
        sides = zip(headings, rows[0], strict=True)
        columns = (Column(name, justify="left" if isinstance(cell, str) else "right") for name, cell in sides)
        table = Table(*columns, box=None)
        for row in rows:
            table.add_row(*(cell if isinstance(cell, str) else number(cell) for cell in row))
        console.print(table)
        console.print()
    for reason, count in results.failure_reasons.items():
        console.print(f"{count:,} failed. {reason}", style="red")
    for warning in results.warnings:
        console.print(warning, style="yellow")
    console.print(_verdict(results), style="green" if results.passed else "red")


def html_report(subject: str, results: Results, tally: Tally, monitor: Monitor) -> str:
    began = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(tally.began))
    checks = [
        (each.threshold, _found(each.found), "yes" if each.met else "NO") for each in results.thresholds
    ]
    parts = [
        charts.notice(_verdict(results), "good" if results.passed else "bad"),
        *(charts.notice(warning, "warning") for warning in results.warnings),
        charts.tiles(_headlines(results)),
        charts.tiles(_details(results)),
    ]
    if results.failure_reasons:
        reasons = list(results.failure_reasons.items())
        parts += [charts.heading("Failures"), charts.table(("Reason", "Runs"), reasons)]
    if results.trials:
        parts += [charts.heading("Latency against rate"), charts.plots(rate_plots(results))]
    for title, headings, rows in _sheets(results):
        parts += [charts.heading(title), charts.table(headings, rows)]
    parts += [
        charts.heading("What the users saw"),
        charts.plots(user_plots(results, tally)),
        charts.heading("What it cost"),
        charts.plots(cost_plots(results, tally, monitor)),
        charts.heading("Thresholds"),
        charts.table(("Threshold", "Found", "Met"), checks),
    ]
    return charts.page("trioflow load test", f"{subject}. {_pace(results)}, from {began}.", parts)
