"""The Support assistant's skills as an asyncio shop would write them, on pools that all calls share."""

import os

import aiohttp
import asyncpg

import trioflow


@trioflow.lifespan(loop="asyncio")
async def pools():
    async with (
        asyncpg.create_pool(os.environ["SHOP_DATABASE"], min_size=1, max_size=1) as database,
        aiohttp.ClientSession(os.environ["SHOP_URL"], raise_for_status=True) as payments,
    ):
        await database.execute("INSERT INTO shop.log VALUES ('opened', pg_backend_pid())")
        yield {"database": database, "payments": payments}
        await database.execute("INSERT INTO shop.log VALUES ('closed', pg_backend_pid())")


async def order_of(ctx, customer, order_id):
    async with ctx.resources["database"].acquire() as connection:
        await connection.execute("INSERT INTO shop.log VALUES ('read', pg_backend_pid())")
        query = "SELECT item, paid FROM shop.orders WHERE customer = $1 AND id = $2"
        if (order := await connection.fetchrow(query, customer, order_id)) is None:
            raise trioflow.FinalError(f"{customer} has no order {order_id}")
        return dict(order)


@trioflow.skill(loop="asyncio")
async def find_order(ctx, customer: str, order_id: str) -> dict:
    """Find one of the customer's orders."""
    return await order_of(ctx, customer, order_id)


@trioflow.skill(loop="asyncio")
async def send_refund(ctx, customer: str, order_id: str, amount: float) -> dict:
    """Pay an amount of one order back to the customer."""
    if amount > (await order_of(ctx, customer, order_id))["paid"]:
        raise trioflow.FinalError("That is more than was paid.")
    await ctx.progress(50, "paying")
    refund = {"chat": ctx.chat_id, "customer": customer, "amount": amount}
    headers = {"Idempotency-Key": ctx.idempotency_key}
    async with ctx.resources["payments"].post("/refunds", json=refund, headers=headers) as reply:
        return await reply.json()
