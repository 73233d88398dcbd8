"""Live agents a core: tokens at a model's pace, from the model's socket to each reader's.

Each agent is one request, which starts it and reads its stream. The server calls a model on loopback, and
passes the tokens on. On Linux the server has one core, with all its threads, and the model and the readers
share another. The CPU is the server's own, starts and ends included. A token's lag runs from when the model
was due to send it until its reader has it. Every reader must get exactly its agent's tokens, in order.

trioflow is `trioflow serve` on SQLite with default settings, but for the model's `max_concurrent_calls`,
which would queue agents past 256. It runs again with `token_wait_seconds = 0`, to show what comes from
batching. `peers/live_server.py` has the proxy and LangGraph, and `support/live_floor.py` the floor.

A core holds a number of agents if all were speaking at once and the p99 lag was within 100 ms. The search
narrows that number to about a tenth, and gives the largest that held. It leaves out the floor, which is about
as fast as the model and readers that would measure it.
"""

import math
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

import psutil
import urllib3

from benchmarks.support.live_load import LiveLoad, Workload, tokens_in
from benchmarks.support.measure import ROOT, Options, Row, expect, medians, scratch_folder
from benchmarks.support.peers import peer_python
from benchmarks.support.workloads import line_flow
from tests.server.process import ServerProcess

FLOW = line_flow([{"id": "agent", "type": "LLM_AGENT", "config": {"prompt": "Speak."}}])
LAG_LIMIT_MS = 100
PACE = 50
OURS, UNBATCHED = "trioflow", "trioflow with no wait"
PROXY, LANGGRAPH, FLOOR = "a bare proxy", "LangGraph", "the floor"
_PRECISION = 1.1


class Server(NamedTuple):
    pid: int
    port: int
    replays: bool = False


class Figures(NamedTuple):
    cpu_microseconds: float
    p99_lag_ms: float
    all_at_once: bool


@contextmanager
def _on_core(place: int) -> Iterator[None]:
    """A process that is started meanwhile stays on that core."""
    if sys.platform != "linux":
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [sorted(allowed)[place]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def _trioflow(settings: str, model_url: str) -> Iterator[Server]:
    with scratch_folder() as folder:
        (folder / "main.json").write_text(FLOW.text)
        (folder / "trioflow.toml").write_text(
            f'{settings}\n[models.default]\nbase_url = "{model_url}"\nmax_concurrent_calls = 100_000\n'
        )
        with ServerProcess("serve", folder, "--data", folder / "data", "--no-auth") as server:
            yield Server(server.pid, server.port, replays=True)


@contextmanager
def _other(command: list, model_url: str) -> Iterator[Server]:
    with (
        scratch_folder() as folder,
        subprocess.Popen([*command, model_url, folder], cwd=ROOT, stdout=subprocess.PIPE) as process,
    ):
        try:
            yield Server(process.pid, int(process.stdout.readline()))
        finally:
            process.kill()


def _contestants(options: Options) -> dict[str, Callable]:
    contestants = {
        OURS: partial(_trioflow, ""),
        UNBATCHED: partial(_trioflow, "token_wait_seconds = 0"),
        FLOOR: partial(_other, [sys.executable, "-m", "benchmarks.support.live_floor"]),
    }
    if not options.alone:
        peer = [peer_python(), "-m", "benchmarks.peers.live_server"]
        contestants[PROXY] = partial(_other, [*peer, "proxy"])
        contestants[LANGGRAPH] = partial(_other, [*peer, "langgraph"])
    return contestants


def _measure(load: LiveLoad, server: Server, workload: Workload) -> Figures:
    process = psutil.Process(server.pid)
    before = sum(process.cpu_times()[:2])
    with _on_core(0):
        heard = load.run(server.port, workload)
    cpu_seconds = sum(process.cpu_times()[:2]) - before
    if server.replays:
        instance = re.search(rb'"processInstId":"(\w+)"', heard.last_body)[1].decode()
        stored = urllib3.request("GET", f"http://127.0.0.1:{server.port}/v1/instances/{instance}/events")
        expect("the stored tokens", tokens_in(stored.data), tokens_in(heard.last_body))
    return Figures(
        cpu_seconds * 1e6 / len(heard.lags_ms),
        statistics.quantiles(heard.lags_ms, n=100, method="inclusive")[-1],
        heard.most_at_once == workload.agents,
    )


def most_that_hold(holds: Callable[[int], bool], guess: int, ceiling: int) -> int:
    """Steps away from the guess until one number has held and one has not, and then bisects."""
    held, failed, count = 0, math.inf, min(max(guess, 1), ceiling)
    while held < ceiling and failed > max(held * _PRECISION, held + 1):
        if holds(count):
            held = count
        else:
            failed = count
        if failed == math.inf:
            count = min(math.ceil(held * 1.4), ceiling)
        else:
            count = max(held + 1, round(math.sqrt(held * failed))) if held else int(failed / 1.4)
    return held


def _most_agents(load: LiveLoad, server: Server, cpu_microseconds: float, options: Options) -> int:
    def holds(agents: int) -> bool:
        figures = _measure(load, server, Workload(agents, PACE, 175, starting_seconds=2))
        return figures.all_at_once and figures.p99_lag_ms <= LAG_LIMIT_MS

    return most_that_hold(holds, round(1e6 / PACE / max(cpu_microseconds, 1)), options.sized(1000))


def _rows(title: str, unit: str, figures: dict[str, float], **targets: dict[str, float]) -> Iterator[Row]:
    for name in (PROXY, LANGGRAPH, FLOOR, UNBATCHED):
        if name in figures:
            bounds = {bound: by_name.get(name) for bound, by_name in targets.items()}
            yield Row(title, figures[OURS], unit, name, figures[name], **bounds)


def run(options: Options) -> Iterator[Row]:
    busy, light = Workload(options.sized(100), PACE, 150), Workload(options.sized(50), 25, 75)
    with ExitStack() as stack:
        load, servers = stack.enter_context(closing(LiveLoad())), {}
        for name, start in _contestants(options).items():
            with _on_core(-1):
                servers[name] = stack.enter_context(start(load.model_url))
            load.run(servers[name].port, Workload(2, PACE, 5, starting_seconds=0))
        cpu = {}
        for workload, targets in ((light, {PROXY: 1}), (busy, {PROXY: 0.5, LANGGRAPH: 0.3})):
            runs = {name: [] for name in servers}
            for _ in range(options.rounds):
                for name, server in servers.items():
                    runs[name].append(_measure(load, server, workload))
            cpu = {name: statistics.median(each.cpu_microseconds for each in runs[name]) for name in runs}
            lag = {name: statistics.median(each.p99_lag_ms for each in runs[name]) for name in runs}
            title = f"{workload.agents} agents at {workload.tokens_per_second} tokens a second"
            yield from _rows(title, "µs of CPU a token", cpu, at_most=targets)
            yield Row(f"{title}, p99 lag", lag[OURS], "ms", at_most=LAG_LIMIT_MS)
            yield from _rows(f"{title}, p99 lag", "ms", lag)
        searches = {
            name: partial(_most_agents, load, server, cpu[name], options)
            for name, server in servers.items()
            if name != FLOOR
        }
        title = f"Agents at {PACE} tokens a second that one core holds"
        yield from _rows(title, "agents", medians(searches, options.rounds), at_least={PROXY: 2})
