"""`trioflow verify`: a verdict on a flow, over every story."""

import os
import sys
from pathlib import Path
from typing import Any

from trioflow.cli.options import Flag
from trioflow.cli.simulation import sim_output
from trioflow.errors import InvalidInput
from trioflow.runtime.opening import Project
from trioflow.sim.reports.verify import bounds_in_words, headline, lines_of, page, title_of
from trioflow.sim.verify.flows import verdict
from trioflow.sim.verify.flows.search import Bounds
from trioflow.sim.verify.flows.wording import as_tests

INCOMPLETE = 3
_STATUSES = {"pass": 0, "fail": 1, "incomplete": INCOMPLETE}
_COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow", "error": "red", "warning": "yellow"}
_DEFAULT = Bounds()


def verify(
    file: Path,
    /,
    *,
    unusual: int = _DEFAULT.unusual,
    turns: int = _DEFAULT.turns,
    states: int = _DEFAULT.states,
    seconds: float = _DEFAULT.seconds,
    skills: str | None = None,
    json: Flag = False,
    report: Path | None = None,
    save_tests: Path | None = None,
) -> int:
    """Try every order of events and every choice in a flow. No real skill, request or model is called.

    Parameters
    ----------
    file
        The flow.
    unusual
        How many failures, returns, jumps, extra signals and the like one story may have.
    turns
        How many turns of a chat one story may have.
    states
        Stop after this many states.
    seconds
        Stop after this much processor time.
    skills
        A module or file of skills, in place of skills.py beside the flow.
    json
        Print the report as JSON.
    report
        Also write the report to this HTML file.
    save_tests
        Write each finding's story as a pytest test, to this new file.
    """
    if file.is_dir():
        raise InvalidInput(f"{file} is a folder. Name the file of the flow to verify.")
    sim_output.check_report_path(report)
    if save_tests is not None and (save_tests.exists() or not save_tests.parent.is_dir()):
        raise InvalidInput(
            f"--save-tests needs a new file in a folder that exists, and {save_tests} is not one."
        )
    with sim_output.growing_progress_bar("States") as progress:
        project = Project(file, skills)
        found = verdict.verify(
            project, None, Bounds(unusual=unusual, turns=turns, states=states, seconds=seconds), progress
        )
    if json:
        sim_output.print_json(found)
    else:
        _print(found)
    if report is not None:
        sim_output.write_report(report, page(found, verdict.program_of(project)))
    if save_tests is not None:
        _save_tests(found, file, skills, save_tests)
    return _STATUSES[found["verdict"]]


def _print(found: dict[str, Any]) -> None:
    out = sim_output.console()
    for finding in found["findings"]:
        out.print(title_of(finding), style=f"bold {_COLOURS[finding['severity']]}", soft_wrap=True)
        print(*lines_of(finding), "", sep="\n")
    out.print(headline(found), style=f"bold {_COLOURS[found['verdict']]}", soft_wrap=True)
    print(bounds_in_words(found))


def _save_tests(found: dict[str, Any], file: Path, skills: str | None, path: Path) -> None:
    count = sum(bool(each["trace"]) for each in found["findings"])
    if count:
        if skills is not None and Path(skills).is_file():
            skills = str(Path(skills).resolve())
        path.write_text(
            as_tests(found["findings"], os.path.relpath(file, path.parent), skills), encoding="utf-8"
        )
    print(
        f"The tests are in {path}" if count else "No finding has a story, so no test was written.",
        file=sys.stderr,
    )
