"""Ordinary HTTP/1.1 requests, and the handing of all others to Hypercorn."""

import re
import ssl
from contextlib import asynccontextmanager

import h11
import pytest
import trio
import trio.testing

from tests.server.certificates import make_certificate
from tests.server.support import get_request, post_head, read_until, serving
from trioflow_server.http.asgi import WRITE_AT_ONCE
from trioflow_server.http.ordinary import OrdinaryConnection
from trioflow_server.http.transport import Transport, listen
from trioflow_server.settings import ServerSettings

IDLE_SECONDS = 10
GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
START = b'{"flowId":"talk"}'
HEALTH, CLOSING = get_request("/healthz"), get_request("/healthz", "Connection: close")


@asynccontextmanager
async def connected(application):
    """The client's end of a connection, which closes when `serve` returns."""

    async def serve():
        async with theirs:
            await OrdinaryConnection(theirs, theirs.socket, None).serve(application)

    ours, theirs = map(trio.SocketStream, trio.socket.socketpair())
    async with ours, trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        yield ours
        nursery.cancel_scope.cancel()


async def replies_to(stream, methods):
    """Each reply's status, headers and body, as h11 reads them."""
    replies, unread = [], b""
    for method in methods:
        client, body = h11.Connection(h11.CLIENT), b""
        client.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
        if unread:
            client.receive_data(unread)
        while type(event := client.next_event()) is not h11.EndOfMessage:
            if event is h11.NEED_DATA:
                with trio.fail_after(60):
                    client.receive_data(await stream.receive_some())
            elif type(event) is h11.Response:
                head = event
            elif type(event) is h11.Data:
                body += event.data
        unread = client.trailing_data[0]
        replies.append(
            (head.status_code, {**dict(head.headers), b"date": b"date" in dict(head.headers)}, body)
        )
    assert not unread
    return replies


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
async def test_requests_sent_together_get_the_same_replies_before_and_after_hypercorn_takes_over(
    secure, tmp_path
):
    files = make_certificate(tmp_path) if secure else {}
    trust = ssl.create_default_context(cafile=files.get("tls_certificate"))
    async with serving(**files, **({"tls": trust} if secure else {})) as server:
        ended = await server.start("talk")
        last = (await server.until(ended, "completed"))["lastEventId"]
        requests = [
            HEALTH,
            HEALTH.replace(b"GET", b"HEAD"),
            get_request(f"/v1/instances/{ended}/events"),
            get_request(f"/v1/instances/{ended}/events").replace(b"GET", b"HEAD"),
            get_request(f"/v1/instances/{ended}/events", f"Last-Event-ID: \t{last} \t"),
            get_request("/v1/flows/no%20such%C3%A9?a="),
            post_head("/v1/instances", 2) + b"{}",
            post_head("/nowhere", len(HEALTH)) + HEALTH,
        ]
        chunked = post_head("/v1/instances", 0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
        requests = [*requests, chunked + b"%x\r\n%b\r\n0\r\n\r\n" % (len(START), START), *requests]
        stream = await server.raw()
        if secure:
            stream = trio.SSLStream(stream, trust, server_hostname="localhost", https_compatible=True)
        async with stream:
            await stream.send_all(b"".join(requests))
            replies = await replies_to(stream, [request.split()[0] for request in requests])
    assert [status for status, _, _ in replies[:9]] == [200, 200, 200, 200, 204, 404, 422, 404, 201]
    for ordinary, other in zip(replies[:8], replies[9:], strict=True):
        # A reply to HEAD has no chunks, and may say so or not.
        assert ordinary[::2] == other[::2]
        assert ordinary[1] | {b"transfer-encoding": 0} == other[1] | {b"transfer-encoding": 0}


async def test_a_request_may_be_cut_anywhere():
    request = post_head("/v1/instances", len(START)) + START
    async with serving() as server:
        for place in [1, 20, *range(len(request) - len(START) - 4, len(request), 2)]:
            async with await server.raw(HEALTH + request[:place]) as stream:
                await read_until(stream, b'"ok"}')
                await stream.send_all(request[place:])
                assert (await replies_to(stream, ["POST"]))[0][0] == 201, place


async def test_what_is_malformed_is_refused_and_nothing_after_it_is_taken_for_a_request():
    head = post_head("/v1/instances", len(START))
    malformed = [
        re.sub(rb"Host: .*\n", b"", head),
        head.replace(b"Host: ", b"Host: localhost\r\nHost: "),
        head.replace(b"Host: ", b"Content-Length: 3\r\nHost: "),
        head.replace(b"Content-Length: ", b"Content-Length: +"),
        head.replace(b"Content-Length:", b"Content-Length :"),
        head.replace(b"Host: ", b"Transfer-Encoding: gzip\r\nHost: "),
        head.replace(b"/v1/", "/é/".encode()),
        b"\r\n\r\n",
    ]
    async with serving() as server:
        for request in malformed:
            async with await server.raw(request + START + CLOSING) as stream:
                assert re.findall(rb"HTTP/1.1 (\d+)", await read_until(stream)) in ([b"400"], [b"501"]), (
                    request
                )
        assert (await server.get("/v1/instances")).json()["items"] == []


async def test_a_client_of_http_10_gets_a_stream_without_chunks():
    async with serving() as server:
        request = get_request(f"/v1/instances/{await server.start('talk')}/events")
        async with await server.raw(request.replace(b"HTTP/1.1", b"HTTP/1.0")) as stream:
            assert (await read_until(stream)).endswith(b"}\n\n")
        await server.until_metric("trioflow_connections", 1)


@pytest.mark.parametrize("leaves", [False, True], ids=["the client stays", "the client leaves"])
async def test_a_large_request_sent_behind_a_stream_waits_its_turn(leaves):
    large = START + b" " * 70_000
    async with serving(keep_alive_seconds=0.05) as server:
        waiting = await server.start("ask")
        request = get_request(f"/v1/instances/{waiting}/events")
        async with await server.raw(request + post_head("/v1/instances", len(large)) + large) as stream:
            for _ in range(3):
                await read_until(stream, b": keep-alive")
            if not leaves:
                await server.post(f"/v1/instances/{waiting}/operations", json={"operation": "TERMINATE"})
                assert b"event: flow_failed" in await read_until(stream, b"HTTP/1.1 201 ")
        await server.until_metric("trioflow_connections", 1)


async def test_pieces_written_at_once_arrive_whole_though_the_socket_takes_only_part_of_some():
    pieces = [b"%06d" % number * 9_000 for number in range(60)]
    at_once = []

    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        for piece in pieces:
            at_once.append(scope["extensions"][WRITE_AT_ONCE](piece))
            if not at_once[-1]:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    async with connected(application) as stream:
        await stream.send_all(GET)
        assert (await replies_to(stream, ["GET"]))[0][2] == b"".join(pieces)
    assert set(at_once) == {True, False}


@pytest.mark.parametrize("fails", [True, False], ids=["an error", "too few bytes"])
async def test_a_response_that_breaks_off_closes_its_connection(fails, caplog):
    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"9")]})
        await send({"type": "http.response.body", "body": b"half", "more_body": fails})
        if fails:
            raise OSError("the disk failed")

    async with connected(application) as stream:
        await stream.send_all(GET * 2)
        received = await read_until(stream)
    assert received.endswith(b"half") and received.count(b" 200 ") == 1
    assert ("the disk failed" in caplog.text) == fails


async def test_each_request_renews_a_connections_idle_time_and_a_slow_one_outlasts_it(mock_clock, nursery):
    asked = []

    async def pass_seconds(seconds):
        for _ in range(round(seconds)):
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(1)

    async def application(scope, receive, send):
        asked.append(float(scope["path"][1:]))
        await trio.sleep(asked[0])
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
        await send({"type": "http.response.body", "body": b"ok"})

    transport = Transport(application, ServerSettings(idle_seconds=IDLE_SECONDS), 1000)
    nursery.start_soon(transport.serve, listener := listen("127.0.0.1:0"))
    await trio.testing.wait_all_tasks_blocked()
    async with await trio.open_tcp_stream(*listener.getsockname()) as client:
        for seconds in (0, 0, 1.5 * IDLE_SECONDS, 0):
            await pass_seconds(0.7 * IDLE_SECONDS)
            await client.send_all(f"GET /{seconds} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
            while not asked:
                await trio.lowlevel.checkpoint()
            await pass_seconds(asked.pop())
            assert re.fullmatch(rb"HTTP/1.1 200.*\r\n\r\nok", await client.receive_some(), re.DOTALL)
        await pass_seconds(IDLE_SECONDS - 1)
        assert transport.connections
        await pass_seconds(3)
        assert await client.receive_some() == b""
