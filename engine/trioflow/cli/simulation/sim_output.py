"""The options that the simulator's commands share, and how they show their progress and their reports."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from trioflow.charts import number
from trioflow.cli.options import Flag
from trioflow.errors import InvalidInput
from trioflow.sim.reports.sheets import Sheet

FlowFile = Annotated[Path, Parameter(help="The flow.")]
SkillsOption = Annotated[
    str | None, Parameter(help="A module or file of skills, in place of skills.py beside the flow.")
]
JsonOption = Annotated[Flag, Parameter(help="Print the report as JSON.")]
ReportOption = Annotated[Path | None, Parameter(help="Also write the report, with plots, to this HTML file.")]
DataOption = Annotated[Path, Parameter(help="The data folder. Its server may be running.")]
DatabaseOption = Annotated[
    str | None, Parameter(env_var="TRIOFLOW_DATABASE", help="A PostgreSQL URL, in place of the data folder.")
]
_UNBOUNDED_COLUMNS = 160


def console() -> Console:
    """Names come from users' files, so no text is read as markup."""
    width = None if sys.stdout.isatty() else _UNBOUNDED_COLUMNS
    return Console(markup=False, highlight=False, emoji=False, width=width)


@contextmanager
def _bar(noun: str, total: int | None) -> Iterator[Callable[..., None]]:
    """On a terminal only. What skills print meanwhile goes to standard error, and stays out of the JSON."""
    errors, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with (
        Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress,
        redirect_stdout(sys.stderr),
    ):
        yield partial(progress.update, progress.add_task(noun, total=total))


@contextmanager
def progress_bar(noun: str, total: int) -> Iterator[Callable[[int], None]]:
    with _bar(noun, total) as update:
        yield lambda count: update(advance=count)


@contextmanager
def growing_progress_bar(noun: str) -> Iterator[Callable[[int, int], None]]:
    """For work that finds more work. It is told how much is done, and how much more is known."""
    with _bar(noun, None) as update:
        yield lambda done, known: update(completed=done, total=done + known)


def print_sheets(sheets: Iterable[Sheet]) -> None:
    out = console()
    for sheet in sheets:
        if sheet.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for heading, cell in zip(sheet.headings, sheet.rows[0], strict=True):
                table.add_column(
                    heading, justify="left" if isinstance(cell, str) else "right", overflow="fold"
                )
            for row in sheet.rows:
                table.add_row(*(cell if isinstance(cell, str) else number(cell) for cell in row))
            out.print(sheet.title, style="bold")
            out.print(table)
            out.print()


def print_counts(counts: Mapping[str, Mapping[str, int]]) -> None:
    for title, each in counts.items():
        if each:
            ranked = sorted(each.items(), key=lambda pair: -pair[1])
            console().print(f"{title}: {', '.join(f'{name} {count:,}' for name, count in ranked)}")


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def check_report_path(path: Path | None) -> None:
    """Before the run, which may be long."""
    if path is not None and (path.is_dir() or not path.parent.is_dir()):
        raise InvalidInput(f"--report needs a file in a folder that exists, and {path} is not one.")


def write_report(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"The report cannot be written to {path}: {error.strerror}") from None
    print(f"The report is {path}", file=sys.stderr)
