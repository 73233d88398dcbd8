"""Real processes, set up by OpenTelemetry's variables, and a real OTLP receiver."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
import trio

import trioflow
from tests.activities.flows import agent, chain, human, task
from tests.activities.support import calls, script
from tests.cluster.processes import wait_until
from tests.monitoring.receiver import CALLER_ID, TRACE_ID, TRACEPARENT, paths, receiving
from tests.server.process import ServerProcess
from tests.support import flow
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.store.keys import KEY_VARIABLE, new_key_text

SKILLS = """
import trio, trioflow
from opentelemetry import trace

@trioflow.skill
async def work(ctx: trioflow.Context, hang: bool = False) -> None:
    with trace.get_tracer("shop").start_as_current_span(f"own {ctx.attempt}"):
        pass
    if hang and ctx.attempt == 1:
        await trio.sleep_forever()
"""
MAIN = "invoke_workflow main"


def project(folder, definition):
    (folder / "main.json").write_text(definition.text)
    (folder / "skills.py").write_text(SKILLS)
    return folder / "main.json"


def command(*arguments, env, program=("-m", "trioflow")):
    words = [sys.executable, *program, *map(str, arguments)]
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_one_trace_outlasts_a_kill_and_a_wait(tmp_path, request, store):
    """On PostgreSQL another node takes the instance over, and on SQLite the collector then falls silent."""
    project(tmp_path, chain(task("work", hang=True), human()))
    (tmp_path / "quick.json").write_text(chain(task("work"), id="quick").text)
    (tmp_path / "trioflow.toml").write_text("lease_seconds = 2")
    options = ["--data", tmp_path / "data"]
    options += ["--database", request.getfixturevalue("database_url")] if store == "postgres" else []
    with receiving() as receiver, ExitStack() as stack:
        env = receiver.env | {KEY_VARIABLE: new_key_text(), "OTEL_BSP_SCHEDULE_DELAY": "20"}
        env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600000"

        def serve(name):
            named = env | {"OTEL_SERVICE_NAME": name}
            return stack.enter_context(ServerProcess("serve", tmp_path, "--no-auth", *options, env=named))

        first = serve("first")
        http = stack.enter_context(httpx2.Client(timeout=60))
        headers = {"traceparent": TRACEPARENT}
        started = http.post(f"{first.url}/v1/instances", json={"flowId": "main"}, headers=headers).json()
        wait_until(lambda: receiver.named("own 1"), 60)
        first.kill()
        second = serve("second")
        url = f"{second.url}/v1/instances/{started['processInstId']}"
        wait_until(lambda: http.get(url).json().get("tasks"), 60)
        answer = {"operation": "SEND", "confirmId": http.get(url).json()["tasks"][0]["confirmId"]}
        assert http.post(f"{url}/operations", json=answer | {"action": "confirm"}).status_code == 200
        wait_until(lambda: receiver.named(MAIN), 60)
        if store == "sqlite":
            check_that_silence_holds_up_neither_work_nor_the_exit(receiver, second, http)
    assert [each.removeprefix(MAIN) for each in paths(receiver.spans)] == [
        "",
        " > activity end",
        " > activity start",
        " > activity wait",
        " > activity work",
        " > activity work > skill work",
        " > activity work > skill work",
        " > activity work > skill work > own 1",
        " > activity work > skill work > own 2",
    ]
    assert [each.attributes.get("error.type") for each in receiver.named("skill work")] == [
        "Interrupted",
        None,
    ]
    [root], [early] = receiver.named(MAIN), receiver.named("own 1")
    assert (early.service, root.service) == ("first", "second")
    assert root.start_ns < early.start_ns < root.end_ns


def check_that_silence_holds_up_neither_work_nor_the_exit(receiver, server, http):
    receiver.answering.clear()
    for _ in range(2):
        headers = {"Accept": "text/event-stream"}
        reply = http.post(f"{server.url}/v1/instances", json={"flowId": "quick"}, headers=headers)
        assert "flow_completed" in reply.text
        wait_until(lambda: receiver.is_holding, 60)
    assert server.stop(timeout=60) == 0


async def test_a_run_sends_its_environments_trace_before_it_exits_and_quotes_no_mcp_error(tmp_path, nursery):
    model = SimulatedModel(script(calls(("stock", {"item": "coal"})), {"text": "None left."}))
    shop = [sys.executable, str(Path(__file__).parents[1] / "activities/mcp/mcp_shop.py")]
    settings = f'[models.default]\nbase_url = "{await nursery.start(serve_model, model)}"\n'
    (tmp_path / "trioflow.toml").write_text(f"{settings}[mcp_servers.shop]\ncommand = {shop!r}")
    file = project(tmp_path, chain(task("work"), agent(tools=[{"mcp": "shop"}]), human()))
    with receiving() as receiver:
        env = receiver.env | {"TRACEPARENT": TRACEPARENT, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        done = await trio.to_thread.run_sync(lambda: command("run", file, "--answer=wait=confirm", env=env))
        assert done.returncode == 0
        wait_until(lambda: receiver.named(MAIN), 60)
    assert f"{MAIN} > activity work > skill work > own 1" in paths(receiver.spans)
    assert receiver.named(MAIN)[0].service == "trioflow"
    assert [each.links for each in receiver.named("receive SEND")] == [[(TRACE_ID, CALLER_ID)]]
    assert f"{MAIN} > invoke_agent agent > execute_tool stock" in paths(receiver.spans)
    assert b"coal" not in receiver.received and b"mcp-python-sdk" not in receiver.received


def test_nothing_is_imported_while_it_is_off_or_for_the_simulator(tmp_path):
    file = tmp_path / "main.json"
    file.write_text(flow("start > end").text)
    code = f"""
import os, sys, trio, trioflow, trioflow.testing, trioflow_server.client, trioflow_server.serving
async def run():
    async with trioflow.open_engine({str(file)!r}) as engine:
        await (await engine.start("main")).result()
trio.run(run)
os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:1"
trioflow.testing.check_chaos({str(file)!r}, seeds=1)
trioflow.testing.verify_flow({str(file)!r})
os.environ["OTEL_SDK_DISABLED"] = "True"
trio.run(run)
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""
    assert command(code, env={}, program=["-c"]).stdout == "[]\n"


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "must be http/protobuf or grpc"),
        ({"OTEL_TRACES_EXPORTER": "pigeon"}, "'pigeon' is not installed"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
        ({}, "OpenTelemetry is not installed. Install trioflow with its extra `otel`."),
    ],
)
async def test_variables_that_cannot_be_met_give_one_error_and_stop_no_engine(
    monkeypatch, caplog, env, problem
):
    for name, value in (env | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}).items():
        monkeypatch.setenv(name, value)
    if not env:
        monkeypatch.delitem(sys.modules, "opentelemetry.sdk.trace", raising=False)
        monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    async with trioflow.open_engine(chain(result="done")) as engine:
        assert await (await engine.start("main")).result() == "done"
    [record] = [each for each in caplog.records if each.name == "trioflow"]
    assert record.levelname == "ERROR" and problem in record.message
