"""Chats over HTTP, the WebSocket and the client."""

import pytest
import trio

import trioflow
from tests.chats.support import Parrot, chat_flow, until_turns_end
from tests.server.support import events_in, refusal, serving
from trioflow_server.client import connect

CHAT = "我的 chat?#%"


@pytest.mark.parametrize("websocket", [False, True])
async def test_the_client_sends_lists_reads_follows_and_deletes(tmp_path, websocket):
    async with serving(chat_flow(tools=[]), tmp_path, auth=True, model=Parrot(0.05)) as server:
        token = (await server.bearer("ann"))["Authorization"].split()[1]
        async with connect(server.url, token, websocket=websocket) as client:
            for text in ("slow", "two"):
                await client.start("main", {"message": text}, chat_id=CHAT)
            with trio.fail_after(20):
                async with client.chat_events(CHAT) as events:
                    seen = await until_turns_end(events, 2)
                    assert await client.result(await client.start("main", {"message": "3"}, chat_id=CHAT))
                    seen += await until_turns_end(events, 1)
                    async with client.chat_events(CHAT, seen[4].seq) as again:
                        assert await until_turns_end(again, 3) == seen[5:]
                    [listed] = (await client.chats(flow_id="main")).items
                    assert (listed.chat_id, listed.owner, listed.title) == (CHAT, "ann", "slow")
                    view = await client.chat(CHAT, limit=1)
                    assert view.variables == {"count": 3} and view.turns[0].messages[1]["content"] == "re 3"
                    assert (await client.delete_chat(CHAT)).deleted_turns == 3
                    with pytest.raises(trioflow.NotFound):
                        await anext(events)
            assert (await client.instances()).items == []


async def test_plain_http():
    async with serving(chat_flow({"ifBusy": "REJECT"}, tools=[]), auth=True, model=Parrot(60)) as server:
        ann, bob = await server.bearer("ann"), await server.bearer("bob")
        body = {"flowId": "main", "chatId": "c", "variables": {"message": "slow"}}
        assert (await server.post("/v1/instances", json=body, headers=ann)).status_code == 201
        assert refusal(await server.post("/v1/instances", json=body, headers=ann)) == (409, "chat_busy")
        assert (await server.get("/v1/chats", headers=bob)).json()["items"] == []
        for method, path in (("GET", "c"), ("GET", "c/events"), ("DELETE", "c")):
            assert (await server.http.request(method, f"/v1/chats/{path}", headers=bob)).status_code == 403
        assert (await server.get("/v1/chats/none")).status_code == 404
        assert refusal(await server.get("/v1/chats/c/events?after=1000000999"))[1] == "invalid_cursor"
        resuming = ann | {"Last-Event-ID": "1000000002"}
        async with server.http.stream("GET", "/v1/chats/c/events", headers=resuming) as response:
            chunks, text = response.aiter_text(), ""
            async for chunk in chunks:
                if events := events_in(text := text + chunk):
                    await server.http.delete("/v1/chats/c", headers=ann)
        assert events[0]["seq"] == 1_000_000_003
