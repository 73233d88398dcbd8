"""LangGraph, with `AsyncSqliteSaver` and `durability="sync"`, or with its in-memory saver."""

import asyncio
import operator
import statistics
import time
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from benchmarks.peers.common import STEPS, steps_per_second


class Counter(TypedDict):
    count: Annotated[int, operator.add]


async def add_one(state):
    return {"count": 1}


def thread(name):
    return {"configurable": {"thread_id": name}}


def line(*steps):
    named = [(f"step{number}", step) for number, step in enumerate(steps)]
    return StateGraph(Counter).add_sequence(named).add_edge(START, "step0")


@asynccontextmanager
async def compiled(builder, folder):
    if folder is None:
        yield builder.compile(checkpointer=InMemorySaver())
    else:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/langgraph.sqlite3") as saver:
            yield builder.compile(checkpointer=saver)


async def _rate(builder, instances, waves, folder):
    async with compiled(builder, folder) as graph:

        async def run_one(name):
            return (await graph.ainvoke({"count": 0}, thread(name), durability="sync"))["count"]

        return await steps_per_second(run_one, instances, waves)


async def chain(instances, waves, folder):
    return await _rate(line(*[add_one] * STEPS), instances, waves, folder)


async def fan_out(instances, waves, folder):
    builder, branches = StateGraph(Counter), [f"branch{number}" for number in range(STEPS - 2)]
    for name in ("fork", *branches, "join"):
        builder.add_node(name, add_one)
    for branch in branches:
        builder.add_edge("fork", branch)
    return await _rate(builder.add_edge(START, "fork").add_edge(branches, "join"), instances, waves, folder)


async def tokens_per_second(instances, tokens):
    """Its custom stream, with nothing stored."""

    async def speak(state):
        write = get_stream_writer()
        for _ in range(tokens):
            write({"text": "token "})

    graph = line(speak).compile()

    async def client():
        assert len([each async for each in graph.astream({"count": 0}, stream_mode="custom")]) == tokens

    await client()
    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(instances)))
    return instances * tokens / (time.perf_counter() - began)


async def answer_to_next_step_ms(answers, folder):
    reached = []

    async def ask(state):
        interrupt("Go on?")

    async def follow(state):
        reached.append(time.perf_counter())

    async with compiled(line(ask, follow), folder) as graph:
        waits = []
        for number in range(answers):
            await graph.ainvoke({"count": 0}, thread(str(number)), durability="sync")
            began = time.perf_counter()
            await graph.ainvoke(Command(resume="yes"), thread(str(number)), durability="sync")
            waits.append(reached.pop() - began)
        return statistics.median(waits) * 1000
