"""Searches among 100,000 instances in an SQLite store, against the same among 1,000.

The rows are written straight to the store, as the engine would index them. Each has two labels and waits at a
task, and ten are escalated.
"""

import random
import statistics
import time
from collections.abc import Iterator

import trio

import trioflow
from benchmarks.support.measure import Options, Row, WrongResult, scratch_folder
from benchmarks.support.workloads import SKILLS, chain_flow
from trioflow.store.facets import Facets, changed_terms
from trioflow.store.interface import FamilyRow, IndexChanges, Write

FIRST_MS = 1_800_000_000_000
SEARCHES = {
    "a label": ({"label": "order:A000500"}, 1),
    "a part of a label": ({"q": "a00050"}, 10),
    "a part of many labels": ({"q": "shop"}, 50),
    "escalations at an activity": ({"escalated": True, "activity": "pack", "flow_id": "order"}, 10),
    "a span of time": ({"started_after": FIRST_MS + 500_000, "started_before": FIRST_MS + 520_000}, 20),
}


def _write(number: int, count: int) -> Write:
    at_ms = FIRST_MS + number * 1000
    root = f"{at_ms:011x}{random.Random(number).randbytes(7).hex()}"
    reasons = () if number % (count // 10) else ("activity_failed",)
    labels = {"order": f"A{number:06}", "via": "shop"}
    facets = Facets("v1", "order@1", None, labels, ("pack",), ("order",), reasons)
    row = FamilyRow(root, "order", "paused", "HUMAN", "ann", at_ms, None, False, None, facets)
    return Write(root, 1, 0, b"[]", b"", row, IndexChanges(terms=changed_terms(root, "ann", None, facets)))


async def _milliseconds(folder, count: int, rounds: int) -> dict[str, float]:
    figures = {}
    async with trioflow.open_engine(chain_flow(), folder, skills=SKILLS) as engine:
        for start in range(0, count, 1000):
            await engine.store.commit([_write(number, count) for number in range(start, start + 1000)])
        for name, (filters, expected) in SEARCHES.items():
            times = []
            for _ in range(rounds):
                began = time.process_time()
                page = await engine.instances(limit=50, **filters)
                times.append((time.process_time() - began) * 1000)
                if len(page.items) != expected:
                    raise WrongResult(f"The search for {name} found {len(page.items)}, not {expected}.")
            figures[name] = statistics.median(times)
    return figures


def run(options: Options) -> Iterator[Row]:
    count = options.sized(100) * 1000
    with scratch_folder() as small, scratch_folder() as large:
        few = trio.run(_milliseconds, small, 1000, options.rounds * 5)
        many = trio.run(_milliseconds, large, count, options.rounds * 5)
    for name in SEARCHES:
        yield Row(
            f"Search among {count:,} for {name}", many[name], "CPU ms", "among 1,000", few[name], at_most=3
        )
