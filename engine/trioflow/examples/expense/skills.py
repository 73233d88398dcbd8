"""Made-up checks and a made-up payment."""

import trioflow

BUDGET = 10_000


@trioflow.skill
async def score_claim(ctx: trioflow.Context, amount: float) -> dict[str, float]:
    await ctx.progress(50, "scoring")
    return {"risk": min(amount / 1000, 1.0)}


@trioflow.skill
async def check_budget(amount: float) -> dict[str, float]:
    return {"left": BUDGET - amount}


@trioflow.skill
async def pay(ctx: trioflow.Context, amount: float, currency: str) -> dict[str, str | float]:
    # A real bank would be given this key, and so would pay once however often it is asked.
    return {"paid": amount, "currency": currency, "reference": ctx.idempotency_key}
