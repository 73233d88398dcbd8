"""A made-up shop. Its payments are rows in the SQLite file that REFUND_LEDGER names, or in memory."""

import os
import sqlite3
from functools import cache

import trioflow

PRICES = {"A-1": 40.0, "A-2": 120.0, "A-3": 15.0}


@cache
def ledger() -> sqlite3.Connection:
    connection = sqlite3.connect(os.environ.get("REFUND_LEDGER", ":memory:"), check_same_thread=False)
    connection.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, order_id, amount)")
    return connection


def price_of(order_id: str) -> float:
    if order_id not in PRICES:
        raise LookupError(f"There is no order {order_id}")
    return PRICES[order_id]


@trioflow.skill
async def look_up_order(order_id: str) -> dict[str, str | float]:
    """Find an order's state and what the customer paid."""
    return {"state": "delivered", "paid": price_of(order_id)}


@trioflow.skill
async def track_return(order_id: str) -> str:
    """Ask the carrier where a returned parcel is."""
    raise ConnectionError(f"The carrier has no answer about {order_id}")


@trioflow.skill
async def pay_refund(ctx: trioflow.Context, order_id: str, amount: float) -> dict[str, str | float]:
    """Pay an amount back to the customer."""
    if not 0 < amount <= price_of(order_id):
        raise ValueError(f"A refund of {order_id} must be above zero and at most {price_of(order_id):g}")
    # After a crash this call comes again with the same key, and the key keeps it from paying twice.
    with ledger() as payments:
        payments.execute(
            "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (ctx.idempotency_key, order_id, amount)
        )
    return {"order_id": order_id, "refunded": amount}
