"""What one attempt at a turn has used and cost, however it ends."""

from msgspec.structs import replace

from trioflow.activities.work import Work
from trioflow.core.state.messages import Turn, Usage
from trioflow.core.state.usage import Charge
from trioflow.models.interface import Emit, Meter, Model, ModelRequest
from trioflow.models.settings import Prices

_PRICED_TOKENS = 1_000_000


class MeteredModel:
    """A `Model` for one job, which leaves the call's charge on that job's `Work`."""

    def __init__(self, model: Model, prices: Prices | None, work: Work) -> None:
        self._model = model
        self._prices = prices
        self._work = work

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        meter = Meter()
        try:
            turn = await self._model.complete(replace(request, meter=meter), on_text, on_thinking)
        except BaseException:
            if meter.read is not None:
                self._work.charge = charge_of(*meter.read(), self._prices)
            elif meter.may_be_billed:
                self._work.charge = Charge()
            raise
        finally:
            meter.read = None  # The reader refers to the request, and the cycle would keep its messages.
        self._work.charge = charge_of(turn.usage, turn.model, self._prices)
        return turn


def charge_of(given: Usage, response_model: str, prices: Prices | None) -> Charge:
    """An endpoint's counts are taken to be neither negative nor larger than the whole they are part of."""
    prompt = max(given.prompt_tokens, 0)
    cached = min(max(given.cached_tokens, 0), prompt)
    written = min(max(given.cache_write_tokens, 0), prompt - cached)
    output = max(given.output_tokens, 0)
    if not prompt + output:
        return Charge(response_model=response_model)
    reasoning = min(max(given.reasoning_tokens, 0), output)
    usage = Usage(prompt, output, prompt + output, given.estimated or not prompt, cached, reasoning, written)
    if prices is None:
        return Charge(usage, response_model=response_model)
    cost = (
        (prompt - cached - written) * prices.input
        + cached * (prices.input if prices.cached_input is None else prices.cached_input)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + output * prices.output
    )
    # A write to the cache can cost more than plain input, so that price may be too low for it.
    lacks_price = bool(written) and prices.cache_write is None
    return Charge(usage, cost / _PRICED_TOKENS, lacks_price, response_model)
