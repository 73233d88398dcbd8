"""A draft is verified in another process, as `trioflow verify` would, and only while someone waits."""

import sys
from pathlib import Path

import msgspec
import pytest
import trio

from tests.server.support import eventually, refusal, serving
from trioflow.runtime.opening import Project
from trioflow.sim.verify.flows.verdict import verify
from trioflow_server.client import connect
from trioflow_server.verifying import verifier

SKILLS = """
from pathlib import Path
from typing import Annotated
from pydantic import BeforeValidator
from trioflow import skill

with open(Path(__file__).with_name("log"), "a") as log:
    log.write("imported")

@skill
async def pay(ctx, amount: float) -> bool:
    Path(__file__).with_name("log").write_text(ctx.idempotency_key)

@skill
async def lenient(ctx, count: Annotated[int, BeforeValidator(len)]) -> None: ...

@skill
async def strict(count: int) -> None: ...
"""
CHILD = """id: child
activities:
  - {id: start, type: START}
  - {id: lenient, type: TASK, config: {skill: lenient, input: {count: text}}}
  - {id: strict, type: TASK, config: {skill: strict, input: {count: "{{ 'text' }}"}}}
  - {id: end, type: END}
routes: [{from: start, to: lenient}, {from: lenient, to: strict}, {from: strict, to: end}]
"""
DRAFT = """id: draft
variables: {amount: {type: number, required: true}}
activities:
  - {id: start, type: START}
  - {id: pay, type: TASK, config: {skill: pay, input: {amount: "{{ amount }}"}}}
  - {id: call, type: SUBPROCESS, config: {flow: child}}
  - {id: end, type: END}
routes:
  - {from: start, to: pay, when: amount > 5}
  - {from: pay, to: call}
  - {from: call, to: end}
"""
PLAIN = """id: plain
activities: [{id: start, type: START}, {id: end, type: END}]
routes: [{from: start, to: end}]
"""


async def test_the_report_is_the_commands_and_nothing_is_imported_called_or_deployed(tmp_path):
    (tmp_path / "skills.py").write_text(SKILLS)
    (tmp_path / "child.yaml").write_text(CHILD)
    async with serving(tmp_path) as server, connect(server.url, websocket=True) as client:
        report = msgspec.to_builtins(await client.verify("draft", DRAFT))
        assert server.engine.flows.ids == ["child"]
    (tmp_path / "draft.yaml").write_text(DRAFT)
    expected = verify(Project(tmp_path / "draft.yaml"))
    assert report["findings"] == [each | {"file": Path(each["file"]).stem} for each in expected["findings"]]
    assert {(each["file"], each["line"], each["kind"]) for each in report["findings"]} == {
        ("draft", 9, "no_route_matched"),
        ("child", 5, "expression_failed"),
    }
    assert (report["verdict"], report["states"]) == ("fail", expected["states"])
    assert report["definitions"].keys() == {"draft", "child"}
    assert (tmp_path / "log").read_text() == "imported"


async def test_what_cannot_be_verified_is_refused():
    async with serving() as server:
        for query, text, code in [
            ("", "id: plain\nactivities: 3", "invalid_definition"),
            ("", PLAIN.replace("plain", "other"), "invalid_input"),
            *((f"?{bound}", PLAIN, "invalid_input") for bound in ("seconds=11", "states=100001", "turns=0")),
        ]:
            assert refusal(await server.post(f"/v1/flows/plain/verify{query}", content=text)) == (422, code)


@pytest.fixture
def endless(monkeypatch):
    """The processes that were started, each in place of a search that takes two minutes."""
    started, open_process = [], trio.lowlevel.open_process

    async def open_sleeper(command, **options):
        started.append(await open_process([sys.executable, "-c", "import time; time.sleep(120)"], **options))
        return started[-1]

    monkeypatch.setattr(trio.lowlevel, "open_process", open_sleeper)
    monkeypatch.setattr(verifier, "_QUEUE_SECONDS", 0.5)
    return started


@pytest.mark.parametrize("leaving", ["http", "websocket", "shutdown"])
async def test_searches_are_few_and_end_when_nobody_waits(endless, leaving):
    async def has_started():
        return endless

    async def ask():
        if leaving == "websocket":
            async with server.socket() as socket:
                await socket.send(1, "verify", params={"id": "plain"}, body=PLAIN)
                await trio.sleep_forever()
        assert (await server.post("/v1/flows/plain/verify", content=PLAIN)).status_code == 503

    async with serving(verifications=1) as server:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
            [process] = await eventually(has_started)
            assert (await server.post("/v1/flows/plain/verify", content=PLAIN)).status_code == 429
            assert (await server.get("/healthz")).is_success
            if leaving == "shutdown":
                await server.shut_down()
            else:
                nursery.cancel_scope.cancel()
        if leaving != "shutdown":
            await server.until_metric("trioflow_verifications", 0)
        assert process.returncode == -9


async def test_a_search_that_overruns_is_ended_and_incomplete(endless, monkeypatch):
    monkeypatch.setattr(verifier, "_SPARE_SECONDS", 0)
    async with serving() as server, connect(server.url) as client:
        report = await client.verify("plain", PLAIN, seconds=0.2)
    assert (report.verdict, report.cut_short) == ("incomplete", "seconds")
    assert all(process.returncode == -9 for process in endless)
