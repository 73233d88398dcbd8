"""Who sees which instance of a family, on every interface, and in whose name a token acts."""

import json
from contextlib import asynccontextmanager

import pytest

from tests.runtime.conftest import database_url, postgres, storage
from tests.server.support import events_in, eventually, refusal, serving
from tests.support import child, event, flow, group, human, work
from trioflow import Caller
from trioflow_server.client import connect

__all__ = ["database_url", "postgres", "storage"]

OPERATIONS = ["WITHDRAW", "PAUSE", "TERMINATE"]
SKILLS = """
import trioflow

@trioflow.skill
async def write(ctx, text):
    await ctx.write_file("own.txt", text)
"""
FAMILY = [
    flow(
        "start > write > each > sign > end",
        {
            "write": work(skill="write", text="salaries"),
            "each": child("EACH", items=["bob", "carol"], input={"who": "{{ item }}"}, concurrency=2),
            "sign": human(assignees=["role:board"]),
        },
    ),
    flow(
        "start > write > call > review > confirm > end",
        {
            "write": work(skill="write", text="for {{ who }}"),
            "call": child(flow="leaf"),
            "review": human(assignees=["{{ who }}"], operations=OPERATIONS),
            "confirm": human(assignees=["{{ who }}"], operations=OPERATIONS),
        },
        id="child",
        variables={"who": {}},
    ),
    flow("start > write > end", {"write": work(skill="write", text="leaf")}, id="leaf"),
    flow(
        "start > desk > wait > end",
        {
            "desk": group("start2 > review > end2", {"review": human(assignees=["role:finance"])}),
            "wait": event("WAIT", event="go", senders=["dana"]),
        },
        id="claim",
    ),
]


@asynccontextmanager
async def served(tmp_path, storage, flows=FAMILY):
    for each in flows:
        (tmp_path / f"{each.name}.json").write_text(each.text)
    (tmp_path / "skills.py").write_text(SKILLS)
    async with serving(tmp_path, auth=True, **storage.options) as server:
        yield server


async def open_tasks(server, root, count):
    async def opened():
        tasks = (await server.state(root))["tasks"]
        return len(tasks) == count and {task["assignees"][0]: task for task in tasks}

    return await eventually(opened)


async def operate(server, instance_id, headers, operation="SEND", task=None, **more):
    body = {"operation": operation, "confirmId": task and task["confirmId"], **more}
    return await server.post(f"/v1/instances/{instance_id}/operations", json=body, headers=headers)


async def sees(server, headers, instance_id):
    """Every way to read an instance must give the same verdict."""
    paths = ["instance.json", "definition.json", "operations.json", "activities/write/history.json"]
    urls = [f"/v1/vfs/process-inst/{instance_id}/{path}" for path in (*paths, "files/own.txt")]
    statuses = set()
    for url in (*urls, f"/v1/instances/{instance_id}", f"/v1/instances/{instance_id}/events"):
        async with server.http.stream("GET", url, headers=headers) as response:
            statuses.add(response.status_code)
    async with server.socket(headers) as socket:
        for command in ("getInstance", "subscribe"):
            answer = await socket.ask(command, params={"id": instance_id})
            statuses.add(answer.get("problem", answer)["status"])
    assert statuses in ({200}, {403}), (instance_id, statuses)
    return statuses == {200}


async def listed(server, headers):
    return [
        each["processInstId"] for each in (await server.get("/v1/instances", headers=headers)).json()["items"]
    ]


async def test_the_assignee_of_a_child_sees_only_that_child_and_its_descendants(tmp_path, storage):
    async with served(tmp_path, storage) as server:
        ann, bob, carol = [await server.bearer(name) for name in ("ann", "bob", "carol")]
        board = await server.bearer("eve", "board")
        root = await server.start("main", ann)
        tasks = await open_tasks(server, root, 2)
        his, hers = tasks["bob"]["processInstId"], tasks["carol"]["processInstId"]
        his_leaf, her_leaf = [
            (await server.state(each))["children"][0]["processInstId"] for each in (his, hers)
        ]
        everything = [root, his, his_leaf, hers, her_leaf]

        async def seen_by(headers):
            return [each for each in everything if await sees(server, headers, each)]

        assert await seen_by(bob) == [his, his_leaf]
        assert not await sees(server, board, root)
        assert not await sees(server, bob, f"{root}.999")
        disguised = f"{his}.{hers.rpartition('.')[2]}"
        assert refusal(await server.get(f"/v1/instances/{disguised}", headers=bob))[0] == 404
        assert [await listed(server, each) for each in (ann, bob, board)] == [[root], [], []]
        inbox = (await server.get("/v1/tasks", headers=bob)).json()["items"]
        assert [each["processInstId"] for each in inbox] == [his]
        for headers, expected in ((ann, True), (bob, False)):
            assert (await server.get(f"/v1/instances/{his}", headers=headers)).json()[
                "canSeeParent"
            ] is expected

        for _ in range(2):
            await operate(server, hers, carol, task=(await open_tasks(server, root, 2))["carol"])
        for _ in range(2):
            await operate(server, his, bob, task=(await open_tasks(server, root, 1))["bob"])
        assert "role:board" in await open_tasks(server, root, 1)
        assert await seen_by(bob) == [his, his_leaf]
        assert await seen_by(board) == everything
        assert [await listed(server, each) for each in (bob, board)] == [[], [root]]
        stream = await server.get(f"/v1/instances/{his}/events", headers=bob)
        assert {each["processInstId"] for each in events_in(stream.text)} == {his, his_leaf}


async def test_operations_and_their_refusals_show_nothing_of_a_parent_or_a_sibling(tmp_path, storage):
    async with served(tmp_path, storage) as server:
        bob, carol = await server.bearer("bob"), await server.bearer("carol")
        root = await server.start("main")
        tasks = await open_tasks(server, root, 2)
        his, hers = tasks["bob"]["processInstId"], tasks["carol"]["processInstId"]

        async def pry():
            replies = [await operate(server, each, bob, task=tasks["carol"]) for each in (root, hers, his)]
            assert [refusal(each)[0] for each in replies] == [403, 403, 404]
            assert not any("carol" in each.text for each in replies)

        await pry()
        assert (await operate(server, hers, carol, task=tasks["carol"])).status_code == 200
        await pry()
        for operation in ("PAUSE", "TERMINATE"):
            for task in (None, tasks["bob"]):
                assert refusal(await operate(server, root, bob, operation, task))[0] == 403
        resume = [{"interruptId": f"{root}:1:{tasks['bob']['confirmId']}", "status": "resolved"}]
        body = {"threadId": "t", "runId": "r", "resume": resume}
        assert refusal(await server.post("/v1/agui/main", json=body, headers=bob))[0] == 403

        # The root's id still serves for his own task, and the reply is then the child's state.
        keyed = bob | {"Idempotency-Key": "once"}
        first, repeat = [(await operate(server, root, keyed, task=tasks["bob"])).json() for _ in range(2)]
        assert first == repeat
        assert first["processInstId"] == his
        assert "carol" not in json.dumps(first)
        assert refusal(await operate(server, root, bob, task=tasks["bob"])) == (409, "task_closed")
        recalled = await operate(server, root, bob, "WITHDRAW", tasks["bob"], recall=True)
        assert recalled.json()["processInstId"] == his
        assert (await operate(server, his, bob, "TERMINATE")).json()["status"] == "terminated"


@pytest.mark.parametrize(
    ("roles", "sent", "outcome"),
    [
        ([], {"User": "dana"}, 403),
        (["admin"], {"User": "dana"}, 403),
        (["finance"], {"Roles": "finance"}, 403),
        (["impersonator"], {"User": "dana", "Roles": "admin"}, 403),
        (["impersonator", "finance"], {"Roles": "finance"}, 422),
        (["impersonator"], {"User": "role:finance"}, 422),
        (["impersonator"], {"User": "admin"}, []),
        (["impersonator", "finance", "admin"], {"User": "dana"}, ["finance"]),
        (["impersonator", "finance", "admin"], {"User": "dana", "Roles": "admin"}, ["admin"]),
        (["impersonator", "finance"], {"User": "dana", "Roles": ""}, []),
    ],
)
async def test_a_token_acts_for_a_user_only_as_an_impersonator_and_within_its_roles(roles, sent, outcome):
    async with serving(auth=True) as server:
        headers = await server.bearer("portal", *roles) | {f"X-Trioflow-{k}": v for k, v in sent.items()}
        response = await server.get("/v1/session", headers=headers)
        if isinstance(outcome, int):
            assert refusal(response)[0] == await server.handshake_status(headers) == outcome
        else:
            session = response.json()
            assert (session["user"], session["roles"]) == (sent["User"], outcome)
            assert session["impersonator"] == "portal"


@pytest.mark.parametrize("websocket", [False, True])
async def test_history_keeps_both_names(tmp_path, storage, websocket):
    async with served(tmp_path, storage) as server:
        token = (await server.bearer("门户", "impersonator", "finance"))["Authorization"].split()[1]
        async with (
            connect(server.url, token, acting_for="张三", websocket=websocket) as starter,
            connect(server.url, token, acting_for=Caller("dana", ("finance",)), websocket=websocket) as dana,
        ):
            root = await starter.start("claim")
            await starter.operate(root, "PAUSE")
            state = await starter.operate(root, "RESUME")
            assert (state.started_by, state.impersonator) == ("张三", "门户")
            await dana.operate(root, "SEND", confirm_id=state.tasks[0].confirm_id)
            await dana.signal("go", instance_id=root)

        async def read(path):
            return (await server.get(f"/v1/vfs/process-inst/{root}/{path}.json")).json()

        records = [
            *await read("operations"),
            *(await read("activities/review/history"))["operations"],
            (await read("activities/desk/history"))["audit"][-1],
            await read("activities/wait/history"),
            *(each for each in await server.events(root) if each["eventType"] == "human_operation"),
        ]
        assert [each["by"] for each in records] == ["张三"] * 2 + ["dana"] * 3 + ["张三"] * 2 + ["dana"]
        assert {each["impersonator"] for each in records} == {"门户"}


async def upload(server, headers):
    return (await server.post("/v1/files", files={"file": ("a.txt", b"text")}, headers=headers)).json()


async def test_the_assignee_of_a_child_gets_no_link_by_naming_the_parents_upload(tmp_path, storage):
    files = {"type": "file"}
    form = human(assignees=["bob"], fields={"files": files, "object": {"type": "object"}, "any": {}})
    flows = [
        flow(
            "start > call > end",
            {"call": child(input={"shared": "{{ shared }}"})},
            variables={"private": files, "shared": files},
        ),
        flow(
            "start > ask > wait > end",
            {"ask": form, "wait": event("WAIT", event="go", senders=["bob", "scanner"])},
            id="child",
            variables={"shared": files},
        ),
    ]
    async with served(tmp_path, storage, flows) as server:
        ann, bob, scanner = [await server.bearer(name) for name in ("ann", "bob", "scanner")]
        private, shared, his = [await upload(server, each) for each in (ann, ann, bob)]
        root = await server.start("main", ann, private=[private], shared=[shared])
        task, key = (await open_tasks(server, root, 1))["bob"], private["key"]
        link = (await server.state(root))["variables"]["private"][0]["url"]
        escaped = json.dumps(private).replace(key, "".join(f"\\u{ord(each):04x}" for each in key))
        for answer in (
            {"data": {"files": [private]}},
            {"data": {"files": [f"https://elsewhere.example/v1/files/{key}"]}},
            {"data": {"any": private}},
            {"data": {"object": escaped}},
            {"comment": link},
            {"data": {"any": f"files%2F{key}%3Fsignature%3D1.{'A' * 43}"}},
            {"data": {"any": f"\n{key}"}},
            {"data": {"any": "-".join(key.upper())}},
            {"data": {"any": key[:20]}},
            {"data": {"any": key[10:]}},
            {"data": {"any": {"first": key[:11], "second": key[11:22], "third": key[22:]}}},
        ):
            assert refusal(await operate(server, root, bob, task=task, **answer))[0] == 422
        assert (await operate(server, root, bob, task=task, data={"files": [shared, his]})).status_code == 200
        signal = {"name": "go", "payload": private, "processInstId": root}
        for headers, status in ((bob, 422), (scanner, 202)):
            assert (await server.post("/v1/signals", json=signal, headers=headers)).status_code == status


async def test_an_upload_and_a_deployment_keep_both_names(caplog):
    caplog.set_level("INFO", "trioflow")
    async with serving(auth=True) as server:
        headers = await server.bearer("portal", "impersonator", "admin")
        headers |= {"X-Trioflow-User": "dana", "X-Trioflow-Roles": "admin"}
        file = await server.engine.files.find((await upload(server, headers))["key"])
        assert (file.owner, file.impersonator) == ("dana", "portal")
        await server.put("/v1/flows/main", content=flow("start > end").text, headers=headers)
        record = json.loads(await server.engine.store.record("flow", "main"))
        assert (record["by"], record["impersonator"]) == ("dana", "portal")
        assert "dana, through portal, deployed the flow main." in caplog.text
