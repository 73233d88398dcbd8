import msgspec
import pytest

from tests.support import PASS, Calls, event, flow, special
from trioflow import DefinitionError, FlowText
from trioflow.runtime.flows.catalogue import Deployment
from trioflow.runtime.opening import Project
from trioflow.testing import open_lab

ALL = PASS | {"join": "ALL"}
CHOICE = "start > c; c > a if userId; c > b else; a, b > j > end"


async def deaf():
    pass


def load(*arguments, **more):
    Project(flow(*arguments, **more), {"work": Calls().work, "deaf": deaf})


@pytest.mark.parametrize(
    ("activity", "problem"),
    [
        (event("TIMER"), "or `until` or `every`"),
        (event("TIMER", duration=1, until="2030-01-01"), "not both"),
        (event("TIMER", until="03/04/2030"), "not a date"),
        (event("TIMER", until="2030-03-01 09.30"), "not a date"),
        (event("TIMER", until="2030-03-01+02:00"), "not a date"),
        (event("TIMER", every=0), "at least 1ms"),
        (event("TIMER", duration=1) | {"timeout": "{{ nothing }}"}, "unknown variable"),
        (event("EMIT", event="x", to="parent"), "give ALL"),
        (event("EMIT", event="x", payload="{{ errors.b }}"), "unknown activity"),
        (event("EMIT", event="x", payload="{{ errors.a.text }}"), "key of an error"),
        (event("WAIT", event="x", source="wrok"), "unknown skill"),
        (event("WAIT", event="x", source="deaf"), "parameter `ctx`"),
        (event("WAIT", event="x", source="work", input={"url": 1}), "input of skill"),
        (event("WAIT", event="x", input={"url": 1}), "needs `source`"),
    ],
)
def test_a_wrong_agent_event(activity, problem):
    with pytest.raises(DefinitionError, match=problem):
        load("start > a > end", {"a": activity})


@pytest.mark.parametrize(
    ("schedule", "problem"),
    [
        ({"cron": "@daily"}, "not a cron line"),
        ({"cron": "0 0 31 2 *"}, "not a cron line"),
        ({"timezone": "Berlin"}, "unknown timezone"),
        ({"variables": {}}, "needs the variable 'n'"),
        ({"variables": {"n": 1, "m": 1}}, "unknown variable"),
        ({"variables": {"n": "many"}}, "number"),
    ],
)
def test_a_wrong_schedule(schedule, problem):
    schedule = {"cron": "0 9 * * *", "variables": {"n": 1}} | schedule
    with pytest.raises(DefinitionError, match=problem):
        load("start > end", variables={"n": {"type": "number", "required": True}}, schedule=schedule)


@pytest.mark.parametrize(
    ("routes", "join"),
    [
        (CHOICE, "ALL"),
        (CHOICE, 2),
        ("start > c > a; c ! b; a, b > j > end", "ALL"),
        ("start > c, d; c > j if userId; c > b else; b, d > j > end", 3),
        (CHOICE + "; j < c if chatId", "ALL"),
    ],
)
def test_a_join_that_no_path_can_satisfy(routes, join):
    with pytest.raises(DefinitionError, match="whichever routes 'c' takes"):
        load(routes, {"j": PASS | {"join": join}})


@pytest.mark.parametrize(
    ("routes", "activities"),
    [
        (CHOICE, {"j": PASS}),
        (CHOICE + "; start > b", {}),
        (CHOICE + "; start > j", {"j": PASS | {"join": 2}}),
        (CHOICE.replace(" else", " if chatId"), {"c": PASS | {"split": "ALL"}}),
        (CHOICE, {"c": special("j")}),
        (CHOICE + "; start > x > c", {"c": PASS | {"join": "EACH"}}),
        (CHOICE + "; a, b > x > end; x < b if chatId", {}),
    ],
)
def test_a_join_that_can_work_loads(routes, activities):
    load(routes, {"j": ALL} | activities)


async def test_a_stored_flow_with_such_a_join_still_opens(autojump_clock):
    text = flow(CHOICE, {"j": ALL}, id="old").text
    async with open_lab(flow("start > end"), skills={"work": Calls().work}) as lab:
        with pytest.raises(DefinitionError):
            await lab.engine.flows.deploy("old", text)
        await lab.engine.store.put_record("flow", "old", msgspec.json.encode(Deployment(text, "admin", None)))
        await lab.crash()
        assert (await (await lab.start("old")).task("j")).escalation.reason_code == "join_unreachable"


@pytest.mark.parametrize("cron", ["* * * * *", "*/5 * * * *"])
def test_a_cron_line_that_yaml_takes_for_an_alias(cron):
    with pytest.raises(DefinitionError, match="put quotes around"):
        Project(FlowText("flow", f"id: main\nschedule:\n  cron: {cron}\n"), {})
