"""The durable chain of `steps`, with 2,000 instances at once."""

from collections.abc import Iterator

from benchmarks.steps import TUNED_BURR, Workload, compare
from benchmarks.support.measure import Options, Row


def run(options: Options) -> Iterator[Row]:
    yield from compare(
        Workload("Durable chain, 2,000 instances", 2000, 1, {"Burr": 2, TUNED_BURR: None, "LangGraph": 25}),
        options,
    )
