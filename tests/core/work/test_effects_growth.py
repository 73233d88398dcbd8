"""Ten times the effects, rounds or matches cost about ten times as much, counted in function calls."""

import sys

import pytest

from tests.core.bank import banking, pay
from tests.support import PASS, child, event, flow, human, sets

LIMITS = {"maxBackward": 10**6, "maxGlobalBackward": 10**6, "maxSteps": 10**6}
CHILD = flow("start > pay > end", {"pay": pay("{{ amount }}")}, id="child", variables={"amount": {}})


def instalments(amount):
    routes = "start > reset > count > pay; pay < count if n < size; pay > review else; review > end"
    activities = {"count": PASS | sets("n", 1, "add"), "pay": pay(amount)}
    return routes, activities


def children(mode, **config):
    return "start > reset > sub > review > end", {"sub": child(mode, **config)}


SHAPES = {
    "different instalments": instalments("{{ n }}"),
    "equal instalments": instalments(5),
    "items": children("EACH", items="{{ range(size) | list }}", input={"amount": "{{ item }}"}),
    "rounds of children": children(
        "LOOP", until="index + 1 == size", input={"amount": "{{ index }}"}, maxIterations=10**6
    ),
}


async def pay_and_rework(shape, size):
    routes, activities = SHAPES[shape]
    activities = activities | {"reset": PASS | sets("n", 0), "review": human()}
    main = flow(routes, activities, variables={"n": {}, "size": {"default": size}}, guards=LIMITS)
    async with banking(main, CHILD) as (run, bank):
        await run.answer("review", "RETURN", target="reset")
        await run.task("review")
    assert (len(bank.paid), len(bank.keys)) == (size, 2 * size)


async def match_and_rework(first, size):
    activities = dict.fromkeys(("open", "review"), human()) | {"hear": event("LISTEN", event="order")}
    routes = "start > open > hear > first > end; open > review > end"
    async with banking(flow(routes, activities | {"first": first}, guards=LIMITS)) as (run, _):
        await run.answer("open")
        for number in range(size):
            await run.signal("order", number)
        await run.answer("review", "RETURN", target="open")
        await run.answer("open")
        started = {
            each.activity_inst_id for each in await run.log("flow_step") if each.activity_id == "first"
        }
    assert len(started) == 2 * size


async def leave_behind(first, size):
    """Each match pays, and after rework each makes another call, which is asked about its own match's."""
    activities = {"open": human("pay", "other"), "review": human(), "hear": event("LISTEN", event="order")}
    routes = "start > open > hear > fork > first if outputs.open.action == 'pay'; fork > other else"
    routes += "; first, other > end; open > review > end"
    main = flow(routes, activities | {"fork": PASS, "first": first, "other": pay(6)}, guards=LIMITS)
    async with banking(main) as (run, bank):
        await run.answer("open", action="pay")
        for number in range(size):
            await run.signal("order", number)
        await run.answer("review", "RETURN", target="open")
        await run.answer("open", action="other")
        assert (len(bank.paid), len((await run.state()).tasks)) == (size, size + 1)


async def calls_for(scenario, shape, size):
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += "/trioflow/core/" in frame.f_code.co_filename

    sys.setprofile(tally)
    try:
        await scenario(shape, size)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("shape", SHAPES)
async def test_paying_and_reworking_grow_with_the_payments(autojump_clock, shape):
    assert await calls_for(pay_and_rework, shape, 200) <= 12 * await calls_for(pay_and_rework, shape, 20)


@pytest.mark.parametrize("first", [PASS, pay(5), human()], ids=["ends at once", "pays", "waits"])
async def test_matching_and_reworking_grow_with_the_signals(autojump_clock, first):
    assert await calls_for(match_and_rework, first, 200) <= 12 * await calls_for(match_and_rework, first, 20)


async def test_questions_about_calls_left_behind_grow_with_the_matches(autojump_clock):
    assert await calls_for(leave_behind, pay(5), 100) <= 12 * await calls_for(leave_behind, pay(5), 10)
