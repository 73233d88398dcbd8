"""A learnt scenario as a file, and how well it reproduces the runs that it was learnt from."""

import io
import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from trioflow.sim.capacity.figures import Capacity
from trioflow.sim.recorded.learning import Learner
from trioflow.sim.scenario.plan import Plan

_BLOCK_DEPTHS = {"activities": 2, "skills": 2}
_NOTABLE_SHARE = 0.03
_NOTABLE_DEVIATIONS = 4
Routes = Counter[tuple[str, str | None, str]]


def as_text(plan: Plan, learner: Learner, scenario: dict[str, Any]) -> str:
    comments = [
        f"Learnt from {len(learner.starts_ms):,} runs of {plan.flow_id}.",
        "A person's latency includes queueing and nights. To add a pool, give the working time instead.",
        *(f"Route {name}: {share:.1%}" for name, share, _ in _shares(plan, learner.routes)),
    ]
    writer, written = YAML(), io.StringIO()
    writer.width = sys.maxsize
    writer.dump({key: _styled(value, _BLOCK_DEPTHS.get(key, 1)) for key, value in scenario.items()}, written)
    return "".join(f"# {line}\n" for line in comments) + written.getvalue()


def _styled(value: Any, block_depth: int) -> Any:
    """Each key has its own line down to `block_depth`, and all below is in brackets."""
    if not isinstance(value, dict | list):
        return value
    styled: Any
    if isinstance(value, dict):
        styled = CommentedMap((key, _styled(each, block_depth - 1)) for key, each in value.items())
    else:
        styled = CommentedSeq(_styled(each, 0) for each in value)
    if block_depth <= 0:
        styled.fa.set_flow_style()
    return styled


def _shares(plan: Plan, routes: Routes) -> Iterator[tuple[str, float, int]]:
    """For each forward route from an activity that has several, its share and of how many."""
    for (flow_id, _), node in plan.nodes.items():
        counts = {target.id: routes[flow_id, node.id, target.id] for target in node.successors()}
        if len(counts) > 1:
            total = sum(counts.values())
            for target, count in counts.items():
                yield f"{plan.label(flow_id, node.id)} -> {target}", count / (total or 1), total


def mismatches(plan: Plan, learner: Learner, simulated: Capacity) -> Iterator[str]:
    """The routes whose simulated share differs from the real one by more than chance."""
    pairs = zip(_shares(plan, learner.routes), _shares(plan, simulated.routes), strict=True)
    for (name, real, real_count), (_, share, count) in pairs:
        if real_count and count:
            pooled = (real * real_count + share * count) / (real_count + count)
            deviation = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / real_count + 1 / count))
            if abs(real - share) > max(_NOTABLE_SHARE, _NOTABLE_DEVIATIONS * deviation):
                yield f"{name} has a share of {real:.0%} in the real runs, and {share:.0%} in this scenario."
