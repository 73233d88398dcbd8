"""Valid requests and messages, mangled at random. Each may be refused, but none may break the server."""

import contextlib
import json
import random

import trio

from tests.server.support import FLOWS, get_request, post_head, serving

ODD_VALUES = [
    None, True, -1, 2**63, 10**30, 1.5, "", " ", "\0", "\ud800", "名", "a" * 5000,
    "../..", "{{ secret }}", "1.", ".1",
    [], {}, [[]], [None], {"": None}, {"key": 1}, {"key": "0" * 32}, {"value": "", "secret": "x"},
    json.loads("[" * 300 + "]" * 300), [{"role": "user", "content": [1]}],
]  # fmt: skip
ODD_BYTES = [
    b"",
    b"\0",
    b"\xff",
    b"\r\n",
    b"%00",
    b"%ff",
    b"%2F",
    b'"',
    b"\\",
    b"-",
    b"9" * 5000,
    b"[" * 2000,
    b";",
    b"*",
]
FORM = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nabc\r\n--b--\r\n'


def mangled_value(rng, value):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    copy, place = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[place] = mangled_value(rng, value[place])
    return copy


def mangled_bytes(rng, data):
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice([*ODD_BYTES, rng.randbytes(1)]) + data[at + rng.choice([0, 0, 1, 5]) :]
    return data


def mangled_json(rng, value):
    if rng.random() < 0.8:
        return json.dumps(mangled_value(rng, value)).encode()
    return mangled_bytes(rng, json.dumps(value).encode())


async def samples(server):
    """Requests as bytes, JSON bodies by path, and WebSocket commands."""
    file = (await server.post("/v1/files", files={"file": ("a.txt", b"abc")})).json()
    variables = {"note": "a", "papers": [file], "secret": "a password"}
    root, task = await server.paused(**variables)
    said = [{"id": "1", "role": "user", "content": "a"}]
    start = {"flowId": "ask", "variables": variables, "chatId": "c", "histories": said, "timezone": "UTC"}
    send = {"operation": "SEND", "confirmId": task, "action": "none", "data": {}, "comment": "a"}
    signal = {"name": "go", "payload": {"a": 1}, "processInstId": root}
    run = {
        "threadId": "t",
        "runId": "r",
        "messages": said,
        "state": variables,
        "forwardedProps": {"variables": {}},
    }
    resume = [{"interruptId": f"{root}:1:{task}", "status": "cancelled", "payload": {"action": "none"}}]
    bodies = [
        ("/v1/instances", start),
        (f"/v1/instances/{root}/operations", send),
        ("/v1/signals", signal),
        ("/v1/session", {"token": "a"}),
        ("/v1/agui/ask", run),
        ("/v1/agui/ask", run | {"resume": resume}),
    ]
    source, link = (FLOWS / "scene.yaml").read_bytes(), server.engine.vault.link(file["key"])
    headers = ("Cookie: trioflow=a; b=c", "X-Trioflow-User: admin", "X-Trioflow-Roles: admin", "Accept: */*")
    requests = [
        get_request("/v1/instances?status=paused&limit=5&cursor=ff", *headers),
        get_request(f"/v1/tasks?cursor=1.{task}", "Origin: http://localhost"),
        get_request(f"/v1/instances/{root}.1/events?after=1", "Last-Event-ID: 2"),
        get_request(f"/v1/vfs/process-inst/{root}/activities/report/history.json"),
        get_request(link.removeprefix(server.url), "Range: bytes=0-1"),
        get_request("/lib/api.js", 'If-None-Match: W/"a"'),
        post_head(
            "/v1/files", len(FORM), "Content-Type: multipart/form-data; boundary=b", "Idempotency-Key: k"
        )
        + FORM,
        post_head("/v1/flows/scene?dryRun=true", len(source)).replace(b"POST", b"PUT") + source,
    ]
    commands = [
        {"command": "start", "body": start, "idempotencyKey": "k"},
        {"command": "operate", "params": {"id": root}, "body": send},
        {"command": "signal", "body": signal},
        {"command": "listInstances", "params": {"flowId": "ask", "limit": 1, "cursor": "ff"}},
        {"command": "subscribe", "params": {"id": root, "after": 1}},
        {"command": "unsubscribe", "params": {"subscription": 1}},
        {"command": "deploy", "params": {"id": "scene", "dryRun": True}, "body": source.decode()},
    ]
    return requests, bodies, [{"id": 1, **command} for command in commands]


async def mangle(seed, count):
    """Returns the statuses that were seen."""
    rng, statuses = random.Random(seed), set()
    flows = [FLOWS / "ask.yaml", FLOWS / "scene.yaml"]
    async with serving(flows, stall_seconds=0.05, idle_seconds=0.05) as server:
        server.http.headers["Connection"] = "close"
        requests, bodies, _ = await samples(server)
        for _ in range(count):
            path, body = rng.choice(bodies)
            content = mangled_json(rng, body)
            for request in (
                post_head(path, len(content)) + content,
                mangled_bytes(rng, rng.choice(requests)),
            ):
                with contextlib.suppress(trio.BrokenResourceError):
                    async with await server.raw(request) as stream:
                        reply = await stream.receive_some()
                        assert reply[9:10] != b"5" or reply[9:12] in (b"501", b"505"), request[:2000]
                        statuses.add(reply[9:12].decode())
    async with serving(flows) as server, server.socket() as socket:
        _, _, commands = await samples(server)
        for _ in range(count):
            await socket.connection.send_message(message := mangled_json(rng, rng.choice(commands)))
            while (answer := await socket.receive())["type"] not in ("reply", "problem"):
                pass
            status = answer.get("problem", answer)["status"]
            assert status < 500, message[:2000]
            statuses.add(f"ws {status}")
    return statuses


async def test_no_mangled_request_or_message_breaks_the_server(caplog):
    assert await mangle(0, 300) >= {"200", "201", "400", "404", "422", "ws 200", "ws 400", "ws 422"}
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
