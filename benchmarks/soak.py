"""Ten minutes of every profile of `trioflow load`, with the server's memory and descriptors read each second.

The first fifth is left for caches to fill. The median of the last fifth is then compared with that of the
second. The load is modest and steady, because what leaks is counted by the run and not by the rate.
"""

import statistics
import time
from collections.abc import Iterator

import psutil

from benchmarks.support.measure import OUTPUT, Options, Row
from benchmarks.support.served import MIB, figures_of, load_on, profile_server, resident_bytes
from trioflow_load.profiles import PROFILES

USERS = 28


def run(options: Options) -> Iterator[Row]:
    seconds = max(10, options.sized(600))
    size = ("--users", USERS, "--spawn-rate", USERS, "--duration", seconds, "--think", "300ms")
    memory, descriptors = [], []
    with (
        profile_server() as server,
        load_on(server, PROFILES, *size, "--report", OUTPUT / "soak.html") as load,
    ):
        for _ in range(seconds):
            time.sleep(1)
            memory.append(resident_bytes(server) / MIB)
            descriptors.append(psutil.Process(server.pid).num_fds())
        seen = figures_of(load)
    note, fifth = f"{seen['instances']:,} instances and {seen['events']:,} events", seconds // 5
    for what, unit, readings in (("Memory", "MiB", memory), ("Descriptors", "open", descriptors)):
        early, late = statistics.median(readings[fifth : 2 * fifth]), statistics.median(readings[-fifth:])
        yield Row(
            f"{what} after a soak of {seconds} s", late, unit, "early on", early, at_most=1.1, note=note
        )
