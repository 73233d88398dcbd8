"""The flows that the engine's benchmarks run, on default settings, with every event encoded and read."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import trio

import trioflow
from benchmarks.support.measure import expect, scratch_folder

CHAIN_STEPS = 10
FAN_WIDTH = 8
START, END = {"id": "start", "type": "START"}, {"id": "end", "type": "END"}


async def one() -> int:
    return 1


async def speak(ctx: trioflow.Context, tokens: int) -> None:
    for _ in range(tokens):
        await ctx.token("token ")


SKILLS = {"one": one, "speak": speak}


def flow_text(activities, routes, flow_id="main", **more) -> trioflow.FlowText:
    """A route is a pair of ids, or written out in full."""
    written = [route if isinstance(route, dict) else {"from": route[0], "to": route[1]} for route in routes]
    flow = {"id": flow_id, "activities": [START, *activities, END], "routes": written, **more}
    return trioflow.FlowText(flow_id, json.dumps(flow))


def line_flow(activities, flow_id="main", **more) -> trioflow.FlowText:
    ids = ["start", *(activity["id"] for activity in activities), "end"]
    return flow_text(activities, pairwise(ids), flow_id, **more)


def counting_step(name: str) -> dict:
    update = {"variable": "count", "op": "add", "value": "{{ output }}"}
    return {"id": name, "type": "TASK", "config": {"skill": "one"}, "set": [update]}


COUNT = {"count": {"type": "number", "default": 0}}


def chain_flow() -> trioflow.FlowText:
    return line_flow([counting_step(f"step{number}") for number in range(CHAIN_STEPS)], variables=COUNT)


def fan_out_flow() -> trioflow.FlowText:
    """One step, eight in parallel and a join, which is ten steps, as in the chain."""
    branches = [f"branch{number}" for number in range(FAN_WIDTH)]
    routes = [("start", "fork"), ("join", "end")]
    routes += [pair for branch in branches for pair in (("fork", branch), (branch, "join"))]
    return flow_text([*map(counting_step, ["fork", *branches, "join"])], routes, variables=COUNT)


async def run_and_read(engine: trioflow.Engine, variables=None):
    """The `flow_complete` event of one instance, all of whose events were decoded and counted."""
    instance = await engine.start("main", variables)
    count, complete = 0, None
    async for event in instance.events():
        if event.seq:
            count += 1
            if event.event_type == "flow_complete":
                complete = event
    expect("events read", count, complete and complete.seq + 1)
    return complete


async def counted_steps_per_second(engine: trioflow.Engine, instances: int, waves: int = 1) -> float:
    """`instances` clients each run `waves` instances of ten counting steps, one after another."""

    async def client():
        for _ in range(waves):
            expect("the counter", (await run_and_read(engine)).variables["count"], CHAIN_STEPS)

    await run_and_read(engine)
    began = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(instances):
            nursery.start_soon(client)
    return instances * waves * CHAIN_STEPS / (time.perf_counter() - began)


@contextmanager
def data_folder(durable: bool) -> Iterator[object]:
    with scratch_folder() as folder:
        yield folder if durable else None


def measured(flows, measure, *arguments, durable=True, skills=SKILLS, **options):
    """What `measure(engine, *arguments)` returns, on a new engine with an empty store."""

    async def main(folder):
        async with trioflow.open_engine(flows, folder, skills=skills, **options) as engine:
            return await measure(engine, *arguments)

    with data_folder(durable) as folder:
        return trio.run(main, folder)


def steps_per_second(flow, instances: int, waves: int = 1, **options) -> float:
    return measured(flow, counted_steps_per_second, instances, waves, **options)
