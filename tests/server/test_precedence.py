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


async def seconds_for_starts(precedence, starts):
    began = trio.current_time()
    precedence.note_answer()
    async with trio.open_nursery() as nursery:
        for _ in range(starts):
            nursery.start_soon(precedence.wait_to_start)
    return trio.current_time() - began


async def with_slow_passes(clock, precedence, pass_seconds, seconds):
    async def start_again_and_again():
        while True:
            await seconds_for_starts(precedence, 10)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(start_again_and_again)
        for _ in range(round(seconds / pass_seconds)):
            await trio.lowlevel.checkpoint()
            clock.jump(pass_seconds)
        nursery.cancel_scope.cancel()


async def test_a_lull_on_a_busy_server_lets_in_no_crowd_and_an_idle_one_holds_nobody_back(autojump_clock):
    precedence = Precedence()
    assert await seconds_for_starts(precedence, 50) == 0
    await with_slow_passes(autojump_clock, precedence, 0.005, 10)
    assert 0.3 < await seconds_for_starts(precedence, 50) < 1.5
    await trio.sleep(30)
    assert await seconds_for_starts(precedence, 50) < 0.02


async def test_a_stall_holds_starts_back_only_a_little(autojump_clock):
    await with_slow_passes(autojump_clock, precedence := Precedence(), 2, 10)
    assert await seconds_for_starts(precedence, 50) < 0.3
