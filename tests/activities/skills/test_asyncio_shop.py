"""The Support assistant's story, with asyncpg and aiohttp on shared pools, behind a FastAPI app."""

import json
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import psycopg
import trio
import uvicorn
from msgspec.structs import replace

from tests.activities.skills.shop.app import Payments, shop_app
from tests.server.process import ServerProcess
from tests.server.support import EXAMPLES, eventually, http_client, in_thread
from tests.store.conftest import postgres  # noqa: F401
from trioflow.http_responses import unwinding
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import load_script

EXAMPLE = EXAMPLES / "support_assistant"
SKILLS = Path(__file__).with_name("shop") / "skills.py"
TABLES = """
CREATE SCHEMA shop;
CREATE TABLE shop.log (what text, connection int, number serial);
CREATE TABLE shop.orders (customer text, id text, item text, paid int);
INSERT INTO shop.orders VALUES
    ('ann', 'B-1', 'a kettle', 35), ('ann', 'B-2', 'a grinder', 480), ('bob', 'B-1', 'a toaster', 20);
"""


@asynccontextmanager
async def hosting(app, listener):
    host = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none", timeout_graceful_shutdown=5))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, host.run, [listener])
        try:
            yield
        finally:
            host.should_exit = True


async def test_the_support_assistant_in_an_asyncio_shop(nursery, postgres, tmp_path):  # noqa: F811
    async def say(message):
        (await shop.post("/chats/help", json={"message": message})).raise_for_status()

    async def until(event_type, **fields):
        async for line in lines:
            seen.append(event := json.loads(line))
            if event["eventType"] == event_type and fields.items() <= event.items():
                return event
        raise AssertionError(f"The stream ended before {event_type}")

    async def ended_chat():
        chat = (await shop.get("/chats/help")).json()
        return not chat["busy"] and chat

    seen, payments, database_url = [], Payments(), postgres.url("postgres")
    with psycopg.connect(database_url) as database:
        database.execute(TABLES)
    listener = socket.create_server(("127.0.0.1", 0))
    model = SimulatedModel(replace(load_script(EXAMPLE / "model/script.yaml"), tokens_per_second=100))
    env = {
        "OPENAI_BASE_URL": await nursery.start(serve_model, model),
        "SHOP_DATABASE": database_url,
        "SHOP_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
    }
    server = ServerProcess("serve", EXAMPLE, "--skills", SKILLS, "--no-auth", env=env, cwd=tmp_path)
    with listener, server, trio.fail_after(100):
        async with (
            hosting(shop_app(server.url, payments), listener),
            http_client(env["SHOP_URL"], timeout=60) as shop,
        ):
            await say("Where is my order B-1?")
            async with (
                shop.stream("GET", "/chats/help/events") as stream,
                unwinding(stream.aiter_lines()) as lines,
            ):
                await until("flow_token", activityId="front_desk")
                for message in ("Please refund B-1", "Please refund B-2", "Thanks"):
                    await say(message)
                task = await until("human_confirm")
                assert task["config"]["boundArguments"] == {"customer": "ann"}
                assert [each["amount"] for each in payments.refunds.values()] == [35]
                assert (await shop.post("/approvals")).json() == 1

                assert await in_thread(payments.large_one_paid.wait, 30)
                server.kill()
                payments.may_reply.set()
                await in_thread(server.start)
                await until("flow_complete")
                await until("flow_complete")
            chat = await eventually(ended_chat)
        assert server.stop() == 0

    assert [turn["status"] for turn in chat["turns"]] == ["completed"] * 4
    assert json.loads(chat["turns"][0]["messages"][2]["content"]) == {"item": "a kettle", "paid": 35}
    assert chat["variables"] == {"desk": "billing"}
    numbers = [event["seq"] for event in seen if event.get("seq")]
    assert numbers == sorted(set(numbers))
    _, large, again = payments.keys
    assert large == again
    assert list(payments.refunds.values()) == [
        {"chat": "help", "customer": "ann", "amount": amount} for amount in (35, 480)
    ]
    with psycopg.connect(database_url) as database:
        log = database.execute("SELECT what, connection FROM shop.log ORDER BY number").fetchall()
        database.execute("DROP SCHEMA shop CASCADE")
    first, second = log[0][1], log[-1][1]
    assert log == [
        ("opened", first),
        *[("read", first)] * 3,
        ("opened", second),
        ("read", second),
        ("closed", second),
    ]
