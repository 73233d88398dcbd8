"""A made-up shop, in which every customer has the same two orders.

Its refunds are rows in the SQLite file that SUPPORT_LEDGER names, or in memory.
"""

import os
import sqlite3
from functools import cache

import trioflow

ORDERS = {"B-1": ("a kettle", 35.0), "B-2": ("an espresso machine", 480.0)}


@cache
def refunds() -> sqlite3.Connection:
    connection = sqlite3.connect(os.environ.get("SUPPORT_LEDGER", ":memory:"), check_same_thread=False)
    connection.execute(
        "CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, chat, customer, order_id, amount)"
    )
    return connection


@trioflow.skill
async def find_order(customer: str, order_id: str) -> dict[str, str | float]:
    """Find what one of the customer's orders holds, what it cost and where it is."""
    if order_id not in ORDERS:
        raise LookupError(f"{customer} has no order {order_id}")
    item, paid = ORDERS[order_id]
    return {"item": item, "paid": paid, "state": "delivered"}


@trioflow.skill
async def send_refund(ctx: trioflow.Context, customer: str, order_id: str, amount: float) -> dict[str, float]:
    """Pay an amount of one order back to the customer."""
    with refunds() as ledger:
        # After a crash this call comes again with the same key, and the key keeps it from paying twice.
        # A second request has a new key, so the order's other refunds are counted too.
        [refunded] = ledger.execute(
            "SELECT total(amount) FROM refunds WHERE customer = ? AND order_id = ? AND key != ?",
            (customer, order_id, ctx.idempotency_key),
        ).fetchone()
        left = round(ORDERS.get(order_id, ("", 0))[1] - refunded, 2)
        if not 0 < amount <= left:
            raise trioflow.FinalError(f"Nothing was paid: {order_id} has {left:g} left to refund.")
        row = (ctx.idempotency_key, ctx.chat_id, customer, order_id, amount)
        ledger.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?, ?)", row)
    return {"refunded": amount}
