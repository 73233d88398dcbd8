"""`trioflow serve` and `trioflow demo` as processes: killed, stopped, and short of disk."""

import json
import re
import resource
import stat

import pytest
import trio

from tests.server.process import ServerProcess
from tests.server.support import (
    FLOWS,
    Api,
    assert_whole,
    events_in,
    eventually,
    get_request,
    http_client,
    in_thread,
    read_until,
    refusal,
)
from trioflow_server.client import connect


def settings_file(folder, **server):
    path = folder / "settings.toml"
    path.write_text(
        "[server]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in server.items())
    )
    return path


async def test_the_demo_runs_through_a_task_a_kill_and_an_escalation(tmp_path):
    with ServerProcess("demo", "--data", tmp_path) as process:
        async with http_client(process.url) as http:
            api = Api(process.url, http)
            assert (await api.get("/v1/session")).json()["simulatedModel"]
            assert len((await api.get("/v1/flows")).json()["items"]) >= 3
            [started] = (await api.get("/v1/instances")).json()["items"]
            instance_id = started["processInstId"]
            [task] = (await api.until(instance_id, "paused"))["tasks"]
            await api.approve(instance_id, task["confirmId"])
            process.kill()
            await in_thread(process.start)
            [task] = (await api.until(instance_id, "paused"))["tasks"]
            assert task["escalation"]["reasonCode"] == "no_route_matched"
            mend = {
                "operation": "INTERVENE_EXCEPTION",
                "confirmId": task["confirmId"],
                "variables": {"currency": "EUR"},
            }
            await api.post(f"/v1/instances/{instance_id}/operations", json=mend)
            assert_whole(events := await api.events(instance_id))
            assert events[-2]["result"]["paid"] == 720
            assert len((await api.get("/v1/instances")).json()["items"]) == 1


async def test_after_kill_9_both_kinds_of_client_resume_with_no_gap_and_no_repeat(tmp_path):
    with ServerProcess("serve", FLOWS, "--data", tmp_path) as process:
        token_file = tmp_path / "admin.token"
        assert str(token_file) in process.output and stat.S_IMODE(token_file.stat().st_mode) == 0o600
        token = token_file.read_text().strip()
        seen, midway = {False: [], True: []}, {False: trio.Event(), True: trio.Event()}

        async def follow(websocket):
            async with (
                connect(process.url, token, websocket=websocket) as own,
                own.events(instance_id) as events,
            ):
                async for event in events:
                    seen[websocket] += [event] if event.seq else []
                    if event.seq == 30:
                        midway[websocket].set()

        async with connect(process.url, token) as client, trio.open_nursery() as nursery:
            instance_id = await client.start("talk", {"tokens": 150, "pause": 0.005})
            for websocket in seen:
                nursery.start_soon(follow, websocket)
            for reached in midway.values():
                await reached.wait()
            process.kill()
            nursery.start_soon(in_thread, process.start)
            assert await client.result(instance_id) == 150
            async with client.events(instance_id) as events:
                stored = [event async for event in events]
        assert seen[False] == seen[True] == stored
        assert [event.seq for event in stored] == list(range(1, len(stored) + 1))
        assert {event.attempt for event in stored if event.event_type == "flow_token"} == {1, 2}
        assert "token" not in process.output
        assert [path for path in tmp_path.iterdir() if token.encode() in path.read_bytes()] == [token_file]


async def test_sigterm_with_500_streams_one_of_them_stalled(tmp_path):
    settings = settings_file(tmp_path, shutdown_seconds=1, stall_seconds=600, access_log=True)

    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    arguments = ("serve", FLOWS, "--data", tmp_path / "data", "--no-auth", "--settings", settings)
    with ServerProcess(*arguments, preexec_fn=few_descriptors) as process:
        async with http_client(process.url) as http:
            api = Api(process.url, http)
            big, _ = await api.paused(note="x" * 3_000_000)
            instance_id, confirm_id = await api.paused()
            stalled = await api.raw(get_request(f"/v1/instances/{big}/events"), small_buffer=True)
            request = get_request(f"/v1/instances/{instance_id}/events?after=0").replace(b"1.1", b"1.0")
            streams = [await api.raw(request) for _ in range(499)]
            await api.until_metric("trioflow_open_streams", 500)

            assert await in_thread(process.stop, timeout=10) == 0
            texts = [(await read_until(stream)).decode().partition("\r\n\r\n")[2] for stream in streams]
            for stream in (stalled, *streams):
                await stream.aclose()
            assert all(re.search(r"\nretry: \d+\n\n$", text) for text in texts)
            before = events_in(texts[0])
            assert all(events_in(text) == before for text in texts)

            await in_thread(process.start)
            await api.approve(instance_id, confirm_id)
            assert_whole(before + await api.events(instance_id, headers={"Last-Event-ID": str(len(before))}))
        records = [json.loads(line) for line in process.log.splitlines()]
        assert {record["level"] for record in records} == {"info"} and "after=" not in process.log
        assert sum(record.get("path") == f"/v1/instances/{instance_id}/events" for record in records) == 500


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process's files")
async def test_a_full_disk_refuses_work_loses_nothing_and_passes_with_no_restart(tmp_path):
    with ServerProcess("serve", FLOWS, "--data", tmp_path, "--no-auth") as process:
        async with http_client(process.url) as http:
            api = Api(process.url, http)
            instance_id, confirm_id = await api.paused()
            usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, usual[1]))
            key = {"Idempotency-Key": "approval"}
            assert refusal(await api.approve(instance_id, confirm_id, headers=key)) == (503, "unavailable")
            assert refusal(await api.post("/v1/instances", json={"flowId": "talk"}))[0] == 503
            assert refusal(await api.post("/v1/files", files={"file": ("a", bytes(100_000))}))[0] == 503
            assert (await api.state(instance_id))["status"] == "paused"
            assert refusal(await api.get("/readyz"))[0] == 503
            assert (await api.get("/healthz")).status_code == 200

            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
            await eventually(lambda: is_ready(api))
            assert (await api.approve(instance_id, confirm_id, headers=key)).json()["result"] == "approve"
            assert_whole(await api.events(instance_id))
            assert len((await api.get("/v1/instances")).json()["items"]) == 1
        assert "Traceback" not in process.log


async def is_ready(api):
    return (await api.get("/readyz")).is_success


async def test_a_password_is_in_no_reply_log_line_or_stored_byte(tmp_path):
    password, settings = "open-sesame-7291", settings_file(tmp_path, access_log=True)
    with ServerProcess(
        "serve", FLOWS, "--data", tmp_path / "data", "--no-auth", "--settings", settings
    ) as process:
        async with http_client(process.url) as http:
            api = Api(process.url, http)
            instance_id, confirm_id = await api.paused(secret=password, note=f"It is {password}.")
            run = {"threadId": "t", "runId": "r", "state": {"secret": password}}
            replies = [
                await api.post("/v1/agui/ask", json=run),
                await api.post(
                    "/v1/instances", json={"flowId": "ask", "variables": {"secret": password, "papers": 1}}
                ),
                await api.approve(instance_id, confirm_id, headers={"Idempotency-Key": "a"}),
                await api.get(f"/v1/instances/{instance_id}/events"),
                await api.get(f"/v1/vfs/process-inst/{instance_id}/activities/review/history.json"),
            ]
            assert [reply.status_code for reply in replies] == [200, 422, 200, 200, 200]
            assert replies[2].json()["variables"]["note"].startswith("It is ")
        stored = [path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()]
        assert not any(
            password.encode() in each
            for each in (*stored, process.log.encode(), *(r.content for r in replies))
        )
