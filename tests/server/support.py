"""A real server on loopback inside the test's own process, and plain ways to talk to it."""

import json
import socket
import ssl
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import httpx2
import trio
from trio_websocket import ConnectionRejected, wrap_client_stream

import trioflow
from trioflow_server.auth.tokens import Tokens
from trioflow_server.http.transport import listen
from trioflow_server.serving import serve_engine

FLOWS = Path(__file__).with_name("flows")
EXAMPLES = Path(trioflow.__file__).with_name("examples")
STREAM = {"Accept": "text/event-stream"}
_NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def http_client(url, **options):
    return httpx2.AsyncClient(base_url=url, **{"timeout": 20, "verify": _NO_TRUST, **options})


class Api:
    def __init__(self, url, http):
        self.url = url
        self.port = int(url.rpartition(":")[2])
        self.http = http
        self.get, self.post, self.put = http.get, http.post, http.put

    async def start(self, flow_id, headers=None, **variables):
        body = {"flowId": flow_id, "variables": variables}
        response = await self.post("/v1/instances", json=body, headers=headers)
        assert response.status_code == 201, response.text
        return response.json()["processInstId"]

    async def state(self, instance_id):
        return (await self.get(f"/v1/instances/{instance_id}")).json()

    async def until(self, instance_id, status):
        async def reached():
            state = await self.state(instance_id)
            return state["status"] == status and state

        return await eventually(reached)

    async def paused(self, flow_id="ask", headers=None, **variables):
        """An instance's id, and that of the task that it waits at."""
        instance_id = await self.start(flow_id, headers, **variables)
        return instance_id, (await self.until(instance_id, "paused"))["tasks"][0]["confirmId"]

    async def approve(self, instance_id, confirm_id, **options):
        body = {"operation": "SEND", "confirmId": confirm_id, "action": "approve"}
        return await self.post(f"/v1/instances/{instance_id}/operations", json=body, **options)

    async def events(self, instance_id, **options):
        return events_in((await self.get(f"/v1/instances/{instance_id}/events", **options)).text)

    async def metric(self, name):
        lines = (await self.get("/metrics")).text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    async def until_metric(self, name, value):
        async def reached():
            return await self.metric(name) == value

        await eventually(reached)

    async def raw(self, request=b"", *, small_buffer=False):
        """A bare connection. With a small buffer, one that is not read is soon full."""
        connection = trio.socket.socket()
        if small_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await connection.connect(("127.0.0.1", self.port))
        stream = trio.SocketStream(connection)
        await stream.send_all(request)
        return stream

    @asynccontextmanager
    async def socket(self, headers=None):
        given = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        async with await self.raw() as stream, trio.open_nursery() as nursery:
            options = {"extra_headers": given, "max_message_size": 2**28}
            yield Socket(await wrap_client_stream(nursery, stream, "localhost", "/v1/ws", **options))
            nursery.cancel_scope.cancel()

    async def raw_socket(self):
        """A WebSocket with no library behind it, for frames that none would send."""
        upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
        request = get_request("/v1/ws", *upgrade, f"Sec-WebSocket-Key: {'A' * 22}==")
        stream = await self.raw(request, small_buffer=True)
        await read_until(stream, b" 101 ")
        return stream

    async def handshake_status(self, headers):
        statuses = [101]
        try:
            async with self.socket(headers):
                pass
        except* ConnectionRejected as rejected:
            statuses = [error.status_code for error in rejected.exceptions]
        return statuses[0]


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, command_id, command, **rest):
        await self.connection.send_message(json.dumps({"id": command_id, "command": command, **rest}))

    async def receive(self):
        with trio.fail_after(20):
            while (message := json.loads(await self.connection.get_message()))["type"] == "keepAlive":
                pass
        return message

    async def ask(self, command, **rest):
        await self.send("ask", command, **rest)
        while (message := await self.receive())["type"] not in ("reply", "problem"):
            pass
        return message


class Server(Api):
    async def bearer(self, user, *roles):
        secret = await Tokens(self.engine.store).create(trioflow.Caller(user, roles))
        return {"Authorization": f"Bearer {secret}"}


@asynccontextmanager
async def serving(
    flows=FLOWS,
    data=None,
    *,
    database=None,
    auth=False,
    limits=None,
    model=None,
    tls=_NO_TRUST,
    webhooks=(),
    **server,
):
    """With `auth`, the server's own client is an admin."""
    settings = trioflow.Settings(limits=trioflow.Limits(**limits or {}), webhooks=webhooks, server=server)
    stopping, stopped = trio.Event(), trio.Event()

    async def serve(task_status):
        await serve_engine(engine, listener, stopping.wait, auth=auth, task_status=task_status)
        stopped.set()

    async def shut_down():
        stopping.set()
        await stopped.wait()

    with listen("127.0.0.1:0") as listener:
        async with (
            trioflow.open_engine(flows, data, database=database, settings=settings, model=model) as engine,
            trio.open_nursery() as nursery,
        ):
            url = await nursery.start(serve)
            async with http_client(url, verify=tls) as http:
                running = Server(url, http)
                running.engine, running.shut_down = engine, shut_down
                if auth:
                    http.headers.update(await running.bearer("admin", "admin"))
                yield running
            nursery.cancel_scope.cancel()


async def eventually(check):
    with trio.fail_after(30):
        while not (found := await check()):
            await trio.sleep(0.01)
    return found


async def in_thread(function, *arguments, **options):
    return await trio.to_thread.run_sync(partial(function, *arguments, **options))


def events_in(text):
    """The stored events among the whole frames of a stream, each checked against its frame."""
    events = []
    for frame in text.split("\n\n")[:-1]:
        fields = dict(line.split(": ", 1) for line in frame.split("\n") if ": " in line)
        if "id" in fields:
            events.append(event := json.loads(fields["data"]))
            assert (event["seq"], event["eventType"]) == (int(fields["id"]), fields["event"])
    return events


def assert_whole(events):
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["eventType"] in ("flow_completed", "flow_failed")


def refusal(response):
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    problem = response.json()
    assert problem["status"] == response.status_code
    return problem["status"], problem["code"]


def get_request(path, *headers):
    return "\r\n".join([f"GET {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post_head(path, length, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers, "", ""]
    return "\r\n".join(lines).encode()


async def read_until(stream, wanted=None):
    """With nothing wanted, until the server closes."""
    received = b""
    with trio.fail_after(20):
        while (wanted is None or wanted not in received) and (more := await stream.receive_some()):
            received += more
    assert wanted is None or wanted in received, received[-500:]
    return received
