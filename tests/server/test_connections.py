"""Limits, and the ways in which Quart and Hypercorn would lose or leak a connection if left to themselves."""

import json
import socket
import ssl
from contextlib import ExitStack

import h2.config
import h2.connection
import h2.events
import pytest
import trio

from tests.server.certificates import make_certificate
from tests.server.support import assert_whole, events_in, get_request, post_head, read_until, refusal, serving
from tests.support import flow


class Http2:
    def __init__(self, stream):
        self.stream = stream
        self.state = h2.connection.H2Connection(h2.config.H2Configuration(validate_outbound_headers=False))
        self.state.initiate_connection()
        self.bodies, self.ended = {}, set()

    async def get(self, path):
        number = self.state.get_next_available_stream_id()
        head = [(":method", "GET"), (":scheme", "https"), (":authority", "localhost"), (":path", path)]
        self.state.send_headers(number, head, end_stream=True)
        await self.stream.send_all(self.state.data_to_send())
        return number

    async def body(self, number):
        while number not in self.ended:
            with trio.fail_after(20):
                data = await self.stream.receive_some()
            assert data
            for event in self.state.receive_data(data):
                assert not isinstance(event, h2.events.ConnectionTerminated)
                if isinstance(event, h2.events.DataReceived):
                    self.bodies[event.stream_id] = self.bodies.get(event.stream_id, b"") + event.data
                    self.state.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    self.ended.add(event.stream_id)
            await self.stream.send_all(self.state.data_to_send())
        return self.bodies[number].decode()


async def test_a_connection_closes_when_asked_to_and_when_idle():
    async with serving() as server, await server.raw(get_request("/healthz", "Connection: close")) as stream:
        assert (await read_until(stream)).endswith(b'{"status":"ok"}')
    async with serving(idle_seconds=0.1) as server:
        for request in (get_request("/healthz"), b"GET /healthz HTTP/1.1\r\nHost: loc"):
            async with await server.raw(request) as stream:
                assert (b"200" in await read_until(stream)) == request.endswith(b"\n")


async def test_a_crowd_that_arrives_at_once_is_let_in_within_a_few_turns():
    async with serving() as server:
        await server.get("/healthz")
        with ExitStack() as stack:
            # The server gets no turn meanwhile, so they all wait in its backlog.
            address = "127.0.0.1", server.port
            for _ in range(300):
                stack.enter_context(socket.create_connection(address, timeout=0.9))
            for _ in range(5):
                await trio.lowlevel.checkpoint()
            assert await server.metric("trioflow_connections") > 200


async def test_a_command_goes_through_although_its_client_has_left():
    async with serving() as server:
        instance_id, confirm_id = await server.paused()
        body = json.dumps({"operation": "SEND", "confirmId": confirm_id, "action": "reject"}).encode()
        stream = await server.raw(post_head(f"/v1/instances/{instance_id}/operations", len(body)) + body)
        await stream.aclose()
        assert (await server.until(instance_id, "completed"))["result"] == "reject"


async def test_a_body_that_is_cut_short_or_never_comes_starts_nothing():
    request = post_head("/v1/instances", 100) + b'{"flowId":"talk"}'
    async with serving(stall_seconds=0.1) as server:
        await (await server.raw(request)).aclose()
        async with await server.raw(request) as stream:
            assert b" 408 " in await read_until(stream, b"server.stall_seconds")
        assert (await server.get("/v1/instances")).json()["items"] == []
        await server.until_metric("trioflow_connections", 1)


async def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length():
    async def chunks():
        for _ in range(64):
            yield b" " * 65_536

    async with serving(limits={"value_bytes": 1000}) as server:
        fitting = b'{"flowId":"talk"}'.ljust(1000)
        assert (await server.post("/v1/instances", content=fitting)).status_code == 201
        for content in (fitting + b" ", b" " * 4_000_000, chunks()):
            response = await server.post("/v1/instances", content=content)
            assert refusal(response) == (413, "too_large") and "limits.value_bytes" in response.text
        async with await server.raw(post_head("/v1/instances", 10**12)) as stream:
            assert b" 413 " in await read_until(stream, b"limits.value_bytes")


async def test_a_client_that_never_stops_sending_is_refused_and_let_go():
    async with serving(limits={"value_bytes": 1000}, stall_seconds=0.2) as server:
        async with await server.raw(post_head("/v1/instances", 10**12)) as stream:
            with pytest.raises(trio.BrokenResourceError):
                for _ in range(100_000):
                    await stream.send_all(b" " * 65_536)
        await server.until_metric("trioflow_connections", 1)


async def test_starts_wait_their_turn_up_to_the_backlog():
    async with serving(limits={"executing_instances": 1, "waiting_starts": 1}) as server:
        busy = await server.start("talk", tokens=2, pause=1000)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.start, "wait")
            await server.until_metric("trioflow_waiting_starts", 1)
            refused = await server.post("/v1/instances", json={"flowId": "talk"})
            assert refusal(refused) == (429, "overloaded") and "limits.waiting_starts" in refused.text
            await server.post(f"/v1/instances/{busy}/operations", json={"operation": "TERMINATE"})
        assert await server.metric("trioflow_instances_started_total") == 2


async def test_the_engines_other_limits_reach_the_client_by_name():
    async with serving(limits={"kept_signals": 1}) as server:
        never = {"type": "AGENT_EVENT", "config": {"event": "go", "filter": "false"}}
        await server.engine.flows.deploy("main", flow("start > wait > end", {"wait": never}).text)
        signal = {"name": "go", "processInstId": await server.start("main")}
        assert (await server.post("/v1/signals", json=signal)).status_code == 202
        refused = await server.post("/v1/signals", json=signal)
        assert refusal(refused)[0] == 429 and "limits.kept_signals" in refused.text
        refused = await server.put("/v1/flows/big", content=b"#" * (1024 * 1024 + 1))
        assert refusal(refused)[0] == 422 and "limit of 1,048,576 bytes" in refused.text


async def test_a_stream_over_tls_and_http2_outlives_a_thousand_requests_on_its_connection(tmp_path):
    trust = ssl.create_default_context(cafile=(files := make_certificate(tmp_path))["tls_certificate"])
    async with serving(tls=trust, **files) as server:
        assert server.url.startswith("https://")
        instance_id = await server.start("wait")
        offering = ssl.create_default_context(cafile=files["tls_certificate"])
        offering.set_alpn_protocols(["h2"])
        secured = trio.SSLStream(
            await server.raw(), offering, server_hostname="localhost", https_compatible=True
        )
        async with secured:
            await secured.do_handshake()
            assert secured.selected_alpn_protocol() == "h2"
            client = Http2(secured)
            stream = await client.get(f"/v1/instances/{instance_id}/events")
            for _ in range(21):
                for number in [await client.get("/healthz") for _ in range(50)]:
                    assert await client.body(number) == '{"status":"ok"}'
            await server.engine.signal("go")
            assert_whole(events_in(await client.body(stream)))


async def test_an_http2_reader_whose_window_is_shut_is_not_buffered_for_without_end():
    async with serving(stall_seconds=0.5, keep_alive_seconds=1000) as server:
        # The stream never ends, so only a write that waits can get this reader dropped.
        instance_id = await server.start("ask", note="x" * 1_000_000)
        async with await server.raw() as stream:
            await Http2(stream).get(f"/v1/instances/{instance_id}/events")
            await server.until_metric("trioflow_stalled_clients_total", 1)
            await server.until_metric("trioflow_open_streams", 0)


async def test_a_connection_that_breaks_hypercorn_takes_only_itself_down():
    async with serving() as server:
        async with await server.raw() as stream:
            await Http2(stream).get("/naïve")
            await read_until(stream)
        async with await server.raw(b"\x16\x03\x01 this is not HTTP\r\n\r\n") as stream:
            assert b" 400 " in await read_until(stream)
        assert (await server.get("/healthz")).status_code == 200


async def test_an_odd_host_or_target_is_no_failure_of_the_server():
    targets = {"http://localhost/healthz": 200, "http://[/healthz": 200, "?a": 200, "*": 404}
    async with serving(auth=True) as server:
        for target, status in targets.items():
            async with await server.raw(
                get_request(target).replace(b"Host: ", b"Host: .." + b"9" * 99)
            ) as stream:
                assert (await read_until(stream, b"\r\n")).startswith(b"HTTP/1.1 %d" % status), target


async def test_shutting_down_lets_a_request_and_unrepeatable_work_finish(tmp_path):
    body = b'{"flowId":"charge"}'
    async with serving(data=tmp_path) as server:
        request = post_head("/v1/instances", len(body), "Expect: 100-continue")
        async with await server.raw(request) as stream, trio.open_nursery() as nursery:
            await read_until(stream, b" 100 ")
            nursery.start_soon(server.shut_down)
            await trio.sleep(0.05)
            await stream.send_all(body)
            reply = await read_until(stream)
    async with serving(data=tmp_path) as server:
        state = await server.state(json.loads(reply.partition(b"\r\n\r\n")[2])["processInstId"])
        assert state["result"] == "charged"
