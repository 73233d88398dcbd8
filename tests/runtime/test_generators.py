"""A skill that leaves an async generator while it holds a nursery."""

from contextlib import asynccontextmanager

import pytest
import trio

from tests.support import flow, reason, started, work

MAIN = flow("start > a > b > end; start > beside > end", {"a": work(skill="odd"), "beside": work(seconds=99)})


@asynccontextmanager
async def connection(child):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(child)
        yield


async def rows(child=trio.sleep_forever):
    async with connection(child):
        yield 1
        yield 2


async def nested_rows():
    async for row in rows():
        yield row


async def breaks(source=rows):
    async for _ in source():
        break
    await trio.sleep(1)


async def breaks_twice():
    await breaks()
    await breaks(nested_rows)


async def returns():
    async for row in rows():
        return row
    return None


async def raises():
    held = rows()
    async for _ in held:
        raise LookupError("no such row")


async def its_task_fails():
    async def fail():
        await trio.sleep(0.5)
        raise LookupError("no such row")

    await breaks(lambda: rows(fail))


async def hangs():
    await breaks()
    await trio.sleep_forever()


async def in_a_task_of_its_own():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(breaks)


async def inside_a_time_limit():
    with trio.move_on_after(5):
        await breaks()
    await trio.sleep(1)


async def inside_a_nursery():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 3)
        await breaks()


@pytest.mark.parametrize("odd", [breaks, breaks_twice, returns])
async def test_it_is_closed_when_the_skill_ends(autojump_clock, odd):
    async with started(MAIN, skills={"odd": odd}) as (run, calls):
        await run.result()
        assert sorted(calls.names) == ["b", "beside"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("odd", "error"),
    [
        (raises, "no such row"),
        (its_task_fails, "no such row"),
        (hangs, "timed out"),
        (in_a_task_of_its_own, "stack corrupted"),
        (inside_a_time_limit, "stack corrupted"),
        (inside_a_nursery, "stack corrupted"),
    ],
)
async def test_at_worst_its_own_activity_fails(autojump_clock, odd, error):
    async with started(MAIN, skills={"odd": odd}) as (run, calls):
        await trio.sleep(700)
        assert await reason(run, "a") == "activity_failed"
        assert error in (await run.history("a"))["error"]
        assert calls.names == calls.finished == ["beside"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_one_without_a_nursery_is_closed_at_once(autojump_clock):
    lock = trio.Semaphore(1)

    async def locked_rows():
        await lock.acquire()
        try:
            yield 1
        finally:
            lock.release()

    async def odd():
        async with trio.open_nursery():
            await breaks(locked_rows)
            await breaks(locked_rows)

    async with started(MAIN, skills={"odd": odd}) as (run, calls):
        await run.result()
        assert "b" in calls.finished
