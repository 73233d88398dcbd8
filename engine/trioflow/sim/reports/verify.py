"""What `trioflow verify` found, in words and as one page with each story drawn on the graph."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, Literal

from trioflow import charts
from trioflow.definition.graph import Graph, Node, Program
from trioflow.sim.reports.graph_picture import Look, draw

Report = Mapping[str, Any]
_TONES: dict[str, Literal["good", "warning", "bad"]] = {
    "pass": "good",
    "incomplete": "warning",
    "warning": "warning",
    "fail": "bad",
    "error": "bad",
}
_FILLS = {"error": "hsl(5 85% 82%)", "warning": "#fdf0cf"}
_KEY = "Blue: on the story's way. Red or yellow: the finding. A number on a route is the step that takes it."
_TRUSTED = (
    "It takes on trust that a value of no declared type suits its use, and that no caller sets a counter."
)
_SHOWN_STEPS = 20
_STYLE = (
    "<style>.story { display: flex; flex-wrap: wrap; gap: 0 24px; align-items: flex-start }"
    ".story > ol { flex: 1 1 18em; overflow-wrap: anywhere; max-height: 40em; overflow: auto }"
    ".story li { margin: 6px 0 } .story > div { flex: 2 1 28em; min-width: 0 }</style>"
)


def _place_of(finding: Report) -> str:
    return str(finding["file"]) + ("" if finding["line"] is None else f":{finding['line']}")


def title_of(finding: Report) -> str:
    return f"{_place_of(finding)}: {finding['severity']}: {finding['kind']}"


def lines_of(finding: Report) -> list[str]:
    steps = [f"  {number:>2}. {step['text']}" for number, step in enumerate(finding["trace"], 1)]
    if len(steps) > _SHOWN_STEPS:
        steps[_SHOWN_STEPS // 2 : -_SHOWN_STEPS // 2] = ["      … (the JSON report has every step)"]
    return [f"  {finding['message']}", *steps]


def headline(report: Report) -> str:
    counts = Counter(each["severity"] for each in report["findings"])
    errors, warnings = (f"{counts[name] or 'no'} {name}{'s' * (counts[name] != 1)}" for name in _FILLS)
    return f"{report['verdict'].capitalize()}: {errors} and {warnings} in {report['states']:,} states."


def bounds_in_words(report: Report) -> str:
    def stories(count: int) -> str:
        turns = f" of up to {bounds['turns']} turns" * (bounds["turns"] > 1)
        return f"every story{turns} with up to {count} unusual step{'s' * (count != 1)}"

    cause, bounds, done = report["cutShort"], report["bounds"], report["unusualDone"]
    if cause is None:
        return f"It tried {stories(done)}, such as a failure or a return. {_TRUSTED}"
    if cause == "values":
        return "One input, form or output has too many combinations of values, so only some were tried."
    covered = "" if done is None else f" It had tried {stories(done)}."
    when = "soon after its first error" if cause == "errors" else f"at --{cause} {bounds[cause]:g}"
    return f"The search stopped {when}, so there may be more to find.{covered}"


def page(report: Report, program: Program) -> str:
    parts = [
        _STYLE,
        charts.notice(f"{headline(report)} {bounds_in_words(report)}", _TONES[report["verdict"]]),
    ]
    if report["findings"]:
        parts.append(f'<p class="lead">{_KEY}</p>')
    for finding in report["findings"]:
        steps = "".join(f"<li>{escape(step['text'])}</li>" for step in finding["trace"])
        pictures = "".join(_pictures(finding, program))
        parts += [
            charts.heading(f"{finding['kind']} at {_place_of(finding)}"),
            charts.notice(finding["message"], _TONES[finding["severity"]]),
            f'<div class="story">{steps and f"<ol>{steps}</ol>"}<div>{pictures}</div></div>',
        ]
    return charts.page(f"Verification of {program.root.name}", report["flowId"], parts)


def _pictures(finding: Report, program: Program) -> Iterator[str]:
    numbers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, step in enumerate(finding["trace"], 1):
        for source, target in step["path"]:
            numbers[source, target].append(number)
    for graph in program.graphs.values():
        prefix = "" if graph is program.root else f"{graph.flow.id}."
        own = {
            (a, b): numbers[prefix + a, prefix + b]
            for a, b in _routes(graph)
            if (prefix + a, prefix + b) in numbers
        }
        if own or graph.flow.id == finding["flowId"]:
            yield _picture(finding, graph, own)


def _routes(graph: Graph) -> Iterator[tuple[str, str]]:
    return (
        (node.id, edge.target.id) for node in graph.nodes.values() for edge in node.routes + node.error_routes
    )


def _picture(finding: Report, graph: Graph, numbers: Mapping[tuple[str, str], list[int]]) -> str:
    visited = {activity for route in numbers for activity in route}

    def look(node: Node) -> Look:
        if (graph.flow.id, node.id) == (finding["flowId"], finding["activityId"]):
            return Look(_FILLS[finding["severity"]], finding["kind"])
        return Look("#dbe9fb" if node.id in visited else None, node.kind)

    def route_label(source: Node, target: Node) -> str:
        steps = numbers.get((source.id, target.id), [])
        return ", ".join(map(str, steps[:4])) + ", …" * (len(steps) > 4)

    return draw(graph, look, route_label)
