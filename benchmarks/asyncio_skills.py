"""What `loop="asyncio"` adds to a step: the chain of `steps`, with the same skill on each loop."""

import time
from collections.abc import Iterator
from functools import partial

import trioflow
from benchmarks.support.measure import Options, Row, medians
from benchmarks.support.workloads import CHAIN_STEPS, chain_flow, counted_steps_per_second, measured, one

WAVES = 5
TARGET_MICROSECONDS = 200


async def elapsed(engine: trioflow.Engine, instances: int, waves: int) -> float:
    return 1e6 / await counted_steps_per_second(engine, instances, waves)


async def processor_time(engine: trioflow.Engine, instances: int, waves: int) -> float:
    """Of all threads."""
    began = time.process_time()
    await counted_steps_per_second(engine, instances, waves)
    return 1e6 * (time.process_time() - began) / ((instances * waves + 1) * CHAIN_STEPS)


def run(options: Options) -> Iterator[Row]:
    skills = {loop: [trioflow.skill(loop=loop)(one)] for loop in ("trio", "asyncio")}
    crowd = options.sized(200)
    for title, measure, instances, waves, target in (
        ("Time added to a durable step, 200 instances", elapsed, crowd, WAVES, TARGET_MICROSECONDS),
        ("Processor time added, 200 instances", processor_time, crowd, WAVES, TARGET_MICROSECONDS),
        ("Time added, one instance alone", elapsed, 1, options.sized(100), None),
    ):
        trial = partial(measured, chain_flow(), measure, instances, waves)
        costs = medians({loop: partial(trial, skills=each) for loop, each in skills.items()}, options.rounds)
        note = f"{costs['asyncio']:.0f} µs on asyncio, {costs['trio']:.0f} µs on trio"
        yield Row(title, costs["asyncio"] - costs["trio"], "µs", at_most=target, note=note)
