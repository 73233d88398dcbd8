"""Burr, with `AsyncSQLitePersister` on one shared connection in WAL mode."""

import gc
from itertools import pairwise

import aiosqlite
from burr.core import ApplicationBuilder, GraphBuilder, State, action
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

from benchmarks.peers.common import STEPS, steps_per_second


@action(reads=["count"], writes=["count"])
async def add_one(state: State) -> State:
    return state.update(count=state["count"] + 1)


async def chain(instances, waves, folder, threshold=None):
    if threshold:
        gc.set_threshold(threshold)
    names = [f"step{number}" for number in range(STEPS)]
    graph = (
        GraphBuilder()
        .with_actions(**dict.fromkeys(names, add_one))
        .with_transitions(*pairwise(names))
        .build()
    )

    async def run_one(name):
        builder = ApplicationBuilder().with_graph(graph).with_state(count=0).with_entrypoint(names[0])
        builder = builder.with_identifiers(app_id=name, partition_key="bench")
        application = await (builder.with_state_persister(persister) if folder else builder).abuild()
        *_, state = await application.arun(halt_after=[names[-1]])
        return state["count"]

    async with aiosqlite.connect(f"{folder}/burr.sqlite3" if folder else ":memory:") as connection:
        await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        persister = AsyncSQLitePersister(connection)
        await persister.initialize()
        rate = await steps_per_second(run_one, instances, waves)
        [(saved,)] = await connection.execute_fetchall("SELECT count(*) FROM burr_state")
        assert saved == ((instances * waves + 1) * STEPS if folder else 0), saved
        return rate
