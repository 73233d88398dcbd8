"""The server's resident memory for each of 10,000 idle streams, every one on a waiting instance of its own.

The instances are made beforehand by another process, so the server has no freed memory for the streams to
reuse. The kernel's socket buffers are not counted. Afterwards one broadcast wakes every instance, and each
stream must run to its final event.
"""

from collections.abc import Iterator

import trio

import trioflow
from benchmarks.support.measure import Options, Row, scratch_folder
from benchmarks.support.readers import check_streams, connected, read_to_end
from benchmarks.support.served import SPEAKING_FLOW, let_all_speak, resident_bytes, speaking_server
from benchmarks.support.workloads import SKILLS

STARTING_AT_ONCE = 100


async def _make_waiting(data, count: int) -> list[str]:
    ids, turns = [], iter(range(count))

    async def start_some(engine):
        for _ in turns:
            ids.append((await engine.start("main", {"tokens": 1})).id)

    async with (
        trioflow.open_engine(SPEAKING_FLOW, data, skills=SKILLS) as engine,
        trio.open_nursery() as nursery,
    ):
        for _ in range(STARTING_AT_ONCE):
            nursery.start_soon(start_some, engine)
    return ids


def run(options: Options) -> Iterator[Row]:
    with scratch_folder() as data:
        ids = trio.run(_make_waiting, data, options.sized(10_000))
        with speaking_server(data=data) as server:
            before = resident_bytes(server)
            with connected(server.port, ids) as readers:
                grown = resident_bytes(server) - before
                let_all_speak(server)
                read_to_end(readers)
    check_streams(readers, 1)
    yield Row(f"Each of {len(ids):,} idle streams", grown / len(ids) / 1024, "KiB", at_most=50)
