"""Three servers under `trioflow load`, while a node is killed, another frozen, and the database restarted."""

import json
import signal
import subprocess
import sys
from collections import defaultdict

import httpx2

from tests.cluster.processes import LEASE_SECONDS, are_sharing, shares, three_nodes, wait_until
from tests.store.postgres_server import run_sql
from tests.support import flow, human

FLOW = flow("start > a > b, c > ask > d > end", {"ask": human()})
STEPS = "abcd"


def under_load(folder, nodes):
    """Until it is interrupted, and for a minute at most."""
    hosts = [word for node in nodes for word in ("--host", node.url)]
    options = ["--users=24", "--spawn-rate=50", "--duration=60s", "--resume-within=40s", "--json"]
    command = [sys.executable, "-m", "trioflow", "load", folder / "main.json", *hosts, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def executing_on(url, node):
    """The families with work under way on the node, and the length of each one's log."""
    query = f"""
        SET search_path = trioflow;
        SELECT root, (SELECT max(number) FROM entries WHERE root = families.root)
        FROM families JOIN shards ON shard = shard_of(root)
        WHERE executing = 1 AND node LIKE '%-{node.pid}-%'"""
    return dict(run_sql(url, query))


def have_moved_on(url, lengths):
    now = dict(run_sql(url, "SELECT root, max(number) FROM trioflow.entries GROUP BY root"))
    return all(now[root] > length for root, length in lengths.items())


def freeze_at_work(url, nodes):
    """Returns the families that they were running."""
    wait_until(lambda: run_sql(url, "SELECT count(*) > 48 FROM trioflow.families") == [(True,)])
    wait_until(lambda: all(len(executing_on(url, node)) > 2 for node in nodes))
    for node in nodes:
        node.process.send_signal(signal.SIGSTOP)
    caught = {root: length for node in nodes for root, length in executing_on(url, node).items()}
    assert caught
    return caught


def status(node, method, path, **body):
    return httpx2.request(method, node.url + path, json=body or None, timeout=30).status_code


def assert_no_finished_step_ran_again(folder, node, count):
    """A step's output names the attempt that finished it, and the ledger has every attempt that began."""
    begun = defaultdict(list)
    for line in (folder / "ledger").read_text().splitlines():
        key, attempt = line.split()
        begun[key].append(int(attempt))
    finished, cursor = {}, {}
    with httpx2.Client(base_url=node.url) as client:
        while cursor is not None:
            page = client.get("/v1/instances", params={"limit": 1000, **cursor}).json()
            cursor = page["next"] and {"cursor": page["next"]}
            for item in page["items"]:
                state = client.get(f"/v1/instances/{item['processInstId']}").json()
                assert state["status"] == "completed"
                finished.update(state["outputs"][step].split() for step in STEPS)
    assert len(finished) == len(begun) == count * len(STEPS)
    for key, attempts in begun.items():
        assert len(set(attempts)) == len(attempts)
        assert max(attempts) == int(finished[key])
    assert any(len(attempts) > 1 for attempts in begun.values()), "no fault interrupted any step"


def test_the_service_outlasts_a_kill_a_freeze_and_a_restart_of_the_database(tmp_path, postgres, database_url):
    url = database_url
    with three_nodes(tmp_path, url, FLOW) as nodes, under_load(tmp_path, nodes) as load:
        killed, frozen, steady = nodes
        try:
            interrupted = freeze_at_work(url, [killed, frozen])
            killed.kill()
            assert wait_until(lambda: have_moved_on(url, interrupted)) < 2 * LEASE_SECONDS
            wait_until(lambda: shares(url) == {steady.pid: 64})
            frozen.process.send_signal(signal.SIGCONT)
            killed.start()
            wait_until(lambda: len(shares(url)) == 3)
            assert "has stopped its work" in frozen.log

            wait_until(lambda: any(executing_on(url, node) for node in nodes))
            postgres.crash()
            try:
                for node in nodes:
                    assert status(node, "POST", "/v1/instances", flowId="main") == 503
                    assert (status(node, "GET", "/readyz"), status(node, "GET", "/healthz")) == (503, 200)
            finally:
                postgres.start()
            wait_until(lambda: all(status(node, "GET", "/readyz") == 200 for node in nodes))
            wait_until(lambda: are_sharing(url, nodes))
            load.send_signal(signal.SIGINT)
            printed, complaints = load.communicate(timeout=80)
        finally:
            load.terminate()
        assert load.returncode == 0, printed + complaints
        report = json.loads(printed)
        assert (report["gaps"], report["duplicates"], report["lost"], report["failures"]) == (0, 0, 0, 0)
        assert report["cuts"] > 0
        assert_no_finished_step_ran_again(tmp_path, steady, report["completed"])
        assert [node.stop() for node in nodes] == [0, 0, 0]
        assert shares(url) == {}
        for node in nodes:
            assert "Traceback" not in node.log
