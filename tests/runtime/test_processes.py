"""Real servers, which real skills kill and block."""

import json
import subprocess
import sys

import httpx2
import pytest

from tests.cluster.processes import wait_until
from tests.server.process import ServerProcess
from tests.support import event, flow, human, work

SKILLS = """
import os, pathlib, signal, time, trio, trioflow

HERE = pathlib.Path(__file__).parent

@trioflow.skill
async def poison():
    while not (HERE / "armed").exists():
        await trio.sleep(0.02)
    await trio.sleep(0.2)
    with open(HERE / "kills", "a") as kills:
        kills.write("x")
    os.kill(os.getpid(), signal.SIGKILL)

@trioflow.skill
async def block():
    time.sleep(1.7)  # blocks
    await trio.sleep(0.5)

@trioflow.skill
async def innocent():
    while not (HERE / "released").exists():
        await trio.sleep(0.02)
"""
FLOWS = [
    *(flow("start > a > end", {"a": work(skill=name)}, id=name) for name in ("poison", "block", "innocent")),
    flow(
        "start > ask, nap > end",
        {"ask": human(), "nap": event("TIMER", duration="{{ seconds }}")},
        id="ask",
        variables={"seconds": {"type": "number"}},
    ),
]


class Server(ServerProcess):
    def __init__(self, folder, *arguments, skills=SKILLS, flows=FLOWS, settings="lease_seconds = 1"):
        self.folder = folder / "flows"
        self.folder.mkdir(exist_ok=True)
        for each in flows:
            (self.folder / f"{each.name}.json").write_text(each.text)
        (self.folder / "skills.py").write_text(skills)
        (self.folder / "trioflow.toml").write_text(settings)
        super().__init__("serve", self.folder, *arguments, "--no-auth")

    def ask(self, method, path, **options):
        return httpx2.request(method, f"{self.url}/{path}", timeout=30, trust_env=False, **options)

    def begin(self, flow_id, **variables):
        reply = self.ask("POST", "v1/instances", json={"flowId": flow_id, "variables": variables})
        return reply.json()["processInstId"]

    def state(self, instance_id):
        return self.ask("GET", f"v1/instances/{instance_id}").json()

    def reasons(self, instance_id):
        return [task["escalation"]["reasonCode"] for task in self.state(instance_id).get("tasks", ())]

    def keep_up(self):
        """As a supervisor does. The server may die again before it listens."""
        if self.process.poll() is not None:
            self.process.stdout.close()
            try:
                self.start()
            except AssertionError:
                self.process.wait(30)


def test_a_skill_that_kills_its_process_goes_to_the_guard_alone(tmp_path, storage):
    def is_escalated():
        server.keep_up()
        try:
            return server.reasons(culprit)
        except httpx2.TransportError:
            return False

    with Server(tmp_path, *storage.arguments) as server:
        before, culprit, after = map(server.begin, ("innocent", "poison", "innocent"))
        (server.folder / "armed").touch()
        wait_until(is_escalated, 120)
        assert (server.reasons(culprit), (server.folder / "kills").read_text()) == (
            ["repeatedly_interrupted"],
            "xxx",
        )
        (server.folder / "released").touch()
        wait_until(lambda: [server.state(each)["status"] for each in (before, after)] == ["completed"] * 2)


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
def test_a_skill_that_blocks_past_the_lease_is_named_and_goes_to_the_guard(tmp_path, storage):
    with Server(tmp_path, *storage.arguments) as server:
        culprit = server.begin("block")
        wait_until(lambda: server.reasons(culprit), 60)
        assert server.reasons(culprit) == ["repeatedly_interrupted"]
        line = SKILLS.splitlines().index("    time.sleep(1.7)  # blocks") + 1
        named = [
            each
            for each in server.log.splitlines()
            if f"The skill block of instance {culprit} has held" in each
        ]
        assert named and all(f"skills.py:{line} in block" in each for each in named)
        assert "trioflow_loop_stalls_total 0" not in server.ask("GET", "metrics").text


def test_a_damaged_row_sets_its_instance_aside(tmp_path, storage):
    with Server(tmp_path, *storage.arguments, settings="") as server:
        unasked, good, due = (server.begin("ask", seconds=seconds) for seconds in (3600, 3600, 3600))
        server.stop()
        storage.cut_a_byte("entries", "facts", f"root IN ('{unasked}', '{due}')")
        storage.sql(f"UPDATE families SET wake_at_ms = 1 WHERE root = '{due}'")
        damaged = storage.sql("SELECT root, facts FROM entries WHERE number = 1 ORDER BY root")
        server.start()

        def set_aside():
            page = server.ask("GET", "v1/instances?status=set_aside").json()
            return {each["processInstId"] for each in page["items"]}

        wait_until(lambda: set_aside() == {due})
        assert [task["processInstId"] for task in server.ask("GET", "v1/tasks").json()["items"]] == [good]
        wait_until(lambda: set_aside() == {due, unasked})
        metrics = server.ask("GET", "metrics").text
        assert "trioflow_set_aside_instances 2.0" in metrics
        for each in (due, unasked):
            assert f'trioflow_set_aside_instance{{id="{each}"}} 1.0' in metrics
            assert f"The instance {each} is set aside" in server.log
        assert server.state(due)["availableOperations"] == ["RESUME", "TERMINATE"]
        reply = server.ask("POST", f"v1/instances/{due}/operations", json={"operation": "TERMINATE"})
        assert (reply.status_code, reply.json()["status"], set_aside()) == (200, "terminated", {unasked})
        assert storage.sql("SELECT root, facts FROM entries WHERE number = 1 ORDER BY root") == damaged


def test_a_renamed_skill_is_said_at_the_start_and_the_skills_own_logging_stands(tmp_path):
    skills = """
import logging, trioflow
logging.basicConfig(filename=__file__ + ".log", level=logging.INFO, format="mine: %(message)s")

@trioflow.skill
def NAME():
    logging.getLogger("shop").info("paid")
"""
    data, idle = ("--data", tmp_path / "data"), [flow("start > end", id="idle")]
    text = flow(
        "start > a > ask > b > end", {"ask": human(), "a": work(skill="pay"), "b": work(skill="pay")}
    ).text
    with Server(tmp_path, *data, skills=skills.replace("NAME", "pay"), flows=idle) as server:
        server.ask("PUT", "v1/flows/main", content=text).raise_for_status()
        waiting = server.begin("main")
        wait_until(lambda: server.state(waiting)["tasks"])
        assert "mine: paid" in (server.folder / "skills.py.log").read_text()
        assert "deployed the flow main" in server.log
    settings = '[server]\nlog_level = "warning"'
    with Server(
        tmp_path, *data, skills=skills.replace("NAME", "charge"), flows=idle, settings=settings
    ) as server:
        wait_until(
            lambda: f"(pay) are used by unfinished instances of the flow main (1: {waiting})" in server.log
        )
        assert "The deployed flow main no longer loads" in server.log
        listed = {each["flowId"]: each["broken"] for each in server.ask("GET", "v1/flows").json()["items"]}
        assert listed["idle"] is None and "'pay'" in listed["main"]
        assert server.ask("GET", "v1/flows/main").json()["source"] == text
        mended = server.ask("PUT", "v1/flows/main", content=text.replace('"pay"', '"charge"'))
        assert mended.json()["broken"] is None
        assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"warning", "error"}


def test_a_configuration_that_switches_loggers_off_keeps_the_servers_and_doubles_no_line():
    program = """
import logging.config
from trioflow_server.logs import configure_logs
own = logging.getLogger("trioflow.server")
handlers = {"h": {"class": "logging.StreamHandler"}}
logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"handlers": ["h"]}})
configure_logs("json")
own.info("said")
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
        == "said\n"
    )
