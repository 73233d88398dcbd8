import base64
import json

import pytest
import trio

import trioflow
from tests.server.support import serving
from tests.store.conftest import database_url, postgres  # noqa: F401
from tests.support import flow, gives, human
from trioflow.cli import main
from trioflow_server.client import connect

KEY = base64.urlsafe_b64encode(bytes(32)).decode()
FIRST = flow("start > ask > end", {"ask": human(), "end": gives(1)})
SECOND = flow("start > check > end", {"check": human(), "end": gives(2)})


@pytest.mark.parametrize(("store", "websocket"), [("sqlite", False), ("postgres", True)])
async def test_versions_and_a_migration_across_a_restart(request, monkeypatch, tmp_path, store, websocket):
    where = {"data": tmp_path}
    if store == "postgres":
        monkeypatch.setenv("TRIOFLOW_SECRET_KEY", KEY)
        where = {"database": request.getfixturevalue("database_url")}
    renames = {"ask": "check"}
    async with serving(FIRST, **where) as server, connect(server.url, websocket=websocket) as client:
        instance_id = await client.start("main")
        [task] = (await client.state(instance_id)).tasks
        await client.deploy("main", SECOND.text)
        latest, first = await client.versions("main")
        assert (latest.latest, first.latest, first.deployed_at) == (True, False, None)
        changes = await client.compare_versions("main", first.version)
        assert [(each.name, each.after is None) for each in changes if each.part == "activity"] == [
            ("ask", True),
            ("end", False),
            ("check", False),
        ]
        with pytest.raises(trioflow.NotFound, match="no version 'nope'"):
            await client.migrate(instance_id, "nope")
        with pytest.raises(trioflow.InvalidInput, match="renames"):
            await client.migrate(instance_id, renames={"ask": "chek"})
        with pytest.raises(trioflow.Forbidden):
            await server.engine.instance(instance_id, trioflow.Caller("ann")).migrate()
        done = await client.migrate(instance_id, renames=renames, idempotency_key="once")
        assert (done.from_version, done.version) == (first.version, latest.version)
        assert [each.confirm_id for each in (await client.tasks(activity="check")).items] == [task.confirm_id]
        [found] = (await client.instances(version=latest.version, activity="check")).items
        assert found.process_inst_id == instance_id
        assert (await client.deploy_version("main", first.version)).process_def_id == first.process_def_id
    async with serving(FIRST, **where) as server, connect(server.url, websocket=websocket) as client:
        assert await client.migrate(instance_id, renames=renames, idempotency_key="once") == done
        await client.operate(instance_id, "SEND", confirm_id=task.confirm_id)
        assert await client.result(instance_id) == 2
        plan = await client.rehearse_fork(instance_id, "end")
        assert (plan.status, [each.activity_id for each in plan.kept]) == ("completed", ["start", "check"])
        fork_id = await client.fork(instance_id, "end", idempotency_key="fork")
        assert await client.fork(instance_id, "end", idempotency_key="fork") == fork_id != instance_id
        assert await client.result(fork_id) == 2
        assert [each.version for each in await client.versions("main")] == [first.version, latest.version]


@pytest.mark.parametrize("websocket", [False, True])
async def test_a_migration_gives_a_new_variable_its_value(websocket):
    edited = flow("start > ask > end", {"ask": human()}, variables={"due": {"required": True}})
    async with serving(FIRST) as server, connect(server.url, websocket=websocket) as client:
        instance_id = await client.start("main")
        await client.deploy("main", edited.text)
        await client.migrate(instance_id, variables={"due": "May"})
        assert (await client.state(instance_id)).variables == {"due": "May"}


async def test_the_commands(capsys):
    async def command(*words):
        assert await trio.to_thread.run_sync(main, [*words, "--url", server.url]) == 0
        return json.loads(capsys.readouterr().out)

    async with serving(FIRST) as server:
        instance_id = await server.start("main")
        await server.engine.flows.deploy("main", SECOND.text)
        assert (await command("fork", instance_id, "--from", "ask", "--dry-run"))["relatives"] == [
            instance_id
        ]
        made = await command("fork", instance_id, "--from", "ask", "--variables", "{}")
        assert (await server.state(made["processInstId"]))["tasks"][0]["activityId"] == "ask"
        latest, first = (each["version"] for each in await command("versions", "main"))
        assert await command("versions", "main", "--compare", first, "--to", latest)
        assert (await command("migrate", instance_id, "--dry-run"))["cancelled"][0]["activityId"] == "ask"
        assert (await command("migrate", instance_id, "--rename", "ask=check"))["cancelled"] == []
        assert (await server.state(instance_id))["tasks"][0]["activityId"] == "check"
        assert len((await server.engine.tasks(activity="check")).items) == 1
        await command("versions", "main", "--deploy", first)
        assert (await command("versions", "main"))[0]["version"] == first
