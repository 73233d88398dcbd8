"""Serving an engine from your own program, and `serve --reload`."""

import select
import time

import httpx2
import psutil

import trioflow
from tests.activities.flows import chain, task
from tests.server.process import ServerProcess
from tests.server.support import http_client
from trioflow_server.client import connect
from trioflow_server.embedded import serve


async def test_an_embedded_engine_is_served_with_its_api_and_console(nursery, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with trioflow.open_engine(chain(task("one")), skills={"one": lambda: 1}) as engine:
        url = await nursery.start(serve, engine, "127.0.0.1:0")
        async with http_client(url, follow_redirects=True) as http:
            assert "<html" in (await http.get("/")).text
            assert (await http.get("/v1/flows")).status_code == 401
        async with connect(url, (tmp_path / ".trioflow/admin.token").read_text()) as client:
            assert await engine.instance(await client.start("main")).result() == 1
        nursery.cancel_scope.cancel()


def next_url(server):
    while select.select([server.process.stdout], [], [], 60)[0]:
        if (line := server.process.stdout.readline().decode()).startswith("Listening on ") or not line:
            return line.split()[-1]
    raise AssertionError(server.log)


def answer_at(url):
    with httpx2.Client(base_url=url, timeout=30) as http:
        path = "/v1/instances/" + http.post("/v1/instances", json={"flowId": "main"}).json()["processInstId"]
        http.get(f"{path}/events")
        return http.get(path).json()["result"]


def test_reloading_takes_up_a_module_and_a_flow_and_outlasts_a_mistake(tmp_path):
    (tmp_path / "skills.py").write_text("import trioflow, rates\nrate = trioflow.skill(rates.rate)")
    (rates := tmp_path / "rates.py").write_text("def rate(): return 1")
    (flow := tmp_path / "main.json").write_text(chain(task("rate")).text)
    with ServerProcess("serve", ".", "--no-auth", "--reload", cwd=tmp_path) as server:
        try:
            assert answer_at(server.url) == 1
            rates.write_text("def rate(): return 2")
            flow.write_text(chain(task("rat")).text)
            deadline = time.monotonic() + 60
            while "Waiting for a change." not in server.log and time.monotonic() < deadline:
                time.sleep(0.1)
            assert "did you mean 'rate'" in server.log
            flow.write_text(chain(task("rate"), result="{{ outputs.rate * 10 }}").text)
            assert answer_at(next_url(server)) == 20
        finally:
            children = psutil.Process(server.pid).children()
            status = server.stop()
        assert status == 0 and "Traceback" not in server.log
        psutil.wait_procs(children, 10)
        assert not [each for each in children if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
