"""The client in an asyncio program. That runs in a thread, since the server has this one for trio."""

import asyncio
import ssl
from functools import partial

import pytest
import trio

import trioflow
from tests.server.certificates import make_certificate
from tests.server.support import serving
from trioflow_server.client import connect
from trioflow_server.http.problems import Unauthenticated

pytestmark = pytest.mark.parametrize("websocket", [False, True])


async def on_asyncio(main):
    return await trio.to_thread.run_sync(lambda: asyncio.run(main()))


async def test_commands_streams_and_refusals_over_tls(tmp_path, websocket):
    trust = ssl.create_default_context(cafile=(files := make_certificate(tmp_path))["tls_certificate"])
    (tmp_path / "terms.txt").write_text("terms")

    async def claim(client):
        papers = [await client.upload(tmp_path / "terms.txt")]
        instance_id = await client.start("ask", {"papers": papers, "note": "茶" * 70_000})
        async with client.events(instance_id) as events:
            async for event in events:
                if event.event_type == "human_confirm":
                    await client.operate(instance_id, "SEND", confirm_id=event.confirm_id, action="approve")
        assert (await client.state(instance_id)).variables["note"] == "茶" * 70_000
        return await client.result(instance_id)

    async def main():
        opening = partial(connect, server.url, websocket=websocket, tls=trust)
        with pytest.raises(Unauthenticated):
            async with opening("wrong") as client:
                await client.tasks()
        async with opening(server.http.headers["Authorization"].split()[1]) as client:
            with pytest.raises(trioflow.NotFound):
                await client.state("nothing")
            return await asyncio.gather(*(claim(client) for _ in range(3)))

    async with serving(auth=True, tls=trust, **files) as server:
        assert await on_asyncio(main) == ["approve"] * 3


async def test_a_stream_that_is_left_or_cancelled_is_released_and_the_client_goes_on(websocket):
    async def main():
        async with connect(server.url, websocket=websocket) as client:
            async with client.events(instance_id := await client.start("wait")) as events:
                assert (await anext(events)).seq == 1
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.result(instance_id), 0.2)
            await asyncio.to_thread(in_trio, server.until_metric, "trioflow_open_streams", int(websocket))
            await client.signal("go", 7, instance_id=instance_id)
            return await client.result(instance_id)

    in_trio = partial(trio.from_thread.run, trio_token=trio.lowlevel.current_trio_token())
    async with serving() as server:
        assert await on_asyncio(main) == 7


async def test_it_tries_again_and_then_gives_up_on_a_server_that_stays_away(websocket):
    async def main():
        async with (
            connect(server.url, websocket=websocket, patience_seconds=0.1) as client,
            client.events(await client.start("wait")) as events,
        ):
            async for event in events:
                if event.event_type == "flow_start":
                    token.run_sync_soon(nursery.start_soon, server.shut_down)

    token = trio.lowlevel.current_trio_token()
    async with serving() as server, trio.open_nursery() as nursery:
        with pytest.raises(trioflow.Unavailable, match="cannot be reached"):
            await on_asyncio(main)
