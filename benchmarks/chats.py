"""The cost of a chat's 1,000th turn beside its 10th, and how its storage grows.

A turn is one agent on the simulated model, which answers 40 tokens at once, and one chat variable. The store
is SQLite. A turn's cost is the CPU time of the process, as the median of the nine turns around it.
"""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import trio

import trioflow
from benchmarks.support.measure import Options, Row, expect, folder_bytes, scratch_folder
from trioflow.sim.model import SimulatedModel

_AROUND = 4
_FLOW = """
id: chat
chat: {}
variables: {count: {type: number, default: 0, scope: chat}}
activities:
  - {id: start, type: START}
  - id: reply
    type: LLM_AGENT
    config: {prompt: "{{ message }}"}
    set: [{variable: count, op: add, value: 1}]
  - {id: end, type: END, config: {output: "{{ count }}"}}
routes: [{from: start, to: reply}, {from: reply, to: end}]
"""


async def talk(folder: Path, turns: int) -> list[float]:
    """The CPU seconds of each turn."""
    costs = []
    async with trioflow.open_engine(
        trioflow.FlowText("chat", _FLOW), folder, model=SimulatedModel()
    ) as engine:
        for number in range(1, turns + 1):
            began = time.process_time()
            turn = await engine.start("chat", {"message": f"Message {number}."}, chat_id="long")
            expect("The count of turns", await turn.result(), number)
            costs.append(time.process_time() - began)
    return costs


def stored_chat(turns: int) -> tuple[list[float], int]:
    with scratch_folder() as folder:
        return trio.run(talk, folder, turns), folder_bytes(folder)


def run(options: Options) -> Iterator[Row]:
    late = max(options.sized(1_000), 20)
    _, empty_bytes = stored_chat(0)
    _, short_bytes = stored_chat(short := late // 10)
    chats = [stored_chat(late + _AROUND) for _ in range(options.rounds)]

    def cost_ms(number: int) -> float:
        near = slice(number - 1 - _AROUND, number + _AROUND)
        return 1000 * statistics.median(cost for costs, _ in chats for cost in costs[near])

    yield Row(f"A chat's turn number {late:,}", cost_ms(late), "ms", "Its 10th", cost_ms(10), at_most=2)
    each_bytes = (chats[0][1] - empty_bytes) / (late + _AROUND)
    yield Row(
        f"Storage for each turn of {late:,}",
        each_bytes,
        "bytes",
        f"Of {short:,}",
        (short_bytes - empty_bytes) / short,
        at_most=1.1,
    )
