"""Who should hold which shard. Every node works this out for itself, from the same rows."""

from collections import Counter
from collections.abc import Sequence


def fair_plan(nodes: Sequence[str], holders: Sequence[str | None]) -> list[str]:
    """By shard, a node, such that shares differ by at most one and as few shards as possible move."""
    counts = Counter(holders)
    share, spare = divmod(len(holders), len(nodes))
    ranked = sorted(nodes, key=lambda node: (-counts[node], node))
    room = {node: share + (rank < spare) for rank, node in enumerate(ranked)}
    plan: dict[int, str] = {}
    for shard, holder in enumerate(holders):
        if holder is not None and room[holder]:
            room[holder] -= 1
            plan[shard] = holder
    places = (node for node in sorted(nodes) for _ in range(room[node]))
    return [plan.get(shard) or next(places) for shard in range(len(holders))]
