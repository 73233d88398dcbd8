import json
from uuid import uuid4

import pytest
from trio_websocket import ConnectionClosed

from tests.server.support import FLOWS, get_request, read_until, refusal, serving
from tests.support import flow
from trioflow import Caller
from trioflow.store.interface import IndexChanges, OutboxRow, StoreError, Write
from trioflow_server.api import ENDPOINTS
from trioflow_server.app import create_app
from trioflow_server.auth.tokens import Tokens
from trioflow_server.http.endpoints import PATH_VALUE
from trioflow_server.service import Service
from trioflow_server.settings import ServerSettings

ROLES = {"admin": ["admin"], "alice": [], "bob": [], "carol": [], "scraper": ["monitor"], "stranger": []}
"""Alice starts every instance, Bob is the assignee, and Carol is a signal's sender."""
USERS, ADMINS, VIEWERS = set(ROLES), {"admin"}, {"admin", "alice", "bob"}
EVERYONE = USERS | {None}


async def asking(server, alice):
    instance_id, confirm_id = await server.paused(headers=alice)
    return {"id": instance_id, "confirm": confirm_id}


async def ended(server, alice):
    made = await asking(server, alice)
    await server.approve(made["id"], made["confirm"])
    return made


async def waiting(server, alice):
    return {"id": await server.start("wait", alice)}


async def nothing(server, alice):
    return {}


async def uploaded(server, alice):
    key = (await server.post("/v1/files", files={"file": ("a", b"a")}, headers=alice)).json()["key"]
    return {"key": key, "signature": server.engine.vault.signature(key)}


async def held_by_admin(server, alice):
    made = await asking(server, alice)
    await server.post(f"/v1/instances/{made['id']}/operations", json={"operation": "PAUSE"})
    return made


async def a_batch(server, alice):
    return {"id": (await server.engine.start_batch({"flowId": "none"}, "PAUSE")).id}


async def a_backlog(server, alice):
    root = uuid4().hex
    row = OutboxRow("old", f"evt_{root}", root, 0, 0)
    await server.engine.store.commit([Write(root, 1, 0, b"[]", b"", indexes=IndexChanges(outbox=[row]))])
    return {}


async def a_version(server, alice):
    return {"version": server.engine.flows.program("talk").version}


async def a_chat(server, alice):
    await server.http.put("/v1/flows/chatting", content=flow("start > end", id="chatting", chat={}).text)
    body = {"flowId": "chatting", "chatId": uuid4().hex, "variables": {"message": "Hello"}}
    (await server.post("/v1/instances", json=body, headers=alice)).raise_for_status()
    return {"id": body["chatId"]}


VERSION = {"id": "talk", "version": "$version"}
ONE, SOURCE = {"id": "$id"}, (FLOWS / "talk.yaml").read_text()
RIGHTS = [
    ("start", nothing, {}, {"flowId": "wait"}, USERS),
    ("listInstances", nothing, {}, None, USERS),
    ("listTasks", nothing, {}, None, USERS),
    ("countInstances", nothing, {}, None, USERS),
    ("countTasks", nothing, {}, None, USERS),
    ("startBatch", nothing, {}, {"filter": {"flowId": "none"}, "operation": "PAUSE"}, ADMINS),
    ("getBatch", a_batch, ONE, None, ADMINS),
    ("listBatches", nothing, {}, None, ADMINS),
    ("cancelBatch", a_batch, ONE, None, ADMINS),
    ("followTasks", nothing, {}, None, USERS),
    ("listWebhooks", nothing, {}, None, ADMINS),
    *((name, a_backlog, {"name": "old"}, None, ADMINS) for name in ("retryWebhook", "discardWebhook")),
    ("getInstance", asking, ONE, None, VIEWERS),
    ("subscribe", ended, ONE, None, VIEWERS),
    (
        "operate",
        asking,
        ONE,
        {"operation": "SEND", "confirmId": "$confirm", "action": "reject"},
        {"admin", "bob"},
    ),
    ("operate", asking, ONE, {"operation": "PAUSE"}, {"admin", "alice"}),
    ("operate", asking, ONE, {"operation": "TERMINATE"}, {"admin", "alice"}),
    ("operate", held_by_admin, ONE, {"operation": "RESUME"}, ADMINS),
    ("archive", ended, ONE, None, ADMINS),
    ("migrate", asking, ONE, {}, ADMINS),
    ("fork", ended, ONE, {"from": "report"}, ADMINS),
    ("listVersions", nothing, {"id": "talk"}, None, USERS),
    ("getVersion", a_version, VERSION, None, USERS),
    ("compareVersions", a_version, VERSION, None, USERS),
    ("deployVersion", a_version, VERSION, None, ADMINS),
    ("listChats", nothing, {}, None, USERS),
    *((name, a_chat, ONE, None, {"admin", "alice"}) for name in ("getChat", "followChat", "deleteChat")),
    ("listAssignees", asking, ONE, None, ADMINS),
    ("signal", waiting, {}, {"name": "go", "processInstId": "$id"}, {"admin", "carol"}),
    ("signal", nothing, {}, {"name": "go"}, ADMINS),
    *(
        ("readPath", asking, {"path": f"process-inst/$id/{path}"}, None, VIEWERS)
        for path in (
            "instance.json",
            "operations.json",
            "activities/report/history.json",
            "files/report.html",
            "runs/report-2/files/report.html",
        )
    ),
    ("readPath", nothing, {"path": "process-def/ask/definition.json"}, None, USERS),
    ("listFlows", nothing, {}, None, USERS),
    ("getFlow", nothing, {"id": "ask"}, None, USERS),
    ("listEventTypes", nothing, {}, None, USERS),
    ("deploy", nothing, {"id": "talk"}, SOURCE, ADMINS),
    ("deploy", nothing, {"id": "talk", "dryRun": "true"}, SOURCE, ADMINS),
    ("verify", nothing, {"id": "talk"}, SOURCE, ADMINS),
    ("upload", nothing, {}, None, USERS),
    ("download", uploaded, {"key": "$key", "signature": "$signature"}, None, EVERYONE),
    ("runAgent", nothing, {"flowId": "talk"}, {"threadId": "t", "runId": "r"}, USERS),
    ("getSession", nothing, {}, None, USERS),
    ("signIn", nothing, {}, {"token": "$token"}, USERS),
    ("signOut", nothing, {}, None, EVERYONE),
    ("healthz", nothing, {}, None, EVERYONE),
    ("readyz", nothing, {}, None, EVERYONE),
    ("metrics", nothing, {}, None, {"admin", "scraper"}),
]


def filled(template, values):
    text = json.dumps(template)
    for name, value in values.items():
        text = text.replace(f"${name}", value)
    return json.loads(text)


async def over_http(server, headers, endpoint, params, body):
    path = PATH_VALUE.sub(lambda name: params.pop(name[1]), endpoint.path)
    content = {"content": body} if isinstance(body, str) else {"json": body}
    if endpoint.name == "upload":
        content = {"files": {"file": ("a", b"a")}}
    request = server.http.build_request(endpoint.method, path, params=params, **content)
    del request.headers["Authorization"]
    request.headers.update(headers)
    response = await server.http.send(request, stream=True)
    # These streams have no end to wait for.
    await (response.aclose() if endpoint.name in ("followChat", "followTasks") else response.aread())
    server.http.cookies.clear()
    return response.status_code


async def over_websocket(server, headers, endpoint, params, body):
    if not headers:
        return await server.handshake_status(headers)
    async with server.socket(headers) as socket:
        answer = await socket.ask(endpoint.name, params=params, body=body)
    return answer.get("problem", answer)["status"]


@pytest.mark.parametrize("ask", [over_http, over_websocket])
async def test_who_may_do_what(ask):
    async with serving(auth=True) as server:
        headers = {user: await server.bearer(user, *roles) for user, roles in ROLES.items()} | {None: {}}
        for name, prepare, params, body, allowed in RIGHTS:
            if ask is over_websocket and ENDPOINTS[name].http_only:
                continue
            values = None
            for user, given in headers.items():
                values = values or await prepare(server, headers["alice"])
                values["token"] = given.get("Authorization", "Bearer tf_guess").split()[1]
                status = await ask(server, given, ENDPOINTS[name], *filled([params, body], values))
                wanted = range(200, 300) if user in allowed else [401 if user is None else 403]
                assert status in wanted, (name, params, body, user)
                if user in allowed and ENDPOINTS[name].method in ("POST", "DELETE"):
                    values = None


async def test_the_table_of_rights_leaves_no_route_out():
    async with serving() as server:
        app = create_app(Service(server.engine, ServerSettings(), auth=True, simulated_model=False))
    routes = {rule.endpoint.partition("/")[0] for rule in app.url_map.iter_rules()}
    assert routes == {row[0] for row in RIGHTS} | {"websocket", "console", "openapi"}


async def test_lists_keys_and_uploads_are_each_users_own():
    async with serving(auth=True) as server:
        users = {user: await server.bearer(user) for user in ("alice", "bob", "stranger")}
        same_key = {"Idempotency-Key": "1"}
        asked, _ = await server.paused(headers=users["alice"] | same_key)
        other = await server.start("wait", users["stranger"] | same_key)
        for user, instances, tasks in (
            ("alice", [asked], []),
            ("bob", [asked], [asked]),
            ("stranger", [other], []),
        ):
            for path, wanted in (("/v1/instances", instances), ("/v1/tasks", tasks)):
                items = (await server.get(path, headers=users[user])).json()["items"]
                assert [item["processInstId"] for item in items] == wanted
        file = {"key": (await uploaded(server, users["alice"]))["key"]}
        body = {"flowId": "ask", "variables": {"papers": [file]}}
        assert refusal(await server.post("/v1/instances", json=body, headers=users["bob"]))[0] == 422


async def test_only_without_auth_do_callers_name_themselves():
    named = {"X-Trioflow-User": "张三".encode(), "X-Trioflow-Roles": "finance, admin"}
    async with serving() as server:
        assert (await server.get("/v1/session")).json()["roles"] == ["admin"]
        session = (await server.get("/v1/session", headers=named)).json()
        assert (session["user"], session["roles"], session["auth"]) == ("张三", ["finance", "admin"], False)
        assert (await server.get("/v1/session", headers={"X-Trioflow-User": "bob"})).json()["roles"] == []
    async with serving(auth=True) as server:
        bob = await server.bearer("bob")
        assert refusal(await server.get("/v1/session", headers=named | bob)) == (403, "impersonation_refused")
        session = (await server.get("/v1/session", headers=bob)).json()
        assert (session["user"], session["roles"], session["auth"]) == ("bob", [], True)


async def test_a_browser_exchanges_its_token_for_a_cookie():
    async with serving(auth=True) as server:
        token = server.http.headers.pop("Authorization").split()[1]
        assert (await server.get("/v1/session")).headers["WWW-Authenticate"] == "Bearer"
        cookie = (await server.post("/v1/session", json={"token": f" {token}\n"})).headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and "Secure" not in cookie
        assert (await server.get("/v1/session")).json()["user"] == "admin"
        async with server.socket({"Cookie": cookie.partition(";")[0]}) as socket:
            assert (await socket.ask("getSession"))["body"]["user"] == "admin"
        await server.http.delete("/v1/session")
        assert refusal(await server.get("/v1/session")) == (401, "unauthenticated")
        behind_tls = {"Origin": server.url.replace("http", "https")}
        response = await server.post("/v1/session", json={"token": token}, headers=behind_tls)
        assert "Secure" in response.headers["Set-Cookie"]


async def test_a_revoked_or_expired_token_stops_working_and_its_streams_end():
    async with serving(auth=True, keep_alive_seconds=0.05) as server:
        tokens, alice = Tokens(server.engine.store), await server.bearer("alice")
        expired = {"Authorization": f"Bearer {await tokens.create(Caller('alice'), 0)}"}
        assert "expired" in (await server.get("/v1/tasks", headers=expired)).text
        path = f"/v1/instances/{await server.start('wait', alice)}/events"
        request = get_request(path, f"Authorization: {alice['Authorization']}", "Connection: close")
        async with await server.raw(request) as stream, server.socket(alice) as socket:
            await read_until(stream, b"flow_start")
            await tokens.revoke(alice["Authorization"].split()[1])
            assert refusal(await server.get("/v1/tasks", headers=alice)) == (401, "invalid_token")
            assert b"no longer valid" in await read_until(stream)
            with pytest.raises(ConnectionClosed) as closed:
                await socket.receive()
            assert closed.value.reason.code == 1008


async def test_a_websocket_command_is_refused_as_soon_as_its_token_is_revoked():
    async with serving(auth=True) as server, server.socket(alice := await server.bearer("alice")) as socket:
        await Tokens(server.engine.store).revoke(alice["Authorization"].split()[1])
        assert (await socket.ask("start", body={"flowId": "talk"}))["problem"]["status"] == 401


async def test_without_auth_only_a_loopback_host_is_answered():
    async with serving() as server:
        for host in ("localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:8600"):
            assert (await server.get("/v1/tasks", headers={"Host": host})).status_code == 200
        for host in ("site.example", "localhost.site.example", "127.0.0.1.site.example:80", "[", ""):
            for path in ("/v1/tasks", "/"):
                assert refusal(await server.get(path, headers={"Host": host})) == (403, "foreign_host")
    async with serving(auth=True) as server:
        assert (await server.get("/v1/tasks", headers={"Host": "site.example"})).status_code == 200


@pytest.mark.parametrize("auth", [False, True])
async def test_a_foreign_origin_is_refused_unless_it_is_configured(auth):
    async with serving(auth=auth, cors_origins=["https://App.example/"]) as server:
        for origin in (
            "https://site.example",
            "null",
            "http://127.0.0.1:1",
            "https://app.example.site.example",
        ):
            response = await server.post("/v1/instances", json={"flowId": "talk"}, headers={"Origin": origin})
            assert refusal(response) == (403, "foreign_origin")
            assert "Access-Control-Allow-Origin" not in response.headers
            assert await server.handshake_status({"Origin": origin, **await server.bearer("bob")}) == 403
        assert (await server.get("/v1/instances", headers={"Origin": server.url})).json()["items"] == []

        server.http.headers.pop("Authorization", None)
        friend = {"Origin": "https://app.example"}
        preflight = await server.http.options("/v1/flows/ask", headers=friend)
        assert preflight.is_success and "Idempotency-Key" in preflight.headers["Access-Control-Allow-Headers"]
        for response in (preflight, await server.get("/v1/instances/nothing", headers=friend)):
            assert response.headers["Access-Control-Allow-Origin"] == "https://app.example"


async def test_while_the_store_is_down_nobody_gets_in_or_learns_where_it_is(monkeypatch):
    async def fail(*_):
        raise StoreError("No answer from 127.0.0.1:5432")

    async with serving(auth=True) as server:
        path = f"/v1/instances/{await server.start('wait')}/events"
        for method in ("record", "alarms"):
            monkeypatch.setattr(server.engine.store, method, fail)
        replies = [await server.get(each) for each in ("/v1/tasks", "/readyz", path)]
        assert [reply.status_code for reply in replies] == [503, 503, 200]
        assert "retry: " in replies[2].text and "data:" not in replies[2].text
        assert not any("5432" in reply.text for reply in replies)
