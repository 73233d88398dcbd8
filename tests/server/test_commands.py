"""Tokens, pruning and backups beside a running server, and what `serve` says to a mistake."""

import socket

import pytest

from tests.server.support import FLOWS, assert_whole, eventually, in_thread, refusal, serving
from trioflow.cli import main
from trioflow.runtime.services.retention import BROADCASTS


@pytest.fixture
def run(capsys):
    async def run(*arguments, status=0):
        assert await in_thread(main, list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


async def test_tokens_are_created_listed_and_revoked(tmp_path, run):
    async with serving(data=tmp_path, auth=True) as server:
        options = ("--role", "finance,legal", "--role", "monitor", "--expires-in", "90d", "--data", tmp_path)
        secret = (await run("token", "create", "李雷", *options)).strip()
        headers = {"Authorization": f"Bearer {secret}"}
        session = (await server.get("/v1/session", headers=headers)).json()
        assert (session["user"], session["roles"]) == ("李雷", ["finance", "legal", "monitor"])
        listed = await run("token", "list", "--data", tmp_path)
        [row] = [line.split() for line in listed.splitlines() if "李雷" in line]
        assert row[-1] == "active" and secret not in listed
        await run("token", "revoke", row[0], "--data", tmp_path)
        assert "revoked" in (await server.get("/v1/session", headers=headers)).text
        assert "no such token" in await run("token", "revoke", "abc", "--data", tmp_path, status=2)
        assert "cannot name" in await run("token", "create", "role:admin", "--data", tmp_path, status=2)
        assert "no trioflow store" in await run("token", "list", "--data", tmp_path / "other", status=2)


async def with_file(server):
    file = (await server.post("/v1/files", files={"file": ("a.txt", b"terms")})).json()
    return await server.paused(papers=[file])


async def test_prune_deletes_what_has_ended_with_its_files_and_nothing_else(tmp_path, run, monkeypatch):
    async with serving(data=tmp_path) as server:
        ended, unfinished = await with_file(server), await with_file(server)
        await server.approve(*ended)
        broadcast = {"json": {"name": "go"}, "headers": {"Idempotency-Key": "a"}}
        await server.post("/v1/signals", **broadcast)
        await server.engine.store.put_record(BROADCASTS, "0 damaged", b"{")
        assert "Instances deleted: 0." in await run("prune", "--older-than", "30d", "--data", tmp_path)
        assert "30d" in await run("prune", "--older-than", "30", "--data", tmp_path, status=2)

        next_year = server.engine.host.now_ms() + 365 * 86_400_000
        monkeypatch.setattr("trioflow_server.commands.upkeep.wall_clock_ms", lambda: next_year)
        said = await run("prune", "--older-than", "30d", "--data", tmp_path)
        assert said == "Instances deleted: 1. Files deleted: 2.\n"  # The upload, and the skill's report.
        assert refusal(await server.get(f"/v1/instances/{ended[0]}/events"))[0] == 404
        [paper] = (await server.approve(*unfinished)).json()["variables"]["papers"]
        assert (await server.get(paper["url"])).content == b"terms"
        assert (await server.post("/v1/signals", **broadcast | {"json": {"name": "new"}})).status_code == 202


async def test_the_retention_setting_prunes_by_itself():
    async with serving(retention="1ms") as server:
        waiting, _ = await server.paused()
        await server.start("talk")

        async def only_one_is_left():
            return [
                each["processInstId"] for each in (await server.get("/v1/instances")).json()["items"]
            ] == [waiting]

        await eventually(only_one_is_left)


async def test_a_backup_of_a_busy_server_can_be_served(tmp_path, run):
    async with serving(data=tmp_path / "data", auth=True) as server:
        paused, token = await with_file(server), server.http.headers["Authorization"]
        busy = await server.start("talk", tokens=100, pause=0.003)
        await run("backup", tmp_path / "copy", "--data", tmp_path / "data")
        assert "already exists" in await run(
            "backup", tmp_path / "copy", "--data", tmp_path / "data", status=2
        )
    async with serving(data=tmp_path / "copy", auth=True) as server:
        server.http.headers["Authorization"] = token
        [paper] = (await server.approve(*paused)).json()["variables"]["papers"]
        assert (await server.get(paper["url"])).content == b"terms"
        assert_whole(await server.events(busy))


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (["--bind", "8600x"], "", "HOST:PORT"),
        (["--bind", "127.0.0.1:99999"], "", "HOST:PORT"),
        (["--bind", "127.0.0.1:{taken}"], "", "already in use"),
        (["--bind", "0.0.0.0:0", "--no-auth"], "", "only on a loopback address"),
        ([], "retenton = '30d'", "retenton"),
        ([], "retention = 'a month'", "not a duration"),
        ([], "retention = '30'", "30d"),
        ([], "cors_origins = ['*']", "cors_origins"),
        ([], "tls_key = 'key.pem'", "go together"),
        ([], "tls_key = 'key.pem'\ntls_certificate = 'certificate.pem'", "certificate.pem"),
    ],
)
def test_serve_names_a_mistake(tmp_path, capsys, arguments, settings, words):
    (tmp_path / "settings.toml").write_text(f"[server]\n{settings}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        given = [each.format(taken=taken.getsockname()[1]) for each in arguments or ["--bind", "127.0.0.1:0"]]
        usual = [
            "serve",
            str(FLOWS),
            "--data",
            str(tmp_path / "data"),
            "--settings",
            str(tmp_path / "settings.toml"),
        ]
        assert main(usual + given) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "data").exists()
