"""The path that an instance is likely to take, as `flow_plan` tells it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from trioflow.definition.graph import Node
from trioflow.definition.reach import likely_path
from trioflow.events.contract import FlowPlan, PlanStep


def plan_of(starts: Sequence[Node], source: Literal["definition", "intent"]) -> FlowPlan:
    steps, ids, summary = _plan(tuple(starts))
    return FlowPlan(steps=steps, predicted_activity_ids=ids, overall_summary=summary, source=source)


@lru_cache(maxsize=1024)
def _plan(starts: tuple[Node, ...]) -> tuple[list[PlanStep], list[str], str]:
    path = likely_path(starts)
    steps = [PlanStep(node.id, node.name, node.definition.type) for node in path]
    return steps, [node.id for node in path], " → ".join(node.name for node in path)
