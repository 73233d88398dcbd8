"""A shop's FastAPI app. It fronts the assistant with the client, and is also the payment service."""

import asyncio
import threading
from contextlib import asynccontextmanager
from typing import Annotated

import msgspec
from fastapi import Body, FastAPI, Header
from fastapi.responses import StreamingResponse

from trioflow import Caller
from trioflow_server.client import connect


class Payments:
    def __init__(self):
        self.refunds = {}
        self.keys = []
        self.large_one_paid = threading.Event()
        self.may_reply = threading.Event()


def shop_app(assistant_url, payments):
    @asynccontextmanager
    async def lifespan(app):
        async with (
            connect(assistant_url, acting_for="ann", websocket=True) as app.state.customer,
            connect(assistant_url, acting_for=Caller("sam", ("supervisor",))) as app.state.supervisor,
        ):
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/chats/{chat_id}")
    async def say(chat_id: str, message: Annotated[str, Body(embed=True)]):
        return await app.state.customer.start("support_assistant", {"message": message}, chat_id=chat_id)

    @app.get("/chats/{chat_id}")
    async def read(chat_id: str):
        return msgspec.to_builtins(await app.state.customer.chat(chat_id))

    @app.get("/chats/{chat_id}/events")
    async def follow(chat_id: str):
        async def lines():
            async with app.state.customer.chat_events(chat_id) as events:
                async for event in events:
                    yield msgspec.json.encode(event) + b"\n"

        return StreamingResponse(lines())

    @app.post("/approvals")
    async def approve_all():
        tasks = (await app.state.supervisor.tasks()).items
        for task in tasks:
            await app.state.supervisor.operate(
                task.process_inst_id, "SEND", confirm_id=task.confirm_id, action="approve"
            )
        return len(tasks)

    @app.post("/refunds")
    async def pay(refund: dict, idempotency_key: Annotated[str, Header()]):
        payments.keys.append(idempotency_key)
        payments.refunds.setdefault(idempotency_key, refund)
        if refund["amount"] > 100:
            payments.large_one_paid.set()
            await asyncio.to_thread(payments.may_reply.wait, 60)
        return {"refunded": refund["amount"]}

    return app
