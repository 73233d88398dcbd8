"""Starting runs on a schedule, whatever has become of the earlier ones."""

import copy
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import gevent
from gevent.pool import Group

from trioflow_load.clients.arrivals import Schedule
from trioflow_load.clients.recorder import recorder

_GRACE_SECONDS = 2
"""Locust's clock starts before the schedule's, so the last starts fall due after it has called time."""


def follow_schedule(schedule: Schedule, users: Sequence[Any]) -> None:
    """`users` take turns. Each start gets a copy of one, so that runs share no attributes."""
    began, runs = time.monotonic(), Group()
    due_times = schedule.due_times(*recorder.place(), Random())
    for user, offset in zip(_in_turn(users), due_times, strict=False):
        due = began + offset
        while True:
            gevent.sleep(min(_GRACE_SECONDS / 4, max(0, due - time.monotonic())))
            is_stopped = (
                recorder.is_finishing and time.monotonic() < began + schedule.seconds - _GRACE_SECONDS
            )
            if is_stopped or time.monotonic() >= due:
                break
        if is_stopped:
            break
        if time.monotonic() - due > user.timeout_seconds:
            recorder.tally.fail("the generator could not keep the rate", 1 + sum(1 for _ in due_times))
            break
        runs.spawn(_run, copy.copy(user), due)
    runs.join()


def _in_turn(users: Sequence[Any]) -> Iterator[Any]:
    """Locust makes its users class by class. This spreads each class evenly over a round."""
    while True:
        sizes, seen, places = Counter(map(type, users)), Counter[type](), {}
        for user in users:
            seen[type(user)] += 1
            places[user] = (seen[type(user)] - 0.5) / sizes[type(user)]
        yield from sorted(places, key=places.__getitem__)


def _run(user: Any, due: float) -> None:
    user.due = due
    try:
        user.run_once()
    except Exception as error:
        recorder.on_user_error(error)
