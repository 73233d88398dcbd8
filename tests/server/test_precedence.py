import trio

from trioflow_server.precedence import Precedence


async def passes_for_starts(precedence, starts):
    """How many passes of the event loop it takes to let them all in."""
    entered, passes = [], 0

    async def start():
        await precedence.wait_to_start()
        entered.append(None)

    async with trio.open_nursery() as nursery:
        for _ in range(starts):
            nursery.start_soon(start)
        while len(entered) < starts:
            await trio.lowlevel.checkpoint()
            passes += 1
    return passes


async def test_starts_come_in_one_by_one_only_soon_after_an_answer(autojump_clock):
    precedence = Precedence()
    assert await passes_for_starts(precedence, 50) <= 2
    precedence.note_answer()
    assert await passes_for_starts(precedence, 50) >= 50
    await trio.sleep(6)
    assert await passes_for_starts(precedence, 50) <= 2
