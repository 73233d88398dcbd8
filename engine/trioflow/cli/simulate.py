"""`trioflow simulate`: how much a flow can take, and how many people it needs."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trioflow.cli import sim_output
from trioflow.cli.sim_output import FlowFile, JsonOption, ReportOption, SkillsOption
from trioflow.definition.reading.documents import read_document
from trioflow.errors import InvalidInput
from trioflow.sim.capacity import run as capacity
from trioflow.sim.chaos.campaign import in_processes
from trioflow.sim.harness.world import Violation
from trioflow.sim.reports.capacity import CapacityReport
from trioflow.sim.scenario.plan import Request
from trioflow.sim.scenario.structs import Sweep

MAX_SWEPT_VALUES = 50


def simulate(
    file: FlowFile,
    /,
    *,
    scenario: Path,
    sweep: str | None = None,
    seed: int = 0,
    skills: SkillsOption = None,
    json: JsonOption = False,
    report: ReportOption = None,
) -> int:
    """Find a flow's throughput, queues and completion times, on virtual time.

    Parameters
    ----------
    scenario
        A YAML file of arrivals, latencies and pools.
    sweep
        Run once for each value of one of the scenario's keys, as in `pools.review=2,3,4`.
    seed
        Decides the arrivals, the latencies and the answers.
    """
    sim_output.check_report_path(report)
    request = Request(file, scenario, skills)
    plan = request.plan()
    count, swept = capacity.arrivals_of(plan).count, plan.scenario.sweep if sweep is None else _parsed(sweep)
    runs: list[tuple[Any, capacity.Capacity]] = []
    try:
        if swept is None:
            with sim_output.progress_bar("Instances", count) as advance:
                runs.append((None, capacity.simulate(plan, seed, partial(advance, 1))))
        else:
            runs = _sweep(request, swept, seed)
    except Violation as violation:
        print(f"The simulation broke {violation.invariant}: {violation}", file=sys.stderr)
        return 1
    found = CapacityReport(plan.program.root.name, swept.parameter if swept else None, runs)
    if json:
        sim_output.print_json(found.as_json())
    else:
        print(found.lead, end="\n\n")
        sim_output.print_sheets(found.sheets())
        sim_output.print_counts(found.counts())
        for warning in found.warnings():
            sim_output.console().print(warning, style="yellow")
    if report is not None:
        sim_output.write_report(report, found.page())
    return 0


def _parsed(option: str) -> Sweep:
    parameter, _, values = option.partition("=")
    if not (parameter and values):
        raise InvalidInput("--sweep takes a key of the scenario and its values, as in pools.review=2,3,4.")
    return Sweep(parameter=parameter, values=tuple(read_document("--sweep", f"[{values}]").value))


def _sweep(request: Request, sweep: Sweep, seed: int) -> list[tuple[Any, capacity.Capacity]]:
    if not 0 < len(sweep.values) <= MAX_SWEPT_VALUES:
        raise InvalidInput(f"A sweep takes from 1 to {MAX_SWEPT_VALUES} values.")
    requests = [replace(request, change=(sweep.parameter, value)) for value in sweep.values]
    for each in requests:
        each.plan()  # A bad value is refused before any run begins.
    runs = []
    with sim_output.progress_bar("Runs", len(requests)) as advance:
        for value, run in zip(sweep.values, in_processes(partial(_run, seed), requests, None), strict=True):
            runs.append((value, run))
            advance(1)
    return runs


def _run(seed: int, request: Request) -> capacity.Capacity:
    return capacity.simulate(request.plan(), seed)
