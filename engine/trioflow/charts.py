"""Plots as SVG, and a page to hold them that needs no script, no network and no other file.

Every function takes plain text and returns markup, in which that text stays text.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Literal, NamedTuple

Point = tuple[float, float]

# Okabe and Ito's palette, which stays distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MUTED_COLOUR = "#a9b1bb"
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 540, 62, 524, 40, 210
_CHARACTER_WIDTH = 6.6
_MAX_POINTS = 1_000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #f5f6f8; margin: 0 auto;
  max-width: 1120px; padding: 24px }
h1 { margin: 0; font-size: 26px } h2 { margin: 28px 0 10px; font-size: 18px }
.lead { color: #566070; margin: 2px 0 16px }
.tiles, .plots { display: grid; gap: 12px }
.tiles { grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); margin: 12px 0 }
.plots { grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
.tiles div, svg, .table { background: #fff; border: 1px solid #dde1e7; border-radius: 8px }
.tiles div { padding: 10px 14px } dt { color: #566070; font-size: 13px }
dd { margin: 0; font-size: 22px; font-weight: 600 }
svg { width: 100%; height: auto; box-sizing: border-box } .table { overflow-x: auto }
table { border-collapse: collapse; width: 100% } th, td { padding: 6px 14px; text-align: left }
td { border-top: 1px solid #e8ebef; overflow-wrap: anywhere } th { color: #566070; font-size: 13px }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.notice { padding: 10px 14px; border-radius: 8px; margin: 8px 0; overflow-wrap: anywhere }
.good { background: #dcf3e6 } .warning { background: #fdf0cf } .bad { background: #fbdedb }
"""


class Bar(NamedTuple):
    label: str
    value: float


def number(value: float) -> str:
    """Whole from 100 up, and otherwise to three figures."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def line_chart(title: str, series: Mapping[str, Sequence[Point]], *, x_label: str = "seconds") -> str:
    """Both axes start at zero. Put the unit of the values in the title."""
    drawn = {name: _thinned(points) for name, points in series.items() if points}
    x_ticks = _ticks(max((x for points in drawn.values() for x, _ in points), default=0), 8)
    y_ticks = _ticks(max((y for points in drawn.values() for _, y in points), default=0), 5)

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * x / x_ticks[-1], 1)

    def down(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * y / y_ticks[-1], 1)

    parts = [_text(_RIGHT, _BOTTOM + 32, x_label, "end")]
    parts += [_text(across(tick), _BOTTOM + 17, number(tick), "middle") for tick in x_ticks]
    for tick in y_ticks:
        parts.append(f'<path d="M{_LEFT} {down(tick)}H{_RIGHT}" stroke="#e3e6eb"/>')
        parts.append(_text(_LEFT - 6, down(tick) + 4, number(tick), "end"))
    key_x, key_y = float(_LEFT), _BOTTOM + 48
    for index, (name, points) in enumerate(drawn.items()):
        colour = _COLOURS[index % len(_COLOURS)]
        # The first point comes twice, so that a lone one shows as a dot.
        path = " ".join(f"{across(x)},{down(y)}" for x, y in [points[0], *points])
        parts.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2" '
            'stroke-linejoin="round" stroke-linecap="round"/>'
        )
        key_width = 30 + len(name) * _CHARACTER_WIDTH
        if key_x + key_width > _WIDTH and key_x > _LEFT:
            key_x, key_y = _LEFT, key_y + 17
        parts += [_box(key_x, key_y - 9, 10, 10, colour), _text(key_x + 14, key_y, name)]
        key_x += key_width
    if not drawn:
        parts.append(_text((_LEFT + _RIGHT) / 2, (_TOP + _BOTTOM) / 2, "Nothing was measured", "middle"))
    return _svg(title, _WIDTH, key_y + 12, parts)


def bar_chart(title: str, groups: Mapping[str, Sequence[Bar]], *, stress_first: bool = True) -> str:
    """Groups of horizontal bars under their headings. Each group has a scale of its own."""
    longest_label = max((len(bar.label) for bars in groups.values() for bar in bars), default=0)
    left = 24 + longest_label * _CHARACTER_WIDTH
    width = max(_WIDTH, left + 400, 28 + max(map(len, groups), default=0) * _CHARACTER_WIDTH)
    parts, y = [], 32
    for heading, bars in groups.items():
        if heading:
            y += 22
            parts.append(f'<g font-weight="600">{_text(14, y - 4, heading)}</g>')
        largest = max((bar.value for bar in bars), default=0) or 1
        for index, bar in enumerate(bars):
            length = max(1, (width - left - 80) * bar.value / largest)
            colour = _MUTED_COLOUR if index and stress_first else _COLOURS[0]
            parts += [_text(left - 8, y + 15, bar.label, "end"), _box(left, y + 4, length, 14, colour)]
            parts.append(_text(left + length + 6, y + 15, number(bar.value)))
            y += 18
        y += 6
    return _svg(title, round(width), y + 10, parts)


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
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n"
        f'<h1>{escape(title)}</h1><p class="lead">{escape(lead)}</p>\n' + "\n".join(parts) + "\n</html>\n"
    )


def _shown(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else number(value)


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Keep the highest point of each stretch, because peaks are what a reader looks for."""
    stride = math.ceil(len(points) / _MAX_POINTS)
    stretches = (points[start : start + stride] for start in range(0, len(points), stride))
    return [max(stretch, key=lambda point: point[1]) for stretch in stretches]


def _ticks(largest: float, most_steps: int) -> list[float]:
    """Round numbers from zero to `largest` or just past it."""
    largest = largest if largest > 0 else 1
    magnitude = 10.0 ** math.floor(math.log10(largest / most_steps))
    step = next(size * magnitude for size in (1, 2, 5, 10, 20) if largest <= size * magnitude * most_steps)
    return [index * step for index in range(math.ceil(largest / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" rx="2" fill="{colour}"/>'


def _svg(title: str, width: int, height: int, parts: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" font-size="11.5" '
        f'fill="#3a4452"><title>{escape(title)}</title>{_box(0, 0, width, height, "#fff")}'
        f'<g font-size="14" font-weight="600">{_text(14, 24, title)}</g>{"".join(parts)}</svg>'
    )
