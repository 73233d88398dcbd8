"""A report's tables, which a terminal and a page both show."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trioflow import charts


class Sheet(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | float]]


def as_markup(sheets: Iterable[Sheet]) -> Iterator[str]:
    for sheet in sheets:
        if sheet.rows:
            yield charts.heading(sheet.title) + charts.table(sheet.headings, sheet.rows)


def duration(seconds: float) -> str:
    for unit, size in ("d", 86_400), ("h", 3_600), ("m", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f}{unit}"
    return f"{seconds:.3g}s"
