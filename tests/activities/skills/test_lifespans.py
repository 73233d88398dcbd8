import asyncio

import pytest
import trio

import trioflow
from tests.activities.flows import chain, result_of, task, until
from trioflow.activities.skills.skill import Skill
from trioflow.cli import main
from trioflow.testing import open_lab

SKILLS = """
from pathlib import Path
import trioflow

@trioflow.lifespan(loop="asyncio")
async def pools():
    Path(__file__).with_name("entered").touch()
    yield {"rate": 7}

@trioflow.skill
def read(ctx):
    return ctx.resources["rate"]
"""
LOOPS = pytest.mark.parametrize(("loop", "library"), [("trio", trio), ("asyncio", asyncio)])
FLOW = chain(task("read"))


async def read(ctx):
    return ctx.resources["rate"]


@LOOPS
async def test_it_opens_before_any_skill_and_closes_after_the_last_however_the_engine_ends(loop, library):
    story = []

    @trioflow.lifespan
    async def outer():
        yield {"rate": 7}
        story.append("outer closed")

    @trioflow.lifespan(loop=loop)
    async def inner():
        await library.sleep(0)
        yield {"story": story}
        await library.sleep(0)
        story.append("inner closed")

    async def read(ctx):
        try:
            await ctx.step("waiting")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            ctx.resources["story"].append(ctx.resources["rate"])

    with trio.CancelScope() as scope:
        async with trioflow.open_engine(FLOW, skills=[Skill(read, loop="asyncio"), outer, inner]) as engine:
            async for event in (await engine.start("main")).events():
                if event.event_type == "step":
                    scope.cancel()
    assert story == [7, "inner closed", "outer closed"]


@LOOPS
async def test_one_that_fails_is_named_and_the_earlier_ones_are_closed(loop, library):
    closed = []

    @trioflow.lifespan
    async def first():
        yield {"rate": 1}
        closed.append(True)

    async def refused():
        raise ConnectionError("no database")
        yield

    async def empty():
        yield

    async def same():
        yield {"rate": 2}

    async def lost():
        await (asyncio if library is trio else trio).sleep(1)
        yield {}

    causes = {
        refused: r"test_lifespans.py:\d+: the lifespan refused failed: ConnectionError: no database",
        empty: "must yield a dict",
        same: "yields 'rate', as an earlier lifespan does",
        lost: r"@trioflow.lifespan\(loop=",
    }
    for function, cause in causes.items():
        with pytest.raises(trioflow.InvalidInput, match=cause):
            async with trioflow.open_engine(
                FLOW, skills=[read, first, trioflow.lifespan(loop=loop)(function)]
            ):
                pass
    assert len(closed) == len(causes)


async def test_one_whose_own_task_fails_later_stops_the_engine():
    opened = trio.Event()

    async def keep_alive():
        await opened.wait()
        raise ConnectionError("lost")

    @trioflow.lifespan
    async def pool():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_alive)
            yield {}

    with pytest.raises(trioflow.InvalidInput, match="the lifespan pool failed: ConnectionError: lost"):
        async with trioflow.open_engine(FLOW, skills=[read, pool]):
            opened.set()
            await trio.sleep_forever()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "skills.py").write_text(SKILLS)
    (tmp_path / "main.json").write_text(FLOW.text)
    return tmp_path


def test_only_a_real_run_enters_it(project, capsys):
    flow = str(project / "main.json")
    for command in (["check", flow], ["verify", flow], ["chaos", flow, "--seeds", "2"]):
        assert main(command) == 0
    assert not (project / "entered").exists()
    capsys.readouterr()
    assert main(["run", flow]) == 0
    assert capsys.readouterr().out.strip() == "7"


async def test_a_lab_enters_it_unless_it_is_given_resources(project, autojump_clock):
    async with open_lab(project, resources={"rate": 1}) as lab:
        assert await result_of(await lab.start("main")) == 1
    async with open_lab(project, resources={}) as lab:
        [failed] = await until(await lab.start("main"), "flow_step", phase="failed")
    assert "No lifespan has yielded the resource 'rate'" in failed.error
    assert not (project / "entered").exists()
    async with open_lab(project) as lab:
        assert await result_of(await lab.start("main")) == 7
