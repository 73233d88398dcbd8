"""Which events wait for others, and for how long, on virtual time."""

import pytest
import trio
import trio.testing

import trioflow
from tests.support import flow, work
from trioflow.runtime.services.committer import MAX_GROUP_BYTES, Committer
from trioflow.store.interface import Write

FLOW = flow("start > a > end", {"a": work(skill="speak")})


async def arrivals(speak, **settings):
    """When each of the skill's events reached a reader, in milliseconds."""
    heard, chosen = [], trioflow.Settings(**settings)
    async with trioflow.open_engine(FLOW, skills={"speak": speak}, settings=chosen) as engine:
        began = trio.current_time()
        async for event in (await engine.start("main")).events():
            name = {"flow_token": "text", "flow_thinking": "thinking"}.get(event.event_type, "event_type")
            heard.append((getattr(event, name), round((trio.current_time() - began) * 1000)))
    return heard


async def paced(ctx):
    for number in range(8):
        await ctx.token(str(number))
        await trio.sleep(0.02)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [0, 70, 70, 70, 130, 130, 130, 160]),
        ({"token_wait_seconds": 0.03}, [0, 50, 50, 90, 90, 130, 130, 160]),
        ({"token_wait_seconds": 0}, [0, 20, 40, 60, 80, 100, 120, 140]),
    ],
)
async def test_tokens_wait_for_each_other_but_not_the_first_nor_past_the_end(
    autojump_clock, settings, wanted
):
    heard = await arrivals(paced, **settings)
    assert [each for each in heard if each[0].isdigit()] == list(zip("01234567", wanted, strict=True))
    assert heard[-1] == ("flow_completed", 160)


async def test_another_event_and_the_first_text_after_thinking_take_the_tokens_along(autojump_clock):
    async def speak(ctx):
        for emit, text in [(ctx.thinking, "a"), (ctx.thinking, "b"), (ctx.token, "c"), (ctx.token, "d")]:
            await emit(text)
            await trio.sleep(0.01)
        await ctx.progress(50, "half")
        await trio.sleep(1)

    heard = await arrivals(speak)
    first = heard.index(("a", 0))
    assert heard[first + 1 : first + 4] == [("b", 20), ("c", 20), ("d", 40)]
    assert heard[first + 4][1] == 40


async def test_a_command_does_not_wait_and_loses_no_token(autojump_clock):
    async with trioflow.open_engine(FLOW, skills={"speak": paced}) as engine:
        instance = await engine.start("main")
        await trio.sleep(0.045)
        asked_at = trio.current_time()
        await instance.operate("TERMINATE")
        assert trio.current_time() == asked_at
        assert [each.text async for each in instance.events() if each.event_type == "flow_token"] == [*"012"]


async def test_a_burst_is_not_slowed_by_the_wait(autojump_clock):
    async def speak(ctx):
        for _ in range(5000):
            await ctx.token("x")

    heard = await arrivals(speak)
    assert (heard.count(("x", 0)), heard[-1]) == (5000, ("flow_completed", 0))


async def test_a_command_is_committed_ahead_of_the_tokens_that_came_before_it(nursery):
    groups = []

    class Store:
        async def commit(self, writes):
            groups.append([write.root for write in writes])
            return []

    committer = Committer(Store(), turn_written=lambda *_: None)
    for root in [*map(str, range(300)), "command"]:
        nursery.start_soon(committer.commit, Write(root, 1, 0, b"", b""), root != "command")
        await trio.testing.wait_all_tasks_blocked()
    nursery.start_soon(committer.run)
    await trio.testing.wait_all_tasks_blocked()
    assert len(groups) > 1
    assert [root for group in groups for root in group] == ["command", *map(str, range(300))]


async def groups_of(writes):
    groups = []

    class Store:
        async def commit(self, writes):
            groups.append(len(writes))
            return []

    committer = Committer(Store(), turn_written=lambda *_: None)
    async with trio.open_nursery() as services:
        async with trio.open_nursery() as actors:
            for write in writes:
                actors.start_soon(committer.commit, write)
            await trio.testing.wait_all_tasks_blocked()
            services.start_soon(committer.run)
        services.cancel_scope.cancel()
    return groups


async def test_a_burst_of_writes_begins_with_small_groups():
    groups = await groups_of([Write(str(root), 1, 0, b"", b"") for root in range(2000)])
    assert (groups[:4], sum(groups)) == ([48, 96, 192, 384], 2000)


async def test_a_group_stays_within_its_size_unless_one_write_is_larger():
    third, larger = bytes(MAX_GROUP_BYTES // 3), bytes(MAX_GROUP_BYTES + 1)
    groups = await groups_of([Write(str(root), 1, 0, b"", b"", snapshot=third) for root in range(10)])
    assert (max(groups), sum(groups)) == (3, 10)
    assert await groups_of([Write(root, 1, 0, b"", larger) for root in "ab"]) == [1, 1]


async def test_an_instance_that_never_waits_in_memory_lets_another_run():
    steps = []

    async def speak(ctx, name):
        steps.append(name)

    names = [f"s{number}" for number in range(60)]
    steps_of = {name: work(skill="speak", name="{{ name }}") for name in names}
    long = flow(" > ".join(["start", *names, "end"]), steps_of, variables={"name": {"type": "string"}})

    async def run(name):
        await (await engine.start("main", {"name": name})).result()

    async with trioflow.open_engine(long, skills={"speak": speak}) as engine, trio.open_nursery() as nursery:
        nursery.start_soon(run, "a")
        nursery.start_soon(run, "b")
    assert set(steps[:50]) == {"a", "b"}


async def test_a_token_can_be_emitted_by_a_task_of_its_own(autojump_clock):
    async def speak(ctx):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(ctx.token, "a")

    assert [name for name, _ in await arrivals(speak)].count("a") == 3
