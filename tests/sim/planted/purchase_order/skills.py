from typing import TypedDict

import trioflow


class Vetting(TypedDict):
    blocked: bool


@trioflow.skill
async def vet_supplier(supplier: str) -> Vetting:
    return {"blocked": supplier == "Shady Ltd"}


@trioflow.skill
async def place_order(ctx: trioflow.Context, supplier: str, amount: float) -> str:
    return f"PO-{ctx.idempotency_key}"
