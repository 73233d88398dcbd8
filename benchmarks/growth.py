"""Whether ten times the job costs ten times as much: a growing list, an EACH, and a signal among many.

All are durable. Stored bytes are the data folder's size once the engine has closed.
"""

import statistics
import time
from collections.abc import Iterator

import trio

import trioflow
from benchmarks.support.measure import Options, Row, expect, folder_bytes, medians, scratch_folder
from benchmarks.support.workloads import (
    COUNT,
    SKILLS,
    counting_step,
    flow_text,
    line_flow,
    measured,
    run_and_read,
)


def _appending(rounds: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    step = counting_step("step")
    step["set"].append({"variable": "notes", "op": "append", "value": "x" * 200})
    routes = [
        ("start", "step"),
        {"from": "step", "to": "step", "when": f"count < {rounds}", "backward": True},
        {"from": "step", "to": "end", "otherwise": True},
    ]
    guards = dict.fromkeys(("maxBackward", "maxGlobalBackward", "maxSteps"), rounds + 2)
    flow = flow_text(
        [step], routes, variables=COUNT | {"notes": {"type": "array", "default": []}}, guards=guards
    )

    async def main(folder):
        async with trioflow.open_engine(flow, folder, skills=SKILLS) as engine:
            began = time.perf_counter()
            expect("notes", len((await run_and_read(engine)).variables["notes"]), rounds)
            return time.perf_counter() - began

    with scratch_folder() as folder:
        return trio.run(main, folder), folder_bytes(folder) / 1e6


async def _each_seconds(engine, items: int) -> float:
    began = time.perf_counter()
    expect("results", (await run_and_read(engine, {"items": list(range(items))})).variables["count"], items)
    return time.perf_counter() - began


async def _signal_ms(engine, waiting: int) -> float:
    async def start_some(first: int):
        for number in range(first, waiting, 100):
            await engine.start("main", {"name": f"event{number}"})

    async with trio.open_nursery() as nursery:
        for first in range(min(waiting, 100)):
            nursery.start_soon(start_some, first)
    waits = []
    for number in range(0, waiting, max(1, waiting // 100)):
        began = time.perf_counter()
        expect("matches", await engine.signal(f"event{number}"), 1)
        waits.append(time.perf_counter() - began)
    return statistics.median(waits) * 1000


def _each_flows() -> list[trioflow.FlowText]:
    each = {
        "id": "each",
        "type": "SUBPROCESS",
        "subMode": "EACH",
        "config": {"flow": "child", "items": "{{ items }}"},
    }
    each["set"] = [{"variable": "count", "value": "{{ output | length }}"}]
    main = line_flow([each], variables=COUNT | {"items": {"type": "array"}})
    return [main, line_flow([counting_step("step")], "child", variables=COUNT)]


def run(options: Options) -> Iterator[Row]:
    few, many = options.sized(1000), options.sized(10_000)
    runs = [(_appending(few), _appending(many)) for _ in range(options.rounds)]
    (few_seconds, few_mb), (many_seconds, many_mb) = (
        map(statistics.median, zip(*side, strict=True)) for side in zip(*runs, strict=True)
    )
    yield Row("Stored after 1,000 appends of 200 bytes", few_mb, "MB", at_most=3)
    yield Row("Stored after 10,000 appends", many_mb, "MB", "1,000 appends", few_mb, at_most=12)
    yield Row("Time of 10,000 appends", many_seconds, "s", "1,000 appends", few_seconds, at_most=12)

    def of_sizes(flows, measure, *sizes):
        contestants = {str(size): lambda size=size: measured(flows, measure, size) for size in sizes}
        figures = medians(contestants, options.rounds)
        return [figures[str(size)] for size in sizes]

    small, large = of_sizes(_each_flows(), _each_seconds, few, many)
    yield Row("EACH over 10,000 items", large, "s", "1,000 items", small, at_most=12)
    wait = {"id": "wait", "type": "AGENT_EVENT", "config": {"event": "{{ name }}"}}
    small, large = of_sizes(line_flow([wait], variables={"name": {}}), _signal_ms, options.sized(100), many)
    yield Row("A signal to one of 10,000 waiting instances", large, "ms", "one of 100", small, at_most=2)
