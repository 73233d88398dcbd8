"""A flow as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from trioflow.definition.graph import Graph, Node
from trioflow.definition.structs import Route

_BRACKETS = {
    "START": ("([", "])"),
    "END": ("([", "])"),
    "HUMAN": ("[/", "/]"),
    "LLM_AGENT": ("{{", "}}"),
    "SUBPROCESS": ("[[", "]]"),
    "AGENT_EVENT": (">", "]"),
}
_MEANINGFUL = re.compile(r'["#&<>`%$\\*|]|(?<=fa):|(?<=fa\w):')
"""What Mermaid reads inside quotes: markup, entities, directives, mathematics and icons."""


def mermaid(graph: Graph) -> str:
    body = _level(graph, None, graph.flow.routes)
    return "\n".join([f"%% {_escaped(graph.flow.id)}", "flowchart TD", *(f"  {line}" for line in body)])


def _level(graph: Graph, group: Node | None, routes: tuple[Route, ...]) -> Iterator[str]:
    for node in graph.nodes.values():
        if node.group is not group:
            continue
        if node.start is None:
            opening, closing = _BRACKETS.get(node.definition.type, ("[", "]"))
            yield f'{_key(node)}{opening}"{_escaped(node.name)}"{closing}'
        else:
            yield f'subgraph {_key(node)} ["{_escaped(node.name)}"]'
            yield from (f"  {line}" for line in _level(graph, node, node.config.routes))
            yield "end"
    for route in routes:
        words = (
            "on error" * route.on_error,
            "back" * route.backward,
            "otherwise" * route.otherwise,
            route.when,
        )
        label = _escaped(", ".join(filter(None, words)))
        arrow = ("-.->" if route.on_error or route.backward else "-->") + (label and f'|"{label}"|')
        yield f"{_key(graph.nodes[route.source])} {arrow} {_key(graph.nodes[route.target])}"


def _key(node: Node) -> str:
    """An activity's own id will not do: `end` is a keyword, and most punctuation is syntax."""
    return f"n{node.bit.bit_length()}"


def _escaped(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return _MEANINGFUL.sub(lambda match: f"#{ord(match[0])};", printable)
