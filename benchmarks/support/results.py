"""Rows as text, as a Markdown table and as a chart."""

from collections.abc import Sequence

from benchmarks.support.measure import Row
from benchmarks.support.svg_chart import bar_chart
from trioflow.charts import Bar, number

_HEADINGS = ("Workload", "trioflow", "Beside", "Ratio", "Target", "Met", "Note")


def _cells(row: Row) -> tuple[str, ...]:
    bounds = (("≥", row.at_least), ("≤", row.at_most))
    times = "" if row.against is None else " times"
    return (
        row.workload,
        f"{number(row.value)} {row.unit}".strip(),
        "" if row.reference is None else f"{row.against}: {number(row.reference)}",
        "" if row.ratio is None else number(row.ratio),
        ", ".join(f"{sign} {number(bound)}{times}" for sign, bound in bounds if bound is not None),
        {True: "yes", False: "NO", None: ""}[row.met],
        row.note,
    )


def _measured(rows: Sequence[Row]) -> list[Row]:
    """Where the peers were left out, one row stands for all those of its workload."""
    kept: list[Row] = []
    for row in rows:
        if row.against is None or row.reference is not None:
            kept.append(row)
        elif not any((other.workload, other.unit) == (row.workload, row.unit) for other in kept):
            kept.append(Row(row.workload, row.value, row.unit, note=row.note))
    return kept


def line(row: Row) -> str:
    return "; ".join(cell for cell in _cells(row) if cell)


def table(rows: Sequence[Row]) -> str:
    body = [_cells(row) for row in _measured(rows)]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *body, strict=True)]
    lines = [_HEADINGS, tuple("-" * width for width in widths), *body]
    return "\n".join("| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in lines)


def chart(rows: Sequence[Row]) -> str:
    groups: dict[str, list[Bar]] = {}
    for row in rows:
        if row.against is not None and row.reference is not None:
            bars = groups.setdefault(f"{row.workload} ({row.unit})", [Bar("trioflow", row.value)])
            bars.append(Bar(row.against, row.reference))
    return bar_chart("Each figure beside its reference, from one run", groups)
