"""`trioflow serve --processes`, with real processes on a real database."""

import os
import signal
import subprocess
import sys

import httpx2
import psutil
import pytest

from tests.cluster.processes import shares, wait_until
from tests.server.process import ServerProcess
from tests.support import flow, gives
from trioflow.cli import main


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "main.json").write_text(flow("start > end", {"end": gives("done")}).text)
    (tmp_path / "trioflow.toml").write_text("lease_seconds = 3")
    return tmp_path


def nodes_of(server, database_url):
    """The server's children that hold shards."""
    held = shares(database_url)
    return [child for child in psutil.Process(server.pid).children() if child.pid in held]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_node_serves_the_port_and_one_that_dies_is_replaced(folder, database_url):
    arguments = ("serve", folder, "--database", database_url, "--data", folder / "data", "--processes", 2)
    with ServerProcess(*arguments) as server:
        assert server.output.count("The first admin token") == 1
        headers = {"Authorization": f"Bearer {(folder / 'data' / 'admin.token').read_text().strip()}"}
        wait_until(lambda: len(nodes_of(server, database_url)) == 2)
        first, second = nodes_of(server, database_url)
        for frozen in first, second:
            frozen.suspend()
            try:
                assert httpx2.get(f"{server.url}/v1/flows", headers=headers, timeout=30).status_code == 200
            finally:
                frozen.resume()
        first.kill()
        wait_until(lambda: len(set(nodes_of(server, database_url)) - {first}) == 2)
        # The dead node counts as live, with its shards, until its lease has run out.
        wait_until(lambda: first.pid not in shares(database_url))
        assert f"The node {first.pid} ended with status -9" in server.log
        headers["Accept"] = "text/event-stream"
        run = httpx2.post(f"{server.url}/v1/instances", json={"flowId": "main"}, headers=headers, timeout=30)
        assert "event: flow_completed" in run.text
        nodes = nodes_of(server, database_url)
        assert server.stop(signal.SIGINT) == 0
        assert all(map(has_ended, nodes))
        assert shares(database_url) == {}


def test_the_nodes_stop_when_their_parent_is_killed(folder, database_url):
    with ServerProcess("serve", folder, "--database", database_url, "--no-auth", "--processes", 2) as server:
        children = psutil.Process(server.pid).children()
        assert len(children) >= 2
        os.kill(server.pid, signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, children)))


def test_a_mistake_that_a_node_finds_is_named_once(folder, database_url):
    (folder / "main.json").write_text(flow("start > a > end").text)
    options = ["--database", database_url, "--bind", "127.0.0.1:0", "--processes", "3"]
    command = [sys.executable, "-m", "trioflow", "serve", folder, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count("'work'")) == (2, "", 1)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("count", "reason"), [("2", "needs --database"), ("0", "a number from 1")])
def test_a_count_that_cannot_work_is_refused(folder, capsys, monkeypatch, count, reason):
    monkeypatch.delenv("TRIOFLOW_DATABASE", raising=False)
    assert main(["serve", str(folder), "--processes", count]) == 2
    assert reason in capsys.readouterr().err
