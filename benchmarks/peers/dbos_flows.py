"""DBOS, with its system database on PostgreSQL and its default settings."""

from dbos import DBOS

from benchmarks.peers.common import STEPS, steps_per_second


@DBOS.step()
async def one():
    return 1


@DBOS.workflow()
async def count():
    total = 0
    for _ in range(STEPS):
        total += await one()
    return total


async def chain(instances, waves, url):
    DBOS(config={"name": "chain", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        return await steps_per_second(lambda _: count(), instances, waves)
    finally:
        DBOS.destroy()
