"""What 100,000 instances cost while they wait for people, each with a deadline a day away.

Memory is the growth of the resident set of a new process, from after its first instance to after its last.
CPU is over the ten seconds that follow. A restart is a whole process that opens the store and answers a task.
"""

import gc
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import trio

import trioflow
from benchmarks.support.measure import ROOT, Options, Row, expect, medians, scratch_folder
from benchmarks.support.workloads import line_flow

FLOW = line_flow([{"id": "ask", "type": "HUMAN", "timeout": "24h"}])
IDLE_SECONDS = 10
CLIENTS = 200


async def fill(folder: Path, count: int) -> list[float]:
    process, remaining = psutil.Process(), iter(range(count))

    async def client():
        for _ in remaining:
            expect("the status", (await engine.start("main")).start_status, "paused")

    async with trioflow.open_engine(FLOW, folder) as engine:
        await engine.start("main")
        before = process.memory_info().rss
        async with trio.open_nursery() as nursery:
            for _ in range(CLIENTS):
                nursery.start_soon(client)
        gc.collect()
        grown, began = process.memory_info().rss - before, time.process_time()
        await trio.sleep(IDLE_SECONDS)
        return [grown / count, 100 * (time.process_time() - began) / IDLE_SECONDS]


async def restart(folder: Path, count: int) -> None:
    async with trioflow.open_engine(FLOW, folder) as engine:
        instance = await engine.start("main")
        [task] = (await instance.state()).tasks
        expect("the status", (await instance.operate("SEND", confirm_id=task.confirm_id)).status, "completed")


def _in_new_process(name: str, folder: Path, count: int = 0):
    command = [sys.executable, "-m", "benchmarks.waiting", name, str(folder), str(count)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def _restart_seconds(folder: Path) -> float:
    began = time.perf_counter()
    _in_new_process("restart", folder)
    return time.perf_counter() - began


def run(options: Options) -> Iterator[Row]:
    with scratch_folder() as full, scratch_folder() as empty:
        bytes_each, cpu_percent = _in_new_process("fill", full, options.sized(100_000))
        yield Row("Memory of each of 100,000 waiting instances", bytes_each, "bytes", at_most=1024)
        yield Row("CPU while they wait", cpu_percent, "% of a core", at_most=1)
        _restart_seconds(empty)
        contestants = {"full": lambda: _restart_seconds(full), "empty": lambda: _restart_seconds(empty)}
        figures = medians(contestants, options.rounds)
        yield Row("A restart with them", figures["full"], "s", "with none", figures["empty"], at_most=2)


if __name__ == "__main__":
    name, folder, count = sys.argv[1:]
    print(json.dumps(trio.run({"fill": fill, "restart": restart}[name], Path(folder), int(count))))
