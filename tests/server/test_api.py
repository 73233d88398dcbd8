import codecs
import json

import pytest
import trio

from tests.server.support import FLOWS, STREAM, assert_whole, events_in, refusal, serving


async def test_an_instance_is_started_answered_read_and_archived():
    async with serving() as server:
        instance_id, confirm_id = await server.paused(note="你好")
        [task] = (await server.get("/v1/tasks")).json()["items"]
        assert (task["confirmId"], task["activityId"]) == (confirm_id, "review")
        assert refusal(await server.post(f"/v1/instances/{instance_id}/archive"))[0] == 409

        state = (await server.approve(instance_id, confirm_id)).json()
        assert (state["status"], state["result"], state["variables"]["note"]) == (
            "completed",
            "approve",
            "你好",
        )
        assert refusal(await server.approve(instance_id, confirm_id))[0] == 409

        history = await server.get(f"/v1/vfs/process-inst/{instance_id}/activities/review/history.json")
        assert history.json()["output"]["by"] == "admin"
        assert (await server.post(f"/v1/instances/{instance_id}/archive")).json()["status"] == "archived"
        [late] = await server.events(instance_id, params={"after": state["lastEventId"]})
        assert late["eventType"] == "flow_archived"


async def test_a_start_can_be_answered_with_its_stream():
    async with serving() as server:
        response = await server.post("/v1/instances", json={"flowId": "talk"}, headers=STREAM)
        assert_whole(events := events_in(response.text))
        state = (await server.get(response.url.join(response.headers["Location"]))).json()
        assert (state["processInstId"], state["result"]) == (events[0]["processInstId"], 3)


async def test_lists_are_filtered_and_paged():
    async with serving() as server:
        asking = {(await server.paused())[0] for _ in range(3)}
        await server.until(await server.start("talk"), "completed")

        async def all_of(path, key, **params):
            found, cursor = [], ""
            while cursor is not None:
                page = (await server.get(path, params={"limit": 2, "cursor": cursor, **params})).json()
                assert len(page["items"]) <= 2
                found += [item[key] for item in page["items"]]
                cursor = page["next"]
            return sorted(found)

        assert await all_of("/v1/instances", "processInstId", status="paused", flowId="") == sorted(asking)
        assert await all_of("/v1/instances", "status", flowId="talk") == ["completed"]
        assert await all_of("/v1/tasks", "processInstId") == sorted(asking)
        assert await all_of("/v1/flows", "flowId") == sorted(path.stem for path in FLOWS.glob("*.yaml"))


TAKEN = {"delivered": 1, "filtered": 0, "kept": False, "error": None}


async def test_a_signal_goes_to_one_instance_or_to_all():
    async with serving() as server:
        first, *others = [await server.start("wait") for _ in range(3)]
        response = await server.post("/v1/signals", json={"name": "go", "payload": 1, "processInstId": first})
        assert (response.status_code, response.json()) == (202, TAKEN)
        assert (await server.post("/v1/signals", json={"name": "go", "payload": 2})).json() == TAKEN | {
            "delivered": 2
        }
        assert [(await server.state(each))["result"] for each in (first, *others)] == [1, 2, 2]


async def test_every_post_honours_its_idempotency_key():
    async with serving() as server:

        async def twice(key, path, **options):
            replies = []

            async def post():
                replies.append(await server.post(path, headers={"Idempotency-Key": key}, **options))

            async with trio.open_nursery() as nursery:
                nursery.start_soon(post)
                nursery.start_soon(post)
            await post()
            assert replies[0].is_success and len({reply.text for reply in replies}) == 1, replies[-1].text
            return replies[0].json()

        instance_id = (await twice("a", "/v1/instances", json={"flowId": "ask"}))["processInstId"]
        [task] = (await server.until(instance_id, "paused"))["tasks"]
        answer = {"operation": "SEND", "confirmId": task["confirmId"], "action": "approve"}
        await twice("b", f"/v1/instances/{instance_id}/operations", json=answer)
        await twice("c", f"/v1/instances/{instance_id}/archive")
        await twice("d", "/v1/files", files={"file": ("a.txt", b"a")})
        await server.start("wait")
        assert await twice("e", "/v1/signals", json={"name": "go"}) == TAKEN
        assert len((await server.get("/v1/instances")).json()["items"]) == 2
        reused = await server.post("/v1/instances", json={"flowId": "talk"}, headers={"Idempotency-Key": "a"})
        assert refusal(reused) == (422, "idempotency_key_reused")


async def test_a_bad_request_is_told_its_cause_and_changes_nothing():
    deep = b'{"flowId":"ask","variables":{"note":' + b"[" * 100_000
    bodies = [
        (b"", 400, "not JSON"),
        (b"{'flowId': 'ask'}", 400, "not JSON"),
        (b'{"flowId":"\xff"}', 400, "UTF-8"),
        (deep, 400, "nested too deeply"),
        (b"{}", 422, "flowId"),
        (b'{"flowId":"ask","variabels":{}}', 422, "variabels"),
        (b'{"flowId":"asc"}', 404, "'ask'"),
        (b'{"flowId":"talk","variables":{"tokens":"12px"}}', 422, "tokens"),
        (b'{"flowId":"talk","timezone":"Mars/Olympus"}', 422, "Mars/Olympus"),
    ]
    paths = [
        ("/v1/instances?limit=0", 422, "limit"),
        ("/v1/instances?status=done", 422, "status"),
        ("/v1/instances?flowid=ask", 422, "flowid"),
        ("/v1/instances?flowId=%00", 422, "U+0000"),
        ("/v1/tasks?cursor=x", 422, "cursor"),
        ("/v1/instances/nothing/events", 404, "nothing"),
        ("/v1/vfs/..%2F..%2Fetc", 404, "path"),
        ("/v1/signals", 405, "method"),
        ("/v2", 404, "not found"),
    ]
    async with serving() as server:
        replies = [(await server.post("/v1/instances", content=body), *rest) for body, *rest in bodies]
        replies += [(await server.get(path), *rest) for path, *rest in paths]
        for response, status, words in replies:
            assert refusal(response)[0] == status and words in response.json()["detail"], response.text
        assert (await server.get("/v1/instances")).json()["items"] == []


async def test_a_body_may_have_a_byte_order_mark_and_any_content_type():
    async with serving() as server:
        body = codecs.BOM_UTF8 + json.dumps({"flowId": "talk"}).encode()
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        assert (await server.post("/v1/instances", content=body, headers=headers)).status_code == 201


@pytest.mark.parametrize("flow_id", ["ask", "审批"])
async def test_a_deployed_flow_serves_new_instances_and_survives_a_restart(tmp_path, flow_id):
    text = (FLOWS / "ask.yaml").read_text().replace("id: ask", f"id: {flow_id}").replace("Go on?", "Sure?")
    async with serving(data=tmp_path) as server:
        old, _ = await server.paused()
        before = (await server.get("/v1/flows")).json()
        checked = await server.put(f"/v1/flows/{flow_id}?dryRun=true", content=text)
        assert (await server.get("/v1/flows")).json() == before
        deployed = await server.put(f"/v1/flows/{flow_id}", content=codecs.BOM_UTF8 + text.encode())
        assert checked.json() == deployed.json()
    async with serving(data=tmp_path) as server:
        assert (await server.get(f"/v1/flows/{flow_id}")).json() == deployed.json()
        states = [await server.state(each) for each in (old, (await server.paused(flow_id))[0])]
        assert [state["tasks"][0]["config"]["prompt"] for state in states] == ["Go on?", "Sure?"]
        assert states[1]["processDefId"] == deployed.json()["processDefId"]


async def test_a_bad_flow_is_refused_with_each_problem_and_its_line():
    source = (FLOWS / "ask.yaml").read_text()
    async with serving() as server:
        response = await server.put("/v1/flows/ask", content=source.replace("write_report", "write_reprot"))
        assert refusal(response) == (422, "invalid_definition")
        [problem] = response.json()["problems"]
        assert problem["line"] == 8 and "'write_report'" in problem["message"]
        assert refusal(await server.put("/v1/flows/other", content=source))[0] == 422
        assert refusal(await server.put("/v1/flows/ask", content=source.encode("utf-16")))[0] == 400
        assert (await server.get("/v1/flows/ask")).json()["source"] == source


async def test_a_flow_lists_its_scene_events():
    async with serving() as server:
        assert "flow_db_check_wait" in (await server.get("/v1/flows/scene")).json()["sceneEvents"]
        assert "guard_escalation" in (await server.get("/v1/event-types")).json()


async def test_the_console_is_served_under_a_policy_and_is_cached():
    async with serving(auth=True) as server:
        del server.http.headers["Authorization"]
        page, script = await server.get("/"), await server.get("/lib/api.js")
        assert "<title>" in page.text and "script-src 'self';" in page.headers["Content-Security-Policy"]
        assert "javascript" in script.headers["Content-Type"]
        again = await server.get("/lib/api.js", headers={"If-None-Match": script.headers["ETag"]})
        assert (again.status_code, again.content) == (304, b"")
        assert (await server.get("/..%2Fapp.py")).status_code == 404
