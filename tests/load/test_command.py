"""`trioflow load` against real servers."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psutil
import pytest

import trioflow
from tests.load.support import figures, free_address, load_command, run_load
from tests.server.process import ServerProcess
from trioflow.cli import main
from trioflow_load.measuring.tally import TIMINGS

EXPENSE = Path(trioflow.__file__).with_name("examples") / "expense" / "expense.yaml"
CHAT = """
id: chat
activities:
  - {id: start, type: START}
  - {id: pause, type: AGENT_EVENT, subMode: TIMER, config: {duration: 10ms}}
  - {id: reply, type: LLM_AGENT, config: {model: private, prompt: Hello}}
  - {id: end, type: END}
routes: [{from: start, to: pause}, {from: pause, to: reply}, {from: reply, to: end}]
"""
BUSY_LOCUSTFILE = """
import time
from locust import constant
from trioflow_load.users import FlowUser

class Claimant(FlowUser):
    flow_id = "expense"
    wait_time = constant(0)

    def run_once(self):
        self.variables = {"amount": 10}
        until = time.monotonic() + 0.2
        while time.monotonic() < until:
            pass
        return super().run_once()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with ServerProcess("serve", EXPENSE.parent, "--data", data) as server:
        server.token = (data / "admin.token").read_text().strip()
        server.env = os.environ | {"TRIOFLOW_TOKEN": server.token}
        yield server


@contextmanager
def background(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(load_command(*arguments), start_new_session=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def eventually(ask):
    deadline = time.monotonic() + 60
    while True:
        try:
            if found := ask():
                return found
        except httpx2.TransportError:
            pass
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def started_on(url, **headers):
    metrics = httpx2.get(f"{url}/metrics", headers=headers).text
    return float(re.search(r"^trioflow_instances_started_total (\S+)", metrics, re.MULTILINE)[1])


def test_by_itself_it_runs_every_profile_and_reports(tmp_path):
    found = figures("--users", 14, "--report", tmp_path / "report.html", status=0)
    assert [found[name] for name in ("gaps", "duplicates", "lost", "failures", "cuts")] == [0] * 5
    for name in ("instances", "events", "eventsPerSecond", "answers", "escalations", "signals"):
        assert found[name] > 0
    assert found["completed"] == found["streams"] > found["instances"]
    assert found["timings"].keys() == found["histograms"].keys() == TIMINGS.keys()
    assert found["versions"].keys() == {"trioflow", "locust", "python"}
    assert len(found["flowHash"]) == 64
    assert found["timings"]["answerToResume"]["count"] == found["answers"]
    page = (tmp_path / "report.html").read_text()
    assert '"><figcaption>Server memory' in page
    assert not re.search(r"src=|href=|url\(", page)


def test_your_own_flow_gets_the_simulated_model_whatever_its_settings_name(tmp_path):
    (tmp_path / "chat.yaml").write_text(CHAT)
    (tmp_path / "trioflow.toml").write_text(f'[models.private]\nbase_url = "http://{free_address()}/v1"\n')
    found = figures(tmp_path / "chat.yaml", "--users", 4, "--profile", "reconnecting", status=0)
    assert found["timings"]["firstToken"]["count"] == found["instances"]
    assert found["timings"]["betweenTokens"]["count"] == 39 * found["instances"]
    assert found["reconnects"] > 0 == found["signals"]


def test_answers_are_yours_and_an_escalation_without_one_is_a_failure(server):
    claim = [EXPENSE, "--host", server.url, "--var", "amount=720", "--var", "currency=CHF", "--users", 3]
    finished = run_load(*claim, "--duration", "1s", env=server.env)
    assert finished.returncode == 1
    assert re.search(r"\d+ failed. expense: account escalated with no_route_matched", finished.stdout)
    assert re.search(r"Lost commands +0\n", finished.stdout)
    mend = 'no_route_matched={"operation": "INTERVENE_EXCEPTION", "variables": {"currency": "EUR"}}'
    found = figures(*claim, "--answer", mend, "--answer", "review=approve", env=server.env, status=0)
    assert found["answers"] == 2 * found["escalations"] == 2 * found["instances"]


def test_a_master_counts_all_that_its_workers_did_up_to_the_last_run(server):
    address, headers = free_address(), {"Authorization": f"Bearer {server.token}"}
    before = started_on(server.url, **headers)
    claim = [EXPENSE, "--host", server.url, "--var", "amount=720", "--think", "1200ms", "--users", 4]
    with background("--worker", address, "--processes", 2, env=server.env) as workers:
        found = figures(*claim, "--master", address, "--expect-workers", 2, env=server.env, status=0)
        assert workers.wait(30) == 0
    assert found["completed"] == found["answers"] == started_on(server.url, **headers) - before
    assert found["users"] == 4


def test_trioflows_own_agui_agents_take_its_token(server):
    agent = ["--protocol", "agui", "--host", f"{server.url}/v1/agui/expense", "--var", "amount=20"]
    found = figures(*agent, "--rate", 3, env=server.env, status=0)
    assert found["completed"] == 3


def test_at_a_fixed_rate_the_profiles_take_turns(server):
    found = figures("--host", server.url, "--rate", 6, env=server.env, status=0)
    assert (found["instances"], found["signals"]) == (6, 2 * 2)
    assert found["answers"] == found["escalations"] + 2 * 3


def test_ctrl_c_ends_every_process_of_a_worker():
    with background("--worker", free_address(), "--processes", 2) as worker:
        eventually(lambda: len(psutil.Process(worker.pid).children(recursive=True)) == 3)
        children = psutil.Process(worker.pid).children(recursive=True)
        os.killpg(worker.pid, signal.SIGINT)
        worker.communicate(timeout=30)
    assert worker.returncode == 130
    eventually(lambda: not any(map(is_alive, children)))


def test_a_locustfile_imports_the_users_and_is_told_when_it_is_the_bottleneck(server, tmp_path):
    (tmp_path / "mine.py").write_text(BUSY_LOCUSTFILE)
    mine = ["--locustfile", tmp_path / "mine.py", "--users", 2]
    found = figures(*mine, "--host", server.url, duration="2s", env=server.env, status=0)
    assert found["completed"] > 0
    assert found["generatorWasBottleneck"]
    assert "generator was the bottleneck" in found["warnings"][0]


def test_the_web_ui_starts_a_test_and_ctrl_c_reports_it_and_leaves_nothing_running():
    address = free_address()
    with background("--web", address, "--profile", "approvals", "--json") as load:
        eventually(lambda: httpx2.post(f"http://{address}/swarm", data={"user_count": 2, "spawn_rate": 9}))
        eventually(lambda: "Whole run" in httpx2.get(f"http://{address}/stats/requests").text)
        children = psutil.Process(load.pid).children(recursive=True)
        os.killpg(load.pid, signal.SIGINT)
        found = json.loads(load.communicate(timeout=30)[0])
    assert load.returncode == 0
    assert found["completed"] == found["instances"] > 0
    assert len(children) == 3
    assert not any(map(is_alive, children))


def test_nothing_is_lost_across_a_kill_and_a_restart(tmp_path):
    with ServerProcess("serve", EXPENSE.parent, "--data", tmp_path, "--no-auth") as server:
        options = ["--duration", "2s", "--think", "300ms", "--resume-within", "40s", "--json"]
        with background("--host", server.url, *options) as load:
            eventually(lambda: started_on(server.url) >= 10)
            server.kill()
            server.start()
            found = json.loads(load.communicate(timeout=60)[0])
        kept = httpx2.get(f"{server.url}/v1/instances?limit=200").json()["items"]
    assert found["passed"], found
    assert found["cuts"] > 0
    assert [each["status"] for each in kept] == ["completed"] * found["instances"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--duration", "soon"], "--duration: 'soon' is not a duration"),
        (["--host", "localhost:8600"], "--host takes a plain URL"),
        (["--max", "firstTokn.p95=1s"], "did you mean 'firstToken.p95'?"),
        (["--max", "run.p95=500"], "needs its unit"),
        (["--max", "failureRate=5"], "as in 0.01 or 1%"),
        (["--var", "amount=1"], "for a flow of your own"),
        (["--report", "no/such/folder.html"], "a folder that exists"),
        (["--master", "127.0.0.1:5557"], "--master needs --host"),
        (["--fault", "kil@1s"], "did you mean 'kill'?"),
        (["--fault", "kill"], "as in kill@5s"),
        (["--fault", "kill@10s"], "Raise --duration"),
        (["--fault", "freeze@1s:3s", "--fault", "kill@2s"], "before freeze has ended"),
        (["--fault", "kill@1s", "--host", "URL"], "never on a --host"),
        (["--fault", "slow_model@1s", "--real-model"], "only on the simulated model"),
        (["--rate", "5", "--users", "5"], "cannot go with --users"),
        (["--rate", "nan"], "--rate"),
        (["--arrivals", "even"], "needs --rate"),
        (["--protocol", "openai"], "needs --host"),
        (["--protocol", "agui", "--host", "URL", "--token-env", "NOT_SET"], "variable that is set"),
        (["--max-regression", "5%"], "needs --baseline"),
        (["--baseline", EXPENSE], "is not what `trioflow load --json` prints"),
        (["missing.yaml"], "missing.yaml"),
        ([EXPENSE, "--host", "URL"], "Add --var amount=VALUE"),
        ([EXPENSE, "--host", "URL", "--var", "amont=1"], "did you mean 'amount'?"),
        ([EXPENSE, "--host", "URL", "--var", "amount=1", "--answer", "reveiw=x"], "did you mean 'review'?"),
    ],
)
def test_a_mistake_is_named_before_any_load(server, monkeypatch, capsys, arguments, message):
    monkeypatch.setenv("TRIOFLOW_TOKEN", server.token)
    assert main(["load", *(server.url if each == "URL" else str(each) for each in arguments)]) == 2
    assert message in capsys.readouterr().err


def test_a_missing_token_and_a_missing_server_are_named(server, monkeypatch, capsys):
    monkeypatch.delenv("TRIOFLOW_TOKEN", raising=False)
    assert main(["load", "--host", server.url]) == 2
    assert "Put a token in TRIOFLOW_TOKEN" in capsys.readouterr().err
    assert main(["load", "--host", f"http://{free_address()}"]) == 1
    assert "does not answer: Connection refused" in capsys.readouterr().err
