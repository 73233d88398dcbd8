"""Bars as an SVG file, because a Markdown page can run no script."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from trioflow.charts import Bar, number

_COLOUR, _MUTED_COLOUR = "#0072b2", "#a9b1bb"
_WIDTH = 540
_CHARACTER_WIDTH = 6.6


def bar_chart(title: str, groups: Mapping[str, Sequence[Bar]]) -> str:
    """Each group of horizontal bars has a scale of its own, and its first bar stands out."""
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
            colour = _MUTED_COLOUR if index else _COLOUR
            parts += [_text(left - 8, y + 15, bar.label, "end"), _box(left, y + 4, length, 14, colour)]
            parts.append(_text(left + length + 6, y + 15, number(bar.value)))
            y += 18
        y += 6
    return _svg(title, round(width), y + 10, parts)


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
