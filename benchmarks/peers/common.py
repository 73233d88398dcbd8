"""The peers' side of the workloads. Each is warmed up with one instance, as trioflow is."""

import asyncio
import time

STEPS = 10


async def steps_per_second(run_one, instances, waves):
    """`run_one(name)` runs an instance of ten steps and gives its counter."""

    async def client(number):
        for wave in range(waves):
            count = await run_one(f"{number}-{wave}")
            assert count == STEPS, count

    await run_one("warm-up")
    began = time.perf_counter()
    await asyncio.gather(*map(client, range(instances)))
    return instances * waves * STEPS / (time.perf_counter() - began)
