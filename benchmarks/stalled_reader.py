"""One reader among 100 stops reading while an instance emits about 20 MB of tokens flat out.

Each side of a round has a fresh server: one with the 99 readers alone, one with the stalled reader too. The
server's resident memory is read before the first token, and again when the 99 have finished and the stalled
one is still connected. That one then reads on, and must get the same bytes as the others.
"""

import statistics
import time
from collections.abc import Iterator

from benchmarks.support.measure import Options, Row, medians
from benchmarks.support.readers import check_streams, connected, read_to_end
from benchmarks.support.served import MIB, let_all_speak, resident_bytes, speaking_server, start_speaker

KEEN_READERS = 99
WITHOUT = "no stalled reader"


def run(options: Options) -> Iterator[Row]:
    tokens = options.sized(100_000)
    memory: dict[int, list[float]] = {0: [], 1: []}

    def tokens_per_second(stalled: int) -> float:
        with (
            speaking_server() as server,
            connected(server.port, [start_speaker(server, tokens)] * (KEEN_READERS + stalled)) as readers,
        ):
            before, began = resident_bytes(server), time.perf_counter()
            let_all_speak(server)
            read_to_end(readers[:KEEN_READERS])
            elapsed = time.perf_counter() - began
            memory[stalled].append((resident_bytes(server) - before) / MIB)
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
    note = f"the server grew by {stalled:.1f} MiB with it and by {without:.1f} without"
    yield Row("Memory that a stalled reader costs", stalled - without, "MiB", at_most=2, note=note)
