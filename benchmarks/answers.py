"""How long an answer takes to show in its stream, with 1,000 Locust users on one `trioflow serve`.

The users are those of `restart`: they stream a model's reply, approve, answer escalations and send signals,
and think for a second before each answer. The time runs from sending an answer until its event is read, so it
includes any wait in the load generator, which shares the machine with the server and the simulated model.
"""

from collections.abc import Iterator

from benchmarks.restart import PROFILES
from benchmarks.support.measure import Options, Row, expect
from benchmarks.support.served import figures_of, load_on, profile_server


def run(options: Options) -> Iterator[Row]:
    users, seconds = options.sized(1000), max(4, options.sized(30))
    size = ("--users", users, "--duration", seconds, "--think", "1s")
    with profile_server() as server, load_on(server, PROFILES, *size) as load:
        seen = figures_of(load)
    expect("users", seen["users"], users)
    expect("faults", sum(seen[name] for name in ("lost", "gaps", "duplicates", "failures")), 0)
    waits = seen["timings"]["answerToResume"]
    note = f"{seen['answers']:,} answers, with a median of {waits['p50']:g} ms"
    if seen["generatorWasBottleneck"]:
        note += "; the load generator was the bottleneck"
    yield Row(f"{users:,} users, p99 from an answer to its event", waits["p99"], "ms", at_most=500, note=note)
