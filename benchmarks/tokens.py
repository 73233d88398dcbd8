"""Event throughput in process: 200 instances each stream 1,000 tokens, and a reader decodes them all.

Here every token is durable. LangGraph's custom stream stores nothing.
"""

import time
from collections.abc import Iterator

import trio

from benchmarks.support.measure import Options, Row, expect, medians
from benchmarks.support.peers import ask_peer
from benchmarks.support.workloads import line_flow, measured

TOKENS = 1000


async def _tokens_per_second(engine, instances: int) -> float:
    async def client():
        heard = 0
        async for event in (await engine.start("main")).events():
            heard += event.event_type == "flow_token"
        expect("tokens", heard, TOKENS)

    await client()
    began = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(instances):
            nursery.start_soon(client)
    return instances * TOKENS / (time.perf_counter() - began)


def run(options: Options) -> Iterator[Row]:
    instances = options.sized(200)
    flow = line_flow([{"id": "a", "type": "TASK", "config": {"skill": "speak", "input": {"tokens": TOKENS}}}])
    contestants = {"trioflow": lambda: measured(flow, _tokens_per_second, instances)}
    if not options.alone:
        arguments = {"instances": instances, "tokens": TOKENS}
        contestants["peer"] = lambda: ask_peer("langgraph_flows", "tokens_per_second", **arguments)
    figures = medians(contestants, options.rounds)
    title = "Durable tokens from 200 instances, in process"
    yield Row(title, figures["trioflow"], "events/s", "LangGraph, in memory", figures.get("peer"), at_least=3)
