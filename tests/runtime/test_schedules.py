from datetime import UTC, datetime

import pytest
import trio

from tests.support import event, flow, gives
from trioflow.definition.dates import moment_ms, next_cron_ms
from trioflow.testing import EPOCH_MS, open_lab


def scheduled(seconds=1, **schedule):
    activities = {"t": event("TIMER", duration=seconds), "end": gives("{{ n }}")}
    schedule = {"cron": "* * * * *", "variables": {"n": 7}} | schedule
    return flow("start > t > end", activities, variables={"n": {"required": True}}, schedule=schedule)


async def serve(lab, seconds, schedulers=1):
    with trio.move_on_after(seconds):
        async with trio.open_nursery() as nursery:
            for _ in range(schedulers):
                nursery.start_soon(lab.engine.run_schedules)


async def starts(lab):
    rows = await lab.engine.store.families(limit=100)
    return sorted(round((row.started_at_ms - EPOCH_MS) / 1000) for row in rows)


@pytest.mark.parametrize("overlap", ["SKIP", "ALLOW"])
async def test_rivals_start_it_once_and_an_outage_gets_one_catch_up(autojump_clock, overlap):
    async with open_lab(scheduled(overlap=overlap), skills={}) as lab:
        await serve(lab, 130, schedulers=3)
        await lab.crash(down_for_seconds=600)
        await serve(lab, 60, schedulers=3)
        assert await starts(lab) == [60, 120, 730, 780]
        [latest] = await lab.engine.store.families(limit=1)
        assert await lab.engine.instance(latest.root).result() == 7


@pytest.mark.parametrize(("overlap", "times"), [("SKIP", [60, 180]), ("ALLOW", [60, 120, 180])])
async def test_overlap(autojump_clock, overlap, times):
    async with open_lab(scheduled(90, overlap=overlap), skills={}) as lab:
        await serve(lab, 200)
        assert await starts(lab) == times


async def test_a_deployed_schedule_replaces_the_old_one_with_no_catch_up(autojump_clock):
    async with open_lab(scheduled(cron="0 12 * * *"), skills={}) as lab, trio.open_nursery() as nursery:
        nursery.start_soon(serve, lab, 250)
        await trio.sleep(130)
        await lab.engine.flows.deploy("main", scheduled().text)
        await trio.sleep(120)
        assert await starts(lab) == [180, 240]


@pytest.mark.parametrize(
    ("cron", "since", "times"),
    [
        ("30 2 * * *", "2030-03-30 00:00Z", ["30 01:30", "31 01:00", "01 00:30"]),
        ("0 30 2 * * *", "2030-03-30 00:00Z", ["30 01:30", "31 01:00", "01 00:30"]),
        ("30 2 * * *", "2030-10-26 00:00Z", ["26 00:30", "27 00:30", "28 01:30"]),
        ("30 2 * * *", "2030-10-27 01:10Z", ["28 01:30"]),
        ("30 * * * *", "2030-10-27 00:00Z", ["27 00:30", "27 01:30", "27 02:30"]),
    ],
)
def test_summer_time_neither_skips_nor_repeats_a_start(cron, since, times):
    at_ms = moment_ms(since, None)
    for expected in times:
        at_ms = next_cron_ms(cron, "Europe/Berlin", at_ms)
        assert f"{datetime.fromtimestamp(at_ms / 1000, UTC):%d %H:%M}" == expected
