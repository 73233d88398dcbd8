"""A real `trioflow serve` on SQLite and default settings, for the benchmarks that go over HTTP."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import urllib3

from benchmarks.support.measure import ROOT, WrongResult, scratch_folder
from benchmarks.support.workloads import line_flow
from tests.server.process import ServerProcess
from trioflow import FlowText
from trioflow_load.profiles import BUNDLED_FLOWS
from trioflow_load.servers.processes import child, simulated_model

MIB = 2**20
_SKILLS = """
import trioflow
from benchmarks.support import workloads

one = trioflow.skill(workloads.one)
speak = trioflow.skill(workloads.speak)
"""
SPEAKING_FLOW = line_flow(
    [
        {"id": "gate", "type": "AGENT_EVENT", "config": {"event": "go"}},
        {"id": "speak", "type": "TASK", "config": {"skill": "speak", "input": {"tokens": "{{ tokens }}"}}},
    ],
    variables={"tokens": {"type": "number", "required": True}},
)
"""It waits for the signal `go`, so that its readers can connect first, and then emits tokens flat out."""


@contextmanager
def serving(flow: FlowText, *called: FlowText, data: Path | None = None) -> Iterator[ServerProcess]:
    with scratch_folder() as folder:
        (folder / "main.json").write_text(flow.text)
        for each in called:
            (folder / f"{each.name}.json").write_text(each.text)
        (folder / "skills.py").write_text(_SKILLS)
        with ServerProcess(
            "serve", folder, "--data", data or folder / "data", "--no-auth", cwd=ROOT
        ) as server:
            yield server


speaking_server = partial(serving, SPEAKING_FLOW)


@contextmanager
def profile_server() -> Iterator[ServerProcess]:
    """It serves the flows of `trioflow load`, with the simulated model."""
    with scratch_folder() as folder, simulated_model(folder, None) as model:
        env = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "simulated"}
        with ServerProcess("serve", BUNDLED_FLOWS, "--data", folder / "data", "--no-auth", env=env) as server:
            yield server


def ask(server: ServerProcess, path: str, body: object = None):
    response = urllib3.request(
        "POST" if body else "GET", server.url + path, json=body, retries=False, timeout=60
    )
    if response.status >= 300:
        raise WrongResult(f"{path} gave {response.status}: {response.data!r:.300}")
    return response.json()


def start_speaker(server: ServerProcess, tokens: int) -> str:
    return ask(server, "/v1/instances", {"flowId": "main", "variables": {"tokens": tokens}})["processInstId"]


def let_all_speak(server: ServerProcess) -> None:
    ask(server, "/v1/signals", {"name": "go"})


def resident_bytes(server: ServerProcess) -> int:
    return psutil.Process(server.pid).memory_info().rss


def load_on(server: ServerProcess, profiles, *arguments):
    """`trioflow load` in the background. `figures_of` waits for it."""
    chosen = (f"--profile={name}" for name in profiles)
    return child(
        "trioflow", "load", "--json", "--host", server.url, *chosen, *arguments, stdout=subprocess.PIPE
    )


def figures_of(load: subprocess.Popen) -> dict:
    printed = load.communicate()[0]
    if load.returncode:
        print(printed, file=sys.stderr)
        raise WrongResult("`trioflow load` failed.")
    return json.loads(printed)
