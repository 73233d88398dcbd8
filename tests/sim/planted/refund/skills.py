from typing import TypedDict

import trioflow


class Order(TypedDict):
    paid: float
    refunded: float
    email: str


class Receipt(TypedDict):
    reference: str


@trioflow.skill
async def look_up_order(order_id: str) -> Order:
    return {"paid": 80.0, "refunded": 20.0, "email": "kim@example.com"}


@trioflow.skill
async def pay_refund(ctx: trioflow.Context, order_id: str, amount: float) -> Receipt:
    return {"reference": ctx.idempotency_key}


@trioflow.skill
async def send_mail(ctx: trioflow.Context, to: str, text: str) -> str:
    return ctx.idempotency_key
