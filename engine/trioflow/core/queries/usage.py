"""Token use and cost, as an instance's state shows them."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from trioflow.core.state.usage import ModelUse, Tally

_COST_DIGITS = 12


class UsageCounts(Struct, rename="camel", kw_only=True, frozen=True):
    calls: int = 0
    """Attempts that may have been billed: also those that failed, were cancelled or were undone later."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of `promptTokens` that was read from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of `promptTokens` that was written to it."""
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    """A part of `completionTokens`."""
    total_tokens: int = 0
    estimated_calls: int = 0
    """The provider gave no whole count, so their tokens are a guess from the text's length."""
    unreported_calls: int = 0
    """Their tokens are unknown, and are in no count."""
    unpriced_calls: int = 0
    """The settings lacked a price for some or all of their tokens."""
    cost: float | None = 0
    """In the currency of the settings' prices. None if no call's cost is known."""
    partial: bool = False
    """Some call was estimated, unreported or unpriced, so the true cost may be higher."""


class ModelUsageView(UsageCounts, kw_only=True, frozen=True):
    flow_id: str
    model: str
    """Its name in the flow and in the settings."""
    response_models: tuple[str, ...]
    """The last few names that the endpoint gave for it."""


class UsageView(UsageCounts, kw_only=True, frozen=True):
    models: tuple[ModelUsageView, ...] = ()
    """The same by flow and model."""


NO_USAGE = UsageView()


def view_usage(uses: Sequence[ModelUse], mask: Callable[[str], str]) -> UsageView:
    models = tuple(
        ModelUsageView(
            flow_id=use.flow_id,
            model=use.model,
            response_models=tuple(map(mask, use.response_models)),
            **_counts(use.tally),
        )
        for use in uses
    )
    return UsageView(models=models, **_counts(sum((use.tally for use in uses), Tally())))


def _counts(tally: Tally) -> dict[str, Any]:
    counts = asdict(tally)
    del counts["costed_calls"]
    return counts | {
        "cost": round(tally.cost, _COST_DIGITS) if tally.costed_calls else None,
        "total_tokens": tally.prompt_tokens + tally.completion_tokens,
        "partial": tally.is_partial,
    }
