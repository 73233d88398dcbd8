from typing import Literal, TypedDict

import trioflow


class Account(TypedDict):
    name: str
    plan: Literal["basic", "family", "business"]


@trioflow.skill
async def look_up_account(customer_id: str) -> Account:
    return {"name": "Kim", "plan": "family"}


@trioflow.skill
async def list_invoices(customer_id: str) -> list[float]:
    """List the amounts of the customer's latest invoices."""
    return [29.0, 41.5]


@trioflow.skill
async def grant_credit(ctx: trioflow.Context, customer_id: str, amount: float) -> str:
    """Credit an amount to the next invoice."""
    return ctx.idempotency_key


@trioflow.skill
async def measure_line(customer_id: str) -> float:
    return 48.0


@trioflow.skill
async def send_reply(ctx: trioflow.Context, customer_id: str, text: str) -> str:
    return ctx.idempotency_key
