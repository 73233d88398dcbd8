"""1,000 Locust users start, stream, answer and signal, while the server gets SIGKILL and is started again.

`trioflow load` checks each stream across the outage, and that each acknowledged answer appears in it. The
server's own records are then compared with what the users saw: as many instances, so that no retried start
was doubled, all of them completed, and as many events.
"""

import time
from collections.abc import Iterator

from benchmarks.support.measure import Options, Row, expect
from benchmarks.support.served import ask, figures_of, load_on, profile_server

PROFILES = ("stream", "approvals", "escalations", "signals")
PATIENCE = ("--resume-within", "60s", "--timeout", "120s")


def _stored(server) -> Iterator[dict]:
    cursor = ""
    while cursor is not None:
        page = ask(server, f"/v1/instances?limit=200&cursor={cursor}")
        yield from (ask(server, f"/v1/instances/{each['processInstId']}") for each in page["items"])
        cursor = page["next"]


def run(options: Options) -> Iterator[Row]:
    users, seconds = options.sized(1000), max(8, options.sized(40))
    size = ("--users", users, "--duration", seconds, "--think", "1s")
    with profile_server() as server, load_on(server, PROFILES, *size, *PATIENCE) as load:
        time.sleep(seconds / 2)
        server.kill()
        server.start()
        seen = figures_of(load)
        stored = list(_stored(server))
    expect("users", seen["users"], users)
    expect("that the kill cut streams", seen["cuts"] > 0, True)
    expect("the stored instances", [each["status"] for each in stored], ["completed"] * seen["instances"])
    expect("the stored events", sum(each["lastEventId"] for each in stored), seen["events"])
    faults = sum(seen[name] for name in ("lost", "gaps", "duplicates", "failures"))
    note = ", ".join(
        f"{seen[name]:,} {name}" for name in ("instances", "answers", "signals", "events", "cuts")
    )
    yield Row(f"{users:,} users across kill -9", faults, "lost, missed or repeated", at_most=0, note=note)
