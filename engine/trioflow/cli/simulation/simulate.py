"""`trioflow simulate`: how much a flow can take, and how many people it needs."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from msgspec.structs import replace

from trioflow.cli.options import Repeated
from trioflow.cli.simulation import sim_output
from trioflow.cli.simulation.sim_output import FlowFile, JsonOption, ReportOption, SkillsOption
from trioflow.definition.reading.documents import read_document
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow.sim.capacity import run as capacity
from trioflow.sim.capacity.figures import Capacity
from trioflow.sim.capacity.sizing import UNLIMITED, Limit, check_enough, try_sizes
from trioflow.sim.chaos.campaign import in_processes
from trioflow.sim.harness.world import Violation
from trioflow.sim.reports.capacity import CapacityReport
from trioflow.sim.scenario.plan import Plan, Request
from trioflow.sim.scenario.structs import Sweep

MAX_SWEPT_VALUES = 50


def simulate(
    file: FlowFile,
    /,
    *,
    scenario: Path,
    sweep: str | None = None,
    find: str | None = None,
    most: Annotated[Repeated, Parameter(name="--max")] = None,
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
    find
        Search for the smallest size of this pool that meets every --max, as in `pools.review`.
    most
        A limit on the mean, p50, p90, p95, p99 or max of the completion time, as in `p95=4h`, or on the share
        of instances that miss a deadline, as in `missed=2%`. Can be repeated.
    seed
        Decides the arrivals, the latencies and the answers.
    """
    sim_output.check_report_path(report)
    request = Request(file, scenario, skills)
    plan = request.plan()
    capacity.arrivals_of(plan)
    limits = [Limit.read(option) for option in most or ()]
    if find is not None and (sweep is not None or not limits):
        raise InvalidInput("--find needs a limit, as in --max p95=4h, and cannot go with --sweep.")
    swept = plan.scenario.sweep if sweep is None else _parsed(sweep)
    runs: list[tuple[Any, Capacity]]
    try:
        if find is not None:
            runs = _search(request, find, limits, seed)
        elif swept is not None:
            runs = _sweep(request, swept, seed)
        else:
            runs = [(None, _run_shown("Instances", plan, seed))]
    except Violation as violation:
        print(f"The simulation broke {violation.invariant}: {violation}", file=sys.stderr)
        return 1
    for _, run in runs:
        check_enough(run, limits)
    parameter = find or (swept.parameter if swept else None)
    found = CapacityReport(plan, parameter, runs, limits, is_search=find is not None)
    if json:
        sim_output.print_json(found.as_json())
    else:
        print(found.lead, end="\n\n")
        sim_output.print_sheets(found.sheets())
        for warning in found.warnings():
            sim_output.console().print(warning, style="yellow")
        for text, is_good in found.verdicts():
            sim_output.console().print(text, style="bold green" if is_good else "bold red")
    if report is not None:
        sim_output.write_report(report, found.page())
    return 0 if found.has_passed else 1


def _run_shown(noun: str, plan: Plan, seed: int) -> Capacity:
    with sim_output.progress_bar(noun, capacity.arrivals_of(plan).count) as advance:
        return capacity.simulate(plan, seed, partial(advance, 1))


def _search(request: Request, parameter: str, limits: list[Limit], seed: int) -> list[tuple[Any, Capacity]]:
    if parameter != "model.concurrency" and not parameter.startswith("pools."):
        raise InvalidInput("--find takes a pool, as in pools.review, or model.concurrency.")
    pool = (
        parameter.removeprefix("pools.").removesuffix(".size") if parameter.startswith("pools.") else "model"
    )

    def run_with(size: int) -> Capacity:
        plan = replace(request, change=(parameter, size)).plan()
        if parameter.startswith("pools.") and pool not in plan.office.pools:
            raise InvalidInput(f"--find: {unknown('pool', pool, plan.office.pools)}")
        return _run_shown("Any size" if size == UNLIMITED else f"Size {size}", plan, seed)

    return list(try_sizes(pool, limits, run_with).items())


def _parsed(option: str) -> Sweep:
    parameter, _, values = option.partition("=")
    if not (parameter and values):
        raise InvalidInput("--sweep takes a key of the scenario and its values, as in pools.review=2,3,4.")
    return Sweep(parameter=parameter, values=tuple(read_document("--sweep", f"[{values}]").value))


def _sweep(request: Request, sweep: Sweep, seed: int) -> list[tuple[Any, Capacity]]:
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


def _run(seed: int, request: Request) -> Capacity:
    return capacity.simulate(request.plan(), seed)
