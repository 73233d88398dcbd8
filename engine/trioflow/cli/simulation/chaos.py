"""`trioflow chaos`: a flow under seeded faults."""

import re
from pathlib import Path

from trioflow.cli.simulation import sim_output
from trioflow.cli.simulation.sim_output import FlowFile, JsonOption, ReportOption, SkillsOption
from trioflow.errors import InvalidInput
from trioflow.sim.chaos.campaign import Findings, explain, spread
from trioflow.sim.chaos.timeline import timeline
from trioflow.sim.chaos.trial import run_trial
from trioflow.sim.harness.faults import parse_fault
from trioflow.sim.reports.chaos import OWN_FAULTS, ChaosReport
from trioflow.sim.scenario.plan import Request

DEFAULT_SEEDS = 200
_SHOWN_LINES = 60


def chaos(
    file: FlowFile,
    /,
    *,
    scenario: Path | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    faults: str | None = None,
    skills: SkillsOption = None,
    workers: int | None = None,
    json: JsonOption = False,
    report: ReportOption = None,
) -> int:
    """Run a flow under seeded faults, on virtual time. No real skill, request or model is called.

    Parameters
    ----------
    scenario
        A YAML file of inputs, outputs, latencies, fault rates and expectations. What it lacks is invented.
    seeds
        How many seeds to run (200).
    seed
        The first seed. Without --seeds it is the only one, and its timeline is shown.
    faults
        Inject just these, as a failure lists them, or `none`.
    workers
        How many processes to use (one for each core).
    """
    count = (DEFAULT_SEEDS if seed is None else 1) if seeds is None else seeds
    if count < 1 or (workers is not None and workers < 1) or (seed or 0) < 0:
        raise InvalidInput("--seeds and --workers must be 1 or more, and --seed 0 or more.")
    only = None if faults is None else [] if faults == "none" else re.split(r"(?<=[0-9]),\s*", faults)
    for name in only or ():
        parse_fault(name)
    sim_output.check_report_path(report)
    request, chosen, findings = (
        Request(file, scenario, skills),
        range(seed or 0, (seed or 0) + count),
        Findings(),
    )
    with sim_output.progress_bar("Seeds", count) as advance:
        plan = request.plan()
        for share in spread(request, plan, chosen, only, workers):
            findings.add(share)
            advance(share.seeds)
        explain(plan, findings, only)
    options = [word for pair in (("--scenario", scenario), ("--skills", skills)) if pair[1] for word in pair]
    found = ChaosReport(plan, findings, ["trioflow", "chaos", str(file), *map(str, options)], only)
    if json:
        sim_output.print_json(found.as_json())
    else:
        if count == 1 and not findings.has_failed:
            print(*timeline(run_trial(plan, chosen[0], only, recorded=True).moments or []), "", sep="\n")
        _print(found, whole=count == 1)
    if report is not None:
        sim_output.write_report(report, found.page())
    return 1 if findings.has_failed else 0


def _print(found: ChaosReport, *, whole: bool) -> None:
    out = sim_output.console()

    def tell(headline: str, lines: list[str]) -> None:
        if len(lines) > _SHOWN_LINES and not whole:
            lines[3:-_SHOWN_LINES] = ["… (the replay shows the earlier lines)"]
        out.print(headline, style="bold red", soft_wrap=True)
        print(*lines, "", sep="\n")

    if own := list(found.own_faults()):
        out.print(f"{OWN_FAULTS}\n", style="bold")
    for each in own:
        tell(*each)
    sim_output.print_sheets(found.sheets())
    for each in found.explanations():
        tell(*each)
    sim_output.print_counts(found.counts())
    for note in found.notes():
        out.print(note)
    out.print(f"\n{found.verdict}", style="bold red" if found.findings.has_failed else "bold green")
