import pytest
import trio

import trioflow
from tests.support import (
    assert_well_formed,
    child,
    flow,
    gives,
    human,
    reason,
    sets,
    started,
    status,
    work,
)

N = {"n": {"type": "number", "default": 0}}
RESULT = {"end": gives("{{ outputs.sub }}")}


def doubling(activity):
    return flow(
        "start > a > end",
        {"a": activity | sets("n", 2, "multiply"), "end": gives("{{ n }}")},
        id="child",
        variables=N,
    )


async def test_only_input_goes_in_and_only_the_result_comes_out(autojump_clock):
    main = flow("start > sub > end", RESULT | {"sub": child(input={"n": 4})}, variables=N)
    async with started(main, doubling(work())) as (run, _):
        state = await run.state()
        assert (state.result, state.variables, await run.log("updateVariables")) == (8, {"n": 0}, [])
        inner = run.lab.engine.instance(state.children[0].process_inst_id)
        assert ((await inner.state()).variables, await inner.result()) == ({"n": 8}, 8)
        assert (await inner.history("a"))["output"] == "a"
        own = [each async for each in inner.events()]
        assert own == [each for each in await run.log() if each.parent_inst_id == run.id]
        assert (await inner.reader(own[-1].seq)).finished
        [merged] = (await run.history("sub"))["children"]
        assert (merged["processInstId"], merged["status"]) == (inner.id, "completed")


async def test_each_keeps_input_order_and_its_concurrency(autojump_clock):
    each = child("EACH", items=[3, 1, 2, 1], concurrency=2, input={"n": "{{ item }}"})
    async with started(
        flow("start > sub > end", RESULT | {"sub": each}), doubling(work(seconds="{{ n }}"))
    ) as (run, calls):
        assert len(calls) == 2
        assert await run.result() == [6, 2, 4, 2]
        assert trio.current_time() == pytest.approx(4)
        assert_well_formed(await run.log())


@pytest.mark.parametrize(
    ("items", "outcome"), [([], "completed"), ("text", "must be a list"), ([0] * 4, "limit of 3")]
)
async def test_each_on_odd_items(autojump_clock, items, outcome):
    main = flow("start > sub > end", {"sub": child("EACH", items="{{ items }}")}, variables={"items": {}})
    settings = trioflow.Settings(limits=trioflow.Limits(each_items=3))
    async with started(main, doubling(work()), variables={"items": items}, settings=settings) as (run, calls):
        state = await run.state()
        assert (outcome in (state.tasks[0].escalation.message if items else state.status), calls) == (
            True,
            [],
        )


async def test_a_retry_reruns_only_the_failed_items(autojump_clock):
    seen = []

    async def flaky(n):
        seen.append(n)
        if seen.count(2) == 1 and n == 2:
            raise OSError("once")

    inner = flow(
        "start > a > end",
        {"a": work(skill="flaky", n="{{ n }}"), "end": gives("{{ n }}")},
        id="child",
        variables=N,
        guards={"onTrip": "FAIL"},
    )
    each = child("EACH", items=[1, 2, 3], input={"n": "{{ item }}"}) | {"retry": {"attempts": 2}}
    async with started(flow("start > sub > end", RESULT | {"sub": each}), inner, skills={"flaky": flaky}) as (
        run,
        _,
    ):
        assert (await run.result(), sorted(seen)) == ([1, 2, 3], [1, 2, 2, 3])


async def test_a_loop_passes_on_its_last_result(autojump_clock):
    loop = child("LOOP", until="last > 10", input={"n": "{{ last or 1 }}"})
    async with started(flow("start > sub > end", RESULT | {"sub": loop}), doubling(work())) as (run, _):
        assert await run.result() == 16


async def test_a_child_that_fails_after_a_restart_fails_its_parents_activity(autojump_clock):
    inner = flow(
        "start > h > end",
        {"h": human(), "end": {"subMode": "FAIL", "config": {"message": "no stock"}}},
        id="child",
    )
    main = flow(
        "start > sub > end; sub ! end2 if 'no stock' in error.message",
        {"sub": child(), "end2": gives("seen")},
    )
    async with started(main, inner) as (run, _):
        await run.lab.crash()
        await run.answer("h")
        assert await run.result() == "seen"


async def test_terminating_a_child_alone_fails_its_activity(autojump_clock):
    async with started(flow("start > sub > end", {"sub": child()}), doubling(human())) as (run, _):
        inner = run.lab.engine.instance((await run.state()).children[0].process_inst_id)
        assert (await inner.operate("TERMINATE")).status == "terminated"
        assert await reason(run, "sub") == "activity_failed"


async def test_terminate_reaches_every_descendant(autojump_clock):
    middle = flow("start > sub, h > end", {"sub": child(), "h": human()}, id="middle")
    main = flow("start > sub > end", {"sub": child("EACH", "middle", items=[1, 2])})
    async with started(main, middle, doubling(work(seconds=5))) as (run, calls):
        await run.operate("TERMINATE")
        await trio.sleep(10)
        assert (len(calls), calls.finished, len(await run.log("flow_failed"))) == (2, [], 5)
        assert run.lab.engine.host.actors == {}
        assert_well_formed(await run.log())


async def test_a_flow_that_calls_itself_stops_at_the_depth_limit(autojump_clock):
    async with started(flow("start > sub > end", {"sub": child(flow="main")})) as (run, _):
        task = await run.task("sub")
        assert (task.process_inst_id.count("."), await status(run)) == (16, "HUMAN_ESCALATION")
        assert "limits.child_depth" in task.escalation.message
