import re

import pytest
import trio
import trio.testing

from tests.server.support import (
    STREAM,
    assert_whole,
    events_in,
    get_request,
    post_head,
    read_until,
    refusal,
    serving,
)
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript, ScriptedReply, ScriptedTurn


async def test_a_reader_resumes_at_any_id_and_the_header_wins():
    async with serving() as server:
        instance_id = await server.start("talk")
        assert_whole(events := await server.events(instance_id))
        for seen in range(len(events)):
            assert await server.events(instance_id, params={"after": seen}) == events[seen:]
        by_header = await server.events(instance_id, params={"after": 1}, headers={"Last-Event-ID": "5"})
        assert by_header == events[5:]
        path = f"/v1/instances/{instance_id}/events"
        assert (await server.get(path, params={"after": len(events)})).status_code == 204
        assert refusal(await server.get(path, headers={"Last-Event-ID": "soon"}))[0] == 422


async def test_a_childs_stream_is_its_part_of_the_log():
    async with serving() as server:
        root, confirm_id = await server.paused("parent")
        [child] = (await server.approve(root, confirm_id)).json()["children"]
        own = [event for event in await server.events(root) if event["processInstId"] != root]
        assert own and await server.events(child["processInstId"]) == own


async def test_events_that_are_ready_go_in_one_write():
    async with serving() as server:
        instance_id = await server.start("talk", tokens=300)
        await server.until(instance_id, "completed")
        async with await server.raw(get_request(f"/v1/instances/{instance_id}/events")) as stream:
            body = (await read_until(stream, b"\r\n0\r\n\r\n")).partition(b"\r\n\r\n")[2]
        _, only_chunk, *end = body.split(b"\r\n")
        assert end == [b"0", b"", b""]
        assert_whole(events_in(only_chunk.decode()))


async def test_the_run_finishes_when_its_only_client_leaves_after_one_event():
    async with serving() as server:
        body = b'{"flowId": "talk", "variables": {"tokens": 10, "pause": 0.02}}'
        head = post_head("/v1/instances", len(body), "Accept: text/event-stream")
        async with await server.raw(head + body) as stream:
            instance_id = re.search(rb'"processInstId":"(\w+)"', await read_until(stream, b"}\n\n"))[
                1
            ].decode()
        assert (await server.until(instance_id, "completed"))["result"] == 10
        assert await server.metric("trioflow_open_streams") == 0


async def test_a_model_that_is_cut_doubles_no_text_live_or_replayed():
    words = tuple(f"word{index} " for index in range(30))
    script = ModelScript(replies=(ScriptedReply(turns=(ScriptedTurn(text=words, faults=("cut",)),)),))
    async with serving(model=SimulatedModel(script)) as server:
        live = events_in((await server.post("/v1/instances", json={"flowId": "chat"}, headers=STREAM)).text)
        assert live == await server.events(live[0]["processInstId"])
        tokens = [(event["attempt"], event["text"]) for event in live if event["eventType"] == "flow_token"]
        assert tokens == [(1, word) for word in words[:20]] + [(2, word) for word in words]
        assert live[-2]["result"]["text"] == "".join(words)


async def test_when_a_step_raises_beside_one_that_streams_all_close_before_one_final_event():
    async with serving() as server:
        assert_whole(events := await server.events(await server.start("clash")))
        steps = {(each["activityId"], each["phase"]) for each in events if each["eventType"] == "flow_step"}
        assert steps >= {("talk", "executing"), ("break", "failed"), ("talk", "cancelled")}
        assert [event["eventType"] for event in events].count("flow_failed") == 1


async def test_an_idle_stream_gets_comments_and_is_released_when_its_client_leaves():
    async with serving(keep_alive_seconds=0.02) as server:
        instance_id = await server.start("wait")
        async with await server.raw(get_request(f"/v1/instances/{instance_id}/events")) as stream:
            await read_until(stream, b": keep-alive\n\n")
            assert await server.metric("trioflow_open_streams") == 1
        await server.until_metric("trioflow_open_streams", 0)
        await server.until_metric("trioflow_connections", 1)


async def test_a_stream_outlives_the_frameworks_response_timeout(mock_clock):
    mock_clock.rate = 1
    async with serving() as server:
        instance_id = await server.start("wait")
        async with await server.raw(get_request(f"/v1/instances/{instance_id}/events")) as stream:
            await read_until(stream, b"onRegistered")
            for _ in range(3):
                await trio.testing.wait_all_tasks_blocked(0.01)
                mock_clock.jump(3600)
                await read_until(stream, b": keep-alive\n\n")
            await server.engine.signal("go")
            await read_until(stream, b"flow_completed")


async def test_past_the_limit_a_reader_is_told_to_retry_and_a_streamed_start_is_refused():
    async with serving(limits={"open_streams": 1}) as server:
        path = f"/v1/instances/{await server.start('wait')}/events"
        async with await server.raw(get_request(path)) as stream:
            await read_until(stream, b"flow_start")
            shed = await server.get(path)
            assert shed.status_code == 200 and "limits.open_streams" in shed.text and "\nretry: " in shed.text
            refused = await server.post("/v1/instances", json={"flowId": "talk"}, headers=STREAM)
            assert refusal(refused) == (429, "overloaded") and refused.headers["Retry-After"]
        assert len((await server.get("/v1/instances")).json()["items"]) == 1


async def test_a_stalled_reader_is_dropped_while_another_gets_everything():
    async with serving(stall_seconds=1) as server:
        instance_id = await server.start("talk", tokens=40, size=50_000)
        request = get_request(f"/v1/instances/{instance_id}/events")
        async with await server.raw(request, small_buffer=True) as stalled:
            assert_whole(await server.events(instance_id))
            await server.until_metric("trioflow_stalled_clients_total", 1)
            await server.until_metric("trioflow_open_streams", 0)
            with pytest.raises(trio.BrokenResourceError):
                await read_until(stalled)
