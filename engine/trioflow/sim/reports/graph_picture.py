"""A flow's graph as SVG, from top to bottom, coloured by the trouble of a chaos run or by a story."""

from collections import defaultdict
from collections.abc import Callable
from graphlib import TopologicalSorter
from html import escape
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from trioflow.definition.graph import Graph, Node
from trioflow.sim.harness.tally import Tally

KEY = (
    "Red: a guard tripped, the deeper the more often. Yellow: attempts failed. Green: no trouble. "
    "Dashed: never reached. A number on a route is how often it was taken."
)
_WIDTH, _HEIGHT, _ROW, _GAP, _LANE, _MARGIN = 186, 44, 84, 22, 30, 40
_NAME_CHARS = 26
Slot = Node | tuple[Node, Node, int]
"""An activity, or the place where a long route crosses a row."""


class Look(NamedTuple):
    fill: str | None
    """None for an activity that was not reached."""
    detail: str
    hints: tuple[str, ...] = ()


def draw_graph(graph: Graph, tally: Tally) -> str:
    flow_id, reached = graph.flow.id, tally.reached(graph)

    def count(source: Node, target: Node) -> str:
        taken = tally.routes[flow_id, source.id, target.id]
        return f"{taken:,}" if taken else ""

    return draw(graph, lambda node: _trouble(node, flow_id, tally, node.id in reached), count)


def draw(graph: Graph, look: Callable[[Node], Look], route_label: Callable[[Node, Node], str]) -> str:
    """A route with no label was not taken."""
    nodes = list(graph.nodes.values())
    forward = {node: list(dict.fromkeys([*node.successors(), *filter(None, [node.start])])) for node in nodes}
    paths, places = _lay_out(forward)
    right = max(x for x, _ in places.values()) + _WIDTH / 2
    parts = []
    for (source, target), slots in paths.items():
        label = None if target is source.start else route_label(source, target)
        parts.append(_route([places[slot] for slot in slots], label))
    for index, edge in enumerate(graph.backward_edges):
        label = route_label(edge.source, edge.target)
        parts.append(
            _route_back(places[edge.source], places[edge.target], right + _LANE * (index + 1), label)
        )
    parts += [_activity(node, *places[node], look(node)) for node in nodes]
    width = right + _LANE * len(graph.backward_edges) + _MARGIN
    height = max(y for _, y in places.values()) + _MARGIN
    return (
        f'<div class="table" style="margin:12px 0;padding:10px 14px"><b>{escape(graph.name)}</b>'
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" role="img" '
        f'style="display:block;margin:auto;border:0;width:{width:.0f}px" font-size="11" fill="#566070" '
        f'text-anchor="middle"><title>{escape(graph.name)}</title>{"".join(parts)}</svg></div>'
    )


def _lay_out(
    forward: dict[Node, list[Node]],
) -> tuple[dict[tuple[Node, Node], list[Slot]], dict[Slot, tuple[float, float]]]:
    """The slots along each route, and the middle of each slot. A slot goes under those that lead to it."""
    depth = dict.fromkeys(forward, 0)
    for node in reversed(list(TopologicalSorter(forward).static_order())):
        for target in forward[node]:
            depth[target] = max(depth[target], depth[node] + 1)
    rows: dict[int, list[Slot]] = defaultdict(list)
    above: dict[Slot, list[Slot]] = defaultdict(list)
    paths: dict[tuple[Node, Node], list[Slot]] = {}
    for node, targets in forward.items():
        rows[depth[node]].append(node)
        for target in targets:
            crossings = [(node, target, row) for row in range(depth[node] + 1, depth[target])]
            for crossing in crossings:
                rows[crossing[2]].append(crossing)
            paths[node, target] = [node, *crossings, target]
            for upper, lower in pairwise(paths[node, target]):
                above[lower].append(upper)
    across: dict[Slot, float] = {}
    for row in range(len(rows)):
        wanted = {slot: fmean([across[upper] for upper in above[slot]] or [0]) for slot in rows[row]}
        edge = float("-inf")
        for slot in sorted(rows[row], key=wanted.__getitem__):
            half = (_WIDTH + _GAP) / 2 if isinstance(slot, Node) else _LANE / 2
            across[slot] = max(wanted[slot], edge + half)
            edge = across[slot] + half
        drift = fmean(across[slot] - wanted[slot] for slot in rows[row])
        across |= {slot: across[slot] - drift for slot in rows[row]}
    left = min(across.values()) - _WIDTH / 2 - _GAP
    return paths, {slot: (across[slot] - left, _MARGIN + _ROW * row) for row in rows for slot in rows[row]}


def _line(path: str, head: str, label: str | None, x: float, y: float) -> str:
    colour, dashes = ("#b4bbc5", ' stroke-dasharray="4 4"') if label == "" else ("#6b7686", "")
    text = (
        f'<text x="{x:.0f}" y="{y:.0f}" stroke="#fff" stroke-width="5" paint-order="stroke">{label}</text>'
        if label
        else ""
    )
    return f'<path d="{path}" fill="none" stroke="{colour}"{dashes}/><path d="{head}" fill="{colour}"/>{text}'


def _route(points: list[tuple[float, float]], label: str | None) -> str:
    half, path = _HEIGHT / 2, f"M{points[0][0]:.0f} {points[0][1]:.0f}"
    for (x, y), (next_x, next_y) in pairwise(points):
        middle = (y + next_y) / 2
        path += (
            f"V{y + half:.0f}C{x:.0f} {middle:.0f} {next_x:.0f} {middle:.0f} {next_x:.0f} {next_y - half:.0f}"
        )
    head = f"M{points[-1][0]:.0f} {points[-1][1] - half:.0f}l-4 -7h8z"
    if len(points) > 2:
        return _line(path, head, label, points[1][0], points[1][1] + 4)
    return _line(path, head, label, (points[0][0] + points[1][0]) / 2, points[0][1] + _ROW / 2 + 3)


def _route_back(source: tuple[float, float], target: tuple[float, float], lane: float, label: str) -> str:
    """It runs between the rows and beside them, and so behind no activity."""
    inset, half = _WIDTH / 2 - 16, _HEIGHT / 2
    end_x, end_y = target[0] + inset, target[1] - half
    path = (
        f"M{source[0] + inset:.0f} {source[1]:.0f}v{half + 6:.0f}H{lane:.0f}V{end_y - 12:.0f}H{end_x:.0f}v12"
    )
    return _line(path, f"M{end_x:.0f} {end_y:.0f}l-4 -7h8z", label, lane, (source[1] + target[1]) / 2 + 4)


def _trouble(node: Node, flow_id: str, tally: Tally, is_reached: bool) -> Look:
    starts, failures = tally.starts[flow_id, node.id], tally.failures[flow_id, node.id]
    reasons = {key[2]: count for key, count in tally.escalations.items() if key[:2] == (flow_id, node.id)}
    if trips := sum(reasons.values()):
        lightness = 92 - 20 * min(4 * trips / max(starts, 1), 1)
        hints = tuple(f"{reason}: {count:,}" for reason, count in reasons.items())
        return Look(f"hsl(5 85% {lightness:.0f}%)", f"{starts:,} runs, {trips:,} escalated", hints)
    if failures:
        return Look("#fdf0cf", f"{starts:,} runs, {failures:,} failed")
    return Look("#dcf3e6", f"{starts:,} runs") if is_reached else Look(None, "never reached")


def _activity(node: Node, x: float, y: float, look: Look) -> str:
    fill, detail = look.fill or "#fff", escape(look.detail)
    outline = 'stroke="#9aa4b2"' + ' stroke-dasharray="4 4"' * (look.fill is None)
    hint = "\n".join([f"{node.id} ({node.kind})", *look.hints])
    name = node.name if len(node.name) <= _NAME_CHARS else node.name[: _NAME_CHARS - 1] + "…"
    return (
        f'<g transform="translate({x:.0f} {y:.0f})" fill="#1c2430"><title>{escape(hint)}</title>'
        f'<rect x="{-_WIDTH // 2}" y="{-_HEIGHT // 2}" width="{_WIDTH}" height="{_HEIGHT}" rx="8" '
        f'fill="{fill}" {outline}/><text y="-3" font-size="12" font-weight="600">{escape(name)}</text>'
        f'<text y="13">{detail}</text></g>'
    )
