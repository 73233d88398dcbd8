"""Plots, and a page to hold them that needs no network and no other file.

A plot is its data in an attribute, which `charts.js` hands to uPlot. The page carries both scripts. Every
function takes plain text and returns markup, in which that text stays text.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from statistics import median_low
from typing import Literal, NamedTuple

Point = tuple[float, float]
Line = Sequence[tuple[float, float | None]]
"""In order of x. A value of None breaks the line."""

_MAX_POINTS = 1_000
_FLATTENING_RATIO = 15
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #f5f6f8; margin: 0 auto;
  max-width: 1120px; padding: 24px }
h1 { margin: 0; font-size: 26px } h2 { margin: 28px 0 10px; font-size: 18px }
.lead { color: #566070; margin: 2px 0 16px }
.tiles, .plots { display: grid; gap: 12px }
.tiles { grid-template-columns: repeat(auto-fill, minmax(122px, 1fr)); margin: 12px 0 }
.plots { grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
.tiles div, figure, svg, .table { background: #fff; border: 1px solid #dde1e7; border-radius: 8px }
.tiles div { padding: 10px 11px } dt { color: #566070; font-size: 13px }
dd { margin: 0; font-size: 22px; font-weight: 600 }
svg { width: 100%; height: auto; box-sizing: border-box } .table { overflow-x: auto }
table { border-collapse: collapse; width: 100% } th, td { padding: 6px 14px; text-align: left }
td { border-top: 1px solid #e8ebef; overflow-wrap: anywhere } th { color: #566070; font-size: 13px }
figure { margin: 0; padding: 10px 12px; min-width: 0 } figcaption { font-weight: 600; font-size: 14px }
figure small { color: #566070; font-weight: 400 } .u-legend { font-size: 12px; width: auto }
.u-legend th, .u-legend td { border: 0; font-size: 12px; font-weight: 400; padding: 2px 4px }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.notice { padding: 10px 14px; border-radius: 8px; margin: 8px 0; overflow-wrap: anywhere }
.good { background: #dcf3e6 } .warning { background: #fdf0cf } .bad { background: #fbdedb }
"""


class Bar(NamedTuple):
    label: str
    value: float


class Mark(NamedTuple):
    """A stretch of the x axis to shade. It may have no length."""

    label: str
    start: float
    end: float


def number(value: float) -> str:
    """Whole from 100 up, and otherwise to three figures."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def line_chart(
    title: str, series: Mapping[str, Line], *, x_label: str = "seconds", marks: Sequence[Mark] = ()
) -> str:
    """Both axes start at zero. Put the unit of the values in the title.

    An axis is logarithmic where one line, or one peak, would otherwise flatten the rest.
    """
    values = {name: [y for _, y in line if y is not None] for name, line in series.items()}
    drawn = {name: list(_thinned(line)) for name, line in series.items() if values[name]}
    if not drawn:
        return _figure(title, None)
    positive = [above for each in values.values() if (above := [y for y in each if y > 0])]
    plot = {
        "lines": [{"label": name, "points": points} for name, points in drawn.items()],
        "xLabel": x_label,
        "marks": [mark._asdict() for mark in marks],
        "xLogFrom": _log_from([series[name][-1][0] for name in drawn]),
        "yLogFrom": _log_from([pick(each) for each in positive for pick in (median_low, max)]),
    }
    return _figure(title, plot)


def bar_chart(title: str, bars: Sequence[Bar]) -> str:
    """Horizontal bars, on a logarithmic axis where the longest would otherwise flatten the rest."""
    plot = {
        "bars": [{**bar._asdict(), "text": number(bar.value)} for bar in bars],
        "yLogFrom": _log_from([bar.value for bar in bars]),
    }
    return _figure(title, plot if bars else None)


def plots(charts: Iterable[str]) -> str:
    """Lay charts out side by side."""
    return f'<div class="plots">{"".join(charts)}</div>'


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def notice(text: str, tone: Literal["good", "warning", "bad"]) -> str:
    return f'<p class="notice {tone}">{escape(text)}</p>'


def tiles(figures: Mapping[str, str | float]) -> str:
    cells = (f"<div><dt>{escape(name)}</dt><dd>{_shown(value)}</dd></div>" for name, value in figures.items())
    return f'<dl class="tiles">{"".join(cells)}</dl>'


def table(headings: Sequence[str], rows: Sequence[Sequence[str | float]]) -> str:
    """A column is aligned for numbers if its first row holds one."""
    kinds = ["text" if isinstance(cell, str) else "number" for cell in (rows[0] if rows else headings)]

    def line(tag: str, cells: Sequence[str | float]) -> str:
        pairs = zip(kinds, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} class="{kind}">{_shown(cell)}</{tag}>' for kind, cell in pairs)

    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>{line("th", headings)}{body}</table></div>'


def page(title: str, lead: str, parts: Iterable[str]) -> str:
    """`parts` are what this module's other functions return. Save the page as UTF-8."""
    licence, library, library_style, drawing = (
        files("trioflow").joinpath(name).read_text(encoding="utf-8")
        for name in (
            "vendor/uplot/LICENSE",
            "vendor/uplot/uPlot.iife.min.js",
            "vendor/uplot/uPlot.min.css",
            "charts.js",
        )
    )
    body = "\n".join(parts)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{library_style}{_STYLE}</style>\n"
        f'<h1>{escape(title)}</h1><p class="lead">{escape(lead)}</p>\n{body}\n'
        "<noscript>The plots need JavaScript.</noscript>\n"
        f"<script>/* uPlot\n\n{licence}*/\n{library}\n{drawing}</script></html>\n"
    )


def _shown(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else number(value)


def _figure(title: str, plot: Mapping[str, object] | None) -> str:
    if plot is None:
        return f"<figure><figcaption>{escape(title)}</figcaption><small>Nothing was measured</small></figure>"
    scale = " <small>logarithmic</small>" if plot.get("xLogFrom") or plot["yLogFrom"] else ""
    data = escape(json.dumps(plot, separators=(",", ":")))
    return f'<figure data-plot="{data}"><figcaption>{escape(title)}{scale}</figcaption></figure>'


def _log_from(sizes: Sequence[float]) -> float | None:
    """The power of ten above which an axis must be logarithmic for all `sizes` to show, if there is one."""
    positive = [size for size in sizes if size > 0]
    if not positive or max(positive) <= _FLATTENING_RATIO * min(positive):
        return None
    return 10.0 ** math.floor(math.log10(min(positive)))


def _thinned(line: Line) -> Iterator[tuple[float, float | None]]:
    """Keep every break, and the highest point of each stretch, because peaks are what a reader looks for."""
    stride = math.ceil(len(line) / _MAX_POINTS)
    for _, stretch in groupby(enumerate(line), lambda each: (each[0] // stride, each[1][1] is None)):
        yield max((point for _, point in stretch), key=lambda point: point[1] or 0)
