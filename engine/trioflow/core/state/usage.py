"""What calls to models have used and cost. Nothing takes a call back, since nothing takes its bill back."""

from msgspec.structs import astuple

from trioflow.core.state import Value
from trioflow.core.state.messages import Usage

_RESPONSE_MODELS_KEPT = 8


class Charge(Value, frozen=True):
    """One call that its provider may have billed."""

    usage: Usage | None = None
    """None if nobody knows, as when the call was cancelled or its process died."""
    cost: float | None = None
    """At the prices of the time. None if the model had none."""
    lacks_price: bool = True
    """All of its tokens, or those of one kind, had no price."""
    response_model: str = ""
    """The name that the endpoint gave."""


class Tally(Value, frozen=True):
    calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    estimated_calls: int = 0
    unreported_calls: int = 0
    unpriced_calls: int = 0
    costed_calls: int = 0
    """The calls that `cost` covers, wholly or in part."""
    cost: float = 0

    @classmethod
    def of(cls, charge: Charge) -> "Tally":
        if (usage := charge.usage) is None:
            return cls(calls=1, unreported_calls=1)
        return cls(
            calls=1,
            prompt_tokens=usage.prompt_tokens,
            cached_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            completion_tokens=usage.output_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            estimated_calls=int(usage.estimated),
            unpriced_calls=int(charge.lacks_price),
            costed_calls=int(charge.cost is not None),
            cost=charge.cost or 0,
        )

    @property
    def is_partial(self) -> bool:
        return bool(self.estimated_calls or self.unreported_calls or self.unpriced_calls)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(own + added for own, added in zip(astuple(self), astuple(other), strict=True)))


class ModelUse(Value, frozen=True):
    flow_id: str
    model: str
    """Its name in the flow and in the settings."""
    tally: Tally = Tally()
    response_models: tuple[str, ...] = ()


def with_charge(uses: tuple[ModelUse, ...], flow_id: str, model: str, charge: Charge) -> tuple[ModelUse, ...]:
    by_key = {(each.flow_id, each.model): each for each in uses}
    before = by_key.get((flow_id, model)) or ModelUse(flow_id, model)
    names = tuple(dict.fromkeys(filter(None, (*before.response_models, charge.response_model))))
    by_key[flow_id, model] = ModelUse(
        flow_id, model, before.tally + Tally.of(charge), names[-_RESPONSE_MODELS_KEPT:]
    )
    return tuple(by_key.values())
