"""A made-up check and a made-up bank."""

import trioflow
from trioflow.testing import record_effect

DOUBTFUL_FROM = 1_000


@trioflow.skill
async def check_invoice(amount: float, text: str) -> dict[str, float]:
    return {"confidence": 0.95 if text and amount < DOUBTFUL_FROM else 0.5}


@trioflow.skill
async def pay_invoice(ctx: trioflow.Context, number: str, amount: float) -> dict[str, str]:
    # This stands for the bank. Leave out the key, and `trioflow chaos` finds an invoice that is paid twice.
    record_effect("payment", key=ctx.idempotency_key, number=number, amount=amount)
    return {"reference": ctx.idempotency_key}
