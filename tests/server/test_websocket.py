import pytest
import trio
from trio_websocket import ConnectionClosed

from tests.server.support import assert_whole, serving


async def test_many_streams_share_a_connection_each_from_its_own_cursor():
    async with serving() as server, server.socket() as socket:
        paused = [await server.paused() for _ in range(3)]
        for after, (instance_id, _) in enumerate(paused):
            await socket.send(after, "subscribe", params={"id": instance_id, "after": after})
        for instance_id, confirm_id in paused:
            body = {"operation": "SEND", "confirmId": confirm_id, "action": "approve"}
            await socket.send(confirm_id, "operate", params={"id": instance_id}, body=body)
        events, ended, results = [[], [], []], [], []
        while len(ended) + len(results) < 6:
            match await socket.receive():
                case {"type": "events", "id": number, "events": batch}:
                    events[number] += batch
                case {"type": "end", "id": number}:
                    ended.append(number)
                case {"type": "reply", "body": {"result": result}}:
                    results.append(result)
        assert results == ["approve"] * 3
        for after, (instance_id, _) in enumerate(paused):
            assert events[after] == (await server.events(instance_id))[after:]


async def test_a_burst_of_commands_is_answered_once_each_and_keys_are_honoured():
    async with serving(websocket_commands=4) as server, server.socket() as socket:
        for number in range(100):
            await socket.send(number, "start", body={"flowId": "wait"}, idempotencyKey=str(number // 2))
        replies = sorted([await socket.receive() for _ in range(100)], key=lambda reply: reply["id"])
        assert [(reply["id"], reply["status"]) for reply in replies] == [(each, 201) for each in range(100)]
        started = [reply["body"]["processInstId"] for reply in replies]
        assert started[::2] == started[1::2] and len(set(started)) == 50


async def test_a_subscription_counts_as_a_stream_until_it_is_ended():
    async with serving(limits={"open_streams": 2}) as server:
        params = {"id": await server.start("wait")}
        async with server.socket() as socket:
            assert (await socket.ask("subscribe", params=params))["status"] == 200
            assert (await socket.ask("subscribe", params=params))["problem"]["code"] == "id_in_use"
            await socket.send("second", "subscribe", params=params)
            assert "limits.open_streams" in (await socket.receive())["problem"]["detail"]
            assert await server.handshake_status({}) == 429
            assert (await socket.ask("unsubscribe", params={"subscription": "ask"}))["status"] == 200
            await server.until_metric("trioflow_open_streams", 1)
            assert (await socket.ask("subscribe", params=params))["status"] == 200
        await server.until_metric("trioflow_open_streams", 0)


async def test_a_bad_message_is_refused_and_the_connection_goes_on():
    messages = [
        (b"", None, 400),
        ("", None, 400),
        (b"\xff", None, 400),
        ("[" * 900, None, 422),
        ('{"command":"start"}', None, 422),
        ('{"id":1}', 1, 422),
        ('{"id":1,"command":"upload"}', 1, 422),
        ('{"id":1,"command":"start"}', 1, 422),
        ('{"id":"a","command":"getInstance","params":{"id":5}}', "a", 422),
        ('{"id":1,"command":"unsubscribe","params":{"subscription":7}}', 1, 404),
        ('{"id":1,"command":"listFlows"}'.ljust(1001), 1, 413),
    ]
    async with serving(limits={"value_bytes": 1000}) as server, server.socket() as socket:
        for text, command_id, status in messages:
            await socket.connection.send_message(text)
            answer = await socket.receive()
            assert (answer["id"], answer["problem"]["status"]) == (command_id, status), text
        await socket.connection.send_message(b'{"id":1,"command":"listFlows"}')
        assert (await socket.receive())["status"] == 200
        await socket.connection.send_message(" " * 2001)
        with pytest.raises(ConnectionClosed) as closed:
            await socket.receive()
        assert closed.value.reason.code == 1009


async def test_a_message_with_no_end_is_not_kept_without_end():
    endless_frame = b"\x82\xff" + (2**40).to_bytes(8) + bytes(4)
    async with serving(limits={"value_bytes": 1000}) as server, await server.raw_socket() as stream:
        with pytest.raises(trio.BrokenResourceError):
            for part in [endless_frame, *[bytes(65_536)] * 1000]:
                await stream.send_all(part)


async def test_a_client_that_sends_and_never_reads_is_dropped():
    command = b'{"id":1,"command":"getFlow","params":{"id":"ask"}}'
    frame = bytes([0x81, 0x80 + len(command)]) + bytes(4) + command
    async with serving(stall_seconds=0.3) as server, await server.raw_socket() as stream:
        with pytest.raises(trio.BrokenResourceError), trio.fail_after(20):
            for _ in range(10_000):
                await stream.send_all(frame * 100)
        await server.until_metric("trioflow_open_streams", 0)
        await server.until_metric("trioflow_connections", 1)


async def test_shutting_down_tells_the_client_to_come_back():
    async with serving() as server, server.socket() as socket:
        instance_id = await server.start("talk")
        await server.until(instance_id, "completed")
        await socket.ask("subscribe", params={"id": instance_id})
        assert_whole((await socket.receive())["events"])
        assert (await socket.receive())["type"] == "end"
        await socket.ask("subscribe", params={"id": await server.start("wait")})
        await socket.receive()
        await server.shut_down()
        assert (await socket.receive())["problem"]["status"] == 503
        with pytest.raises(ConnectionClosed) as closed:
            await socket.receive()
        assert closed.value.reason.code == 1012
