"""The durable chain of `steps` on PostgreSQL: one node, beside SQLite, and beside DBOS on the same database.

The database is started here, on loopback and with its default settings, so every commit is flushed. It shares
the machine's cores with the engine. Its CPU time is that of all its processes, while the chain runs.

The number of nodes is an estimate, and no such cluster is run. It is the steps a second that one core of the
database could take, over those of one node. It leaves out requests and streams that cross nodes, checkpoints,
vacuuming, the disk's limits and waits for locks.
"""

import os
import statistics
from collections.abc import Iterator
from contextlib import suppress
from unittest.mock import patch

import psutil
import trio

import trioflow
from benchmarks.support.measure import Options, Row, Skipped, medians
from benchmarks.support.peers import ask_peer
from benchmarks.support.workloads import (
    CHAIN_STEPS,
    SKILLS,
    chain_flow,
    counted_steps_per_second,
    run_and_read,
    steps_per_second,
)
from tests.store.postgres_server import find_programs, run_sql, running_postgres
from trioflow.store.keys import KEY_VARIABLE, new_key_text

WAVES = 10
# Unlike /tmp it is never in memory, and unlike the project's folder it is open to the database's user.
_ON_DISK = "/var/tmp"


def _cpu_seconds(pid: int) -> float:
    """A process that has exited is counted in its parent's times."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


async def _one_node(url: str, pid: int, instances: int, cpu_per_step: list[float]) -> float:
    async with trioflow.open_engine(chain_flow(), database=url, skills=SKILLS) as engine:
        await run_and_read(engine)
        before = _cpu_seconds(pid)
        rate = await counted_steps_per_second(engine, instances, WAVES)
        cpu_per_step.append((_cpu_seconds(pid) - before) / (instances * WAVES * CHAIN_STEPS))
        return rate


def run(options: Options) -> Iterator[Row]:
    if find_programs() is None:
        raise Skipped("PostgreSQL is not installed.")
    instances, cpu_per_step = options.sized(200), []
    with running_postgres(_ON_DISK) as server, patch.dict(os.environ, {KEY_VARIABLE: new_key_text()}):
        url = server.url("postgres")

        def emptied() -> str:
            run_sql(url, "DROP SCHEMA IF EXISTS trioflow, dbos CASCADE; CHECKPOINT")
            return url

        contestants = {
            "PostgreSQL": lambda: trio.run(_one_node, emptied(), server.pid, instances, cpu_per_step),
            "SQLite": lambda: steps_per_second(chain_flow(), instances, WAVES),
        }
        if not options.alone:
            contestants["DBOS"] = lambda: ask_peer(
                "dbos_flows", "chain", instances=instances, waves=1, url=emptied()
            )
        figures = medians(contestants, options.rounds)
    title, rate = "Durable chain on PostgreSQL, one node", figures["PostgreSQL"]
    yield Row(title, rate, "steps/s", "trioflow on SQLite", figures["SQLite"], at_least=0.5)
    yield Row(title, rate, "steps/s", "DBOS", figures.get("DBOS"), at_least=10)
    seconds = statistics.median(cpu_per_step)
    yield Row("The database's CPU for a step", seconds * 1e6, "µs")
    if seconds:
        title = "Nodes at that rate for each core of the database"
        yield Row(title, 1 / (seconds * rate), "nodes", note="an estimate")
