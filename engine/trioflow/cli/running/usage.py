"""An instance's token use and cost, in a few lines for the end of a run."""

from trioflow.core.queries.usage import UsageCounts, UsageView


def usage_lines(usage: UsageView) -> list[str]:
    lines = [f"Model {each.model} in {each.flow_id}: {_described(each)}" for each in usage.models]
    return [*lines, f"All models: {_described(usage)}"] if len(lines) > 1 else lines


def _described(counts: UsageCounts) -> str:
    gaps = {
        "estimated": counts.estimated_calls,
        "unreported": counts.unreported_calls,
        "unpriced": counts.unpriced_calls,
    }
    calls = f"{counts.calls:,} call{'' if counts.calls == 1 else 's'}"
    if listed := ", ".join(f"{count:,} {gap}" for gap, count in gaps.items() if count):
        calls += f" ({listed})"
    cost = "unknown" if counts.cost is None else f"{counts.cost:,.6f}{' (partial)' if counts.partial else ''}"
    tokens = f"{counts.prompt_tokens:,} tokens in ({counts.cached_tokens:,} cached)"
    return f"{calls}, {tokens}, {counts.completion_tokens:,} out, cost {cost}"
