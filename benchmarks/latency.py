"""Two waits that a person notices, beside LangGraph: after an answer, and before a first result.

The first is from the call that answers a durable task to the first line of the next step. The second is a
whole process that imports the library and runs one step in memory.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import trio

import trioflow
from benchmarks.support.measure import Options, Row, expect, medians, scratch_folder
from benchmarks.support.peers import ask_peer, peer_python
from benchmarks.support.workloads import line_flow

FLOW_FILE = """
id: main
activities:
  - {id: start, type: START}
  - {id: step, type: TASK, config: {skill: one}}
  - {id: end, type: END, config: {output: "{{ outputs.step }}"}}
routes: [{from: start, to: step}, {from: step, to: end}]
"""
OUR_PROGRAM = f"""
import trio, trioflow
@trioflow.skill
async def one(): return 1
async def main():
    async with trioflow.open_engine(trioflow.FlowText("main.yaml", {FLOW_FILE!r})) as engine:
        print(await (await engine.start("main")).result())
trio.run(main)
"""
THEIR_PROGRAM = """
import asyncio, typing
from langgraph.graph import START, StateGraph
async def one(state): return {"count": 1}
graph = StateGraph(typing.TypedDict("State", {"count": int})).add_node(one).add_edge(START, "one").compile()
print(asyncio.run(graph.ainvoke({"count": 0}))["count"])
"""


def _process_seconds(python, program: str) -> float:
    began = time.perf_counter()
    expect("the output", subprocess.check_output([python, "-c", program], text=True), "1\n")
    return time.perf_counter() - began


async def _answer_ms(folder, answers: int) -> float:
    reached, waits = [], []

    async def follow():
        reached.append(time.perf_counter())

    flow = line_flow(
        [{"id": "ask", "type": "HUMAN"}, {"id": "next", "type": "TASK", "config": {"skill": "follow"}}]
    )
    async with trioflow.open_engine(flow, folder, skills=[follow]) as engine:
        for _ in range(answers):
            instance = await engine.start("main")
            [task] = (await instance.state()).tasks
            began = time.perf_counter()
            await instance.operate("SEND", confirm_id=task.confirm_id)
            await instance.result()
            waits.append(reached.pop() - began)
    return statistics.median(waits) * 1000


def run(options: Options) -> Iterator[Row]:
    answers = options.sized(100)

    def in_folder(measure):
        with scratch_folder() as folder:
            return measure(folder)

    def their_answers(folder):
        return ask_peer("langgraph_flows", "answer_to_next_step_ms", answers=answers, folder=folder)

    contestants = {
        "answer": lambda: in_folder(lambda folder: trio.run(_answer_ms, folder, answers)),
        "first": lambda: _process_seconds(sys.executable, OUR_PROGRAM),
    }
    if not options.alone:
        contestants["their answer"] = lambda: in_folder(their_answers)
        contestants["their first"] = lambda: _process_seconds(peer_python(), THEIR_PROGRAM)
    figures = medians(contestants, options.rounds)
    title = "From an answer to the next step, durable"
    yield Row(title, figures["answer"], "ms", "LangGraph", figures.get("their answer"), at_most=1)
    yield Row(
        "Import and first run", figures["first"], "s", "LangGraph", figures.get("their first"), at_most=0.5
    )
