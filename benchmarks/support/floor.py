"""The floor: actors with no routing. A step is a task, three encoded events and a row, with one reader."""

import time

import msgspec
import trio

from benchmarks.support.measure import expect
from benchmarks.support.workloads import CHAIN_STEPS, data_folder, one
from trioflow.runtime.services.committer import Committer
from trioflow.store.interface import FamilyRow, Write
from trioflow.store.memory import MemoryStore
from trioflow.store.sqlite.store import open_sqlite


async def _actor(root: str, committer: Committer, events: trio.MemorySendChannel) -> None:
    post, mailbox = trio.open_memory_channel(1)

    async def step():
        post.send_nowait(await one())

    async with events, trio.open_nursery() as nursery:
        for number in range(1, CHAIN_STEPS + 1):
            nursery.start_soon(step)
            event = {"eventType": "flow_step", "processInstId": root, "output": await mailbox.receive()}
            lines = msgspec.json.Encoder().encode_lines([event] * 3)
            row = (
                FamilyRow(root, "main", "running", None, "admin", 0, None, True, None)
                if number == 1
                else None
            )
            expect(
                "written", await committer.commit(Write(root, number, number * 3, b"[]", lines, row)), True
            )
            events.send_nowait(lines)


async def _rate(store, instances: int, waves: int) -> float:
    committer, decode = Committer(store, turn_written=lambda *_: None), msgspec.json.Decoder().decode_lines

    async def client(number: int):
        for wave in range(waves):
            send, receive = trio.open_memory_channel(CHAIN_STEPS)
            services.start_soon(_actor, f"{number}-{wave}", committer, send)
            expect("events", sum([len(decode(lines)) async for lines in receive]), 3 * CHAIN_STEPS)

    async with trio.open_nursery() as services:
        services.start_soon(committer.run)
        began = time.perf_counter()
        async with trio.open_nursery() as clients:
            for number in range(instances):
                clients.start_soon(client, number)
        elapsed = time.perf_counter() - began
        services.cancel_scope.cancel()
    return instances * waves * CHAIN_STEPS / elapsed


def floor_steps_per_second(instances: int, waves: int, durable: bool) -> float:
    async def main(folder):
        if folder is None:
            return await _rate(MemoryStore(), instances, waves)
        async with open_sqlite(folder) as store:
            return await _rate(store, instances, waves)

    with data_folder(durable) as folder:
        return trio.run(main, folder)
