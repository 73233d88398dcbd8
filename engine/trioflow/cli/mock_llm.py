"""`trioflow mock-llm`: the simulated model as an HTTP server."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import trio
from cyclopts import Parameter

from trioflow.cli.stop_signals import receive_stop
from trioflow.errors import InvalidInput
from trioflow.sim.llm.server import listen, serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript, Quirk, load_script


def mock_llm(
    script: Path | None = None,
    *,
    bind: str = "127.0.0.1:8601",
    seed: int = 0,
    reply_tokens: int | None = None,
    first_token_seconds: float | None = None,
    tokens_per_second: float | None = None,
    fault_rate: dict[str, float] | None = None,
    quirk: Annotated[tuple[Quirk, ...] | None, Parameter(negative="")] = None,
) -> int:
    """Serve a simulated model in OpenAI's and Anthropic's protocols.

    Parameters
    ----------
    script
        A YAML or JSON file of replies, pacing and faults. The options override it.
    bind
        HOST:PORT to listen on. Port 0 picks a free one.
    seed
        Decides unscripted replies and random faults.
    reply_tokens
        The length of an unscripted reply (40).
    first_token_seconds
        The wait before the first token (0).
    tokens_per_second
        The pace of each stream (as fast as possible).
    fault_rate
        The share of requests that meet a fault, as in --fault-rate.cut 0.1. The faults are rate_limit,
        server_error, stall, cut and drop.
    quirk
        A habit of real servers to imitate. Can be repeated.
    """
    options: dict[str, Any] = {
        "reply_tokens": reply_tokens,
        "first_token_seconds": first_token_seconds,
        "tokens_per_second": tokens_per_second,
        "fault_rates": fault_rate,
        "quirks": quirk,
    }
    fields = msgspec.structs.asdict(load_script(script) if script else ModelScript())
    try:
        chosen = ModelScript(**fields | {name: value for name, value in options.items() if value is not None})
    except ValueError as error:
        raise InvalidInput(f"The simulated model cannot do that: {error}") from None
    trio.run(_serve_until_signalled, SimulatedModel(chosen, seed=seed), bind)
    return 0


async def _serve_until_signalled(model: SimulatedModel, bind: str) -> None:
    listener = listen(bind)
    with receive_stop() as stopped:
        async with trio.open_nursery() as nursery:
            url = await nursery.start(serve_model, model, listener)
            print(f"Listening on {url.removesuffix('/v1')}")
            print(f"This model is simulated. To use it: export OPENAI_BASE_URL={url}", flush=True)
            await stopped()
            nursery.cancel_scope.cancel()
