import re
import time

import trio

import trioflow
from tests.support import flow, work


async def test_a_skills_own_task_that_blocks_is_named_once_and_a_thread_is_not(caplog):
    async def fetch():
        while "has held the event loop" not in caplog.text and time.monotonic() < give_up_at:
            time.sleep(0.05)

    async def gather():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch)

    give_up_at = time.monotonic() + 30
    main = flow("start > a, b > end", {"a": work(skill="gather"), "b": work(skill="nap")})
    async with trioflow.open_engine(
        main, skills={"gather": gather, "nap": lambda: time.sleep(1.3)}
    ) as engine:
        instance = await engine.start("main")
        await instance.result()
    [said] = [record.getMessage() for record in caplog.records]
    assert re.match(f"The skill gather of instance {instance.id} has held.*{__file__}:1[23] in fetch", said)
