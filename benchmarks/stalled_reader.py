"""One reader among 100 stops reading while an instance emits about 20 MB of tokens flat out.

Each side of a round has a fresh server: one with the 99 readers alone, one with the stalled reader too. The
server's peak memory is read when the 99 have finished and the stalled one is still connected. (Its memory at
that moment would tell only whether the allocator had handed back the others' buffers.) The stalled one then
reads on, and must get the same bytes as the others.
"""

import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.measure import Options, Row, Skipped, medians
from benchmarks.support.readers import check_streams, connected, read_to_end
from benchmarks.support.served import let_all_speak, speaking_server, start_speaker

KEEN_READERS = 99
WITHOUT = "no stalled reader"


def _peak_mib(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def run(options: Options) -> Iterator[Row]:
    if sys.platform != "linux":
        raise Skipped("It reads a process's peak memory as Linux gives it.")
    tokens = options.sized(100_000)
    memory: dict[int, list[float]] = {0: [], 1: []}

    def tokens_per_second(stalled: int) -> float:
        with (
            speaking_server() as server,
            connected(server.port, [start_speaker(server, tokens)] * (KEEN_READERS + stalled)) as readers,
        ):
            began = time.perf_counter()
            let_all_speak(server)
            read_to_end(readers[:KEEN_READERS])
            elapsed = time.perf_counter() - began
            memory[stalled].append(_peak_mib(server.pid))
            read_to_end(readers)
        check_streams(readers, tokens)
        return KEEN_READERS * tokens / elapsed

    rates = medians(
        {"with": lambda: tokens_per_second(1), WITHOUT: lambda: tokens_per_second(0)}, options.rounds
    )
    yield Row(
        "99 readers beside a stalled one", rates["with"], "events/s", WITHOUT, rates[WITHOUT], at_least=0.9
    )
    without, stalled = map(statistics.median, memory.values())
    yield Row("Peak memory with a stalled reader", stalled, "MiB", WITHOUT, without, at_most=1.05)
