import ssl

import pytest
import trio

import trioflow
from tests.server.certificates import make_certificate
from tests.server.support import FLOWS, serving
from trioflow_server.client import connect
from trioflow_server.http.problems import Unauthenticated

pytestmark = pytest.mark.parametrize("websocket", [False, True])


def token_of(server):
    return server.http.headers["Authorization"].split()[1]


async def test_every_call_over_tls(tmp_path, websocket):
    trust = ssl.create_default_context(cafile=(files := make_certificate(tmp_path))["tls_certificate"])
    (tmp_path / "合同.txt").write_text("terms")
    async with (
        serving(auth=True, tls=trust, **files) as server,
        connect(server.url, token_of(server), websocket=websocket, tls=trust) as client,
    ):
        note = "line\u2028\r\ndata: x" * 30_000
        instance_id = await client.start(
            "ask", {"papers": [await client.upload(tmp_path / "合同.txt")], "note": note}
        )
        async with client.events(instance_id) as events:
            seen = []
            async for event in events:
                seen.append(event)
                if event.event_type == "human_confirm":
                    assert (await client.tasks()).items[0].confirm_id == event.confirm_id
                    await client.operate(instance_id, "send", confirm_id=event.confirm_id, action="approve")
        assert seen == [event async for event in server.engine.instance(instance_id).events()]
        assert await client.result(instance_id) == "approve"
        assert (await client.archive(instance_id)).variables["papers"][0]["name"] == "合同.txt"
        assert b"<script>" in await client.read_path(f"process-inst/{instance_id}/files/report.html")

        text = (FLOWS / "wait.yaml").read_text().replace("id: wait\n", "id: 等待\n")
        assert (await client.deploy("等待", text)).source == text
        assert (await client.flows()).items[-1].flow_id == "等待"
        waiting = await client.start("等待")
        assert [each.process_inst_id for each in (await client.instances(flow_id="等待")).items] == [waiting]
        assert await client.signal("go", {"a": 1}, instance_id=waiting) == 1
        assert await client.result(waiting) == {"a": 1}


async def test_a_refusal_is_the_engines_own_exception(websocket):
    async with serving(auth=True, limits={"value_bytes": 200_000}) as server:
        async with connect(server.url, "wrong", websocket=websocket) as client:
            with pytest.raises(Unauthenticated):
                await client.tasks()
        async with connect(server.url, token_of(server), websocket=websocket) as client:
            with pytest.raises(trioflow.NotFound):
                async with client.events("nothing") as events:
                    await anext(events)
            with pytest.raises(trioflow.DefinitionError, match="activities"):
                await client.deploy("a", "id: a")
            for size in (220_000, 1_000_000):
                with pytest.raises(trioflow.TooLarge):
                    await client.start("ask", {"note": "x" * size})
            with pytest.raises(trioflow.InstanceFailed, match="It broke"):
                await client.result(await client.start("clash"))


async def test_it_gives_up_on_a_server_that_stays_away(websocket):
    async with serving() as server:
        instance_id = await server.start("wait")
        with pytest.raises(trioflow.Unavailable):
            async with (
                connect(server.url, websocket=websocket, patience_seconds=0.1) as client,
                client.events(instance_id) as events,
            ):
                async for event in events:
                    if event.event_type == "flow_start":
                        await server.shut_down()


async def test_a_stream_that_is_left_early_is_released(websocket):
    async with serving() as server, connect(server.url, websocket=websocket) as client:
        async with client.events(await client.start("wait")) as events:
            assert (await anext(events)).seq == 1
        await server.until_metric("trioflow_open_streams", int(websocket))


async def test_a_reader_that_lags_holds_up_no_command_and_misses_nothing(websocket):
    async with serving() as server, connect(server.url, websocket=websocket) as client:
        instance_id = await client.start("talk", {"tokens": 60, "size": 100_000, "pause": 0.001})
        async with client.events(instance_id) as events:
            numbers = [(await anext(events)).seq]
            while (await client.state(instance_id)).status != "completed":
                await trio.sleep(0.02)
            numbers += [event.seq async for event in events if event.seq]
        assert numbers == list(range(1, (await client.state(instance_id)).last_event_id + 1))


async def test_a_command_whose_reply_is_lost_takes_effect_once(websocket):
    replies_to_lose = [b"processInstId"] * 2

    async def relay(near):
        async def carry(source, sink):
            async for data in source:
                if replies_to_lose and replies_to_lose[0] in data:
                    replies_to_lose.pop()
                    break
                await sink.send_all(data)
            carrying.cancel_scope.cancel()

        async with near, await server.raw() as far, trio.open_nursery() as carrying:
            carrying.start_soon(carry, near, far)
            carrying.start_soon(carry, far, near)

    async with serving() as server, trio.open_nursery() as nursery:
        [listener] = await nursery.start(
            trio.serve_listeners, relay, await trio.open_tcp_listeners(0, host="127.0.0.1")
        )
        async with connect(
            f"http://127.0.0.1:{listener.socket.getsockname()[1]}", websocket=websocket
        ) as client:
            instance_id = await client.start("wait")
        nursery.cancel_scope.cancel()
        assert not replies_to_lose
        assert [each.process_inst_id for each in (await server.engine.instances()).items] == [instance_id]


async def test_a_proxy_that_cannot_be_used_spares_a_host_in_no_proxy(monkeypatch, websocket):
    async with serving() as server:
        monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        async with connect(server.url, websocket=websocket) as client:
            assert (await client.tasks()).items == []
