"""The durable chain of `steps` on a store that the same chain has filled with a million steps."""

from collections.abc import Iterator

import trio

import trioflow
from benchmarks.support.measure import Options, Row, medians, scratch_folder
from benchmarks.support.workloads import SKILLS, chain_flow, counted_steps_per_second, steps_per_second


async def _rate_in(folder, waves: int) -> float:
    async with trioflow.open_engine(chain_flow(), folder, skills=SKILLS) as engine:
        return await counted_steps_per_second(engine, 200, waves)


def run(options: Options) -> Iterator[Row]:
    with scratch_folder() as folder:
        trio.run(_rate_in, folder, options.sized(500))
        contestants = {
            "full": lambda: trio.run(_rate_in, folder, 5),
            "empty": lambda: steps_per_second(chain_flow(), 200, 5),
        }
        figures = medians(contestants, options.rounds)
    title = "Durable chain on a store of a million steps"
    yield Row(title, figures["full"], "steps/s", "an empty store", figures["empty"], at_least=0.8)
