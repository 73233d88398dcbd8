"""The values that a condition reads, for the person who must find out why it did not hold."""

from collections.abc import Iterable, Mapping
from typing import Any

from trioflow.core.run_context import RunContext
from trioflow.core.state.tasks import Condition
from trioflow.definition.expressions.compiling import KeyPath, mentions_in
from trioflow.definition.graph import Edge
from trioflow.errors import Refused


def route_conditions(ctx: RunContext, edges: Iterable[Edge]) -> tuple[Condition, ...]:
    return tuple(
        read_condition(ctx, edge.condition, edge.target.id, output=ctx.run.output)
        for edge in edges
        if edge.condition is not None
    )


def read_condition(ctx: RunContext, when: str, to: str | None, /, **names: Any) -> Condition:
    """What the embedding program provides is left out, since that is never stored or shown."""
    provided, scope = ctx.decision.provided, ctx.names(**names)
    values, missing = {}, []
    for path in dict.fromkeys(mentions_in(when, "condition").paths):
        if path[0] in provided.external or path[0] in provided.runtime_only:
            continue
        try:
            found, value = _follow(scope[path[0]], path)
            values[".".join(found)] = ctx.decision.stored(
                dict(value) if isinstance(value, Mapping) else value
            )
        except (KeyError, Refused):
            missing.append(".".join(path))
    return Condition(when, to, values, tuple(missing))


def _follow(value: Any, path: KeyPath) -> tuple[KeyPath, Any]:
    """It stops at a value that has no keys, such as text whose method the path names."""
    for depth, key in enumerate(path[1:], 1):
        if not isinstance(value, Mapping):
            return path[:depth], value
        value = value[key]
    return path, value
