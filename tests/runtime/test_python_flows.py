"""Flows that are built in Python."""

import sys

import pytest

import trioflow
from trioflow import ActivityConfig, ActivityDefinition, FlowDefinition, Route, Tool
from trioflow.cli import main
from trioflow.runtime.opening import Project
from trioflow.testing import open_lab

MODULE = """
import trioflow
from trioflow import ActivityConfig, ActivityDefinition, FlowDefinition, Route

@trioflow.lifespan
async def rates():
    yield {"rate": 21}

def double(ctx):
    return 2 * ctx.resources["rate"]

def around(id, type, **config):
    activities = (
        ActivityDefinition("start", "START"),
        ActivityDefinition("work", type, config=ActivityConfig(**config)),
        ActivityDefinition("end", "END", config=ActivityConfig(output="{{ outputs.work }}")),
    )
    return FlowDefinition(id, activities, (Route("start", "work"), Route("work", "end")))

child = around("child", "TASK", skill=double)
flow = around("parent", "SUBPROCESS", flow="child")
"""


def around(type="TASK", id="main", **config):
    activities = [
        ActivityDefinition(id="start", type="START"),
        ActivityDefinition(id="work", type=type, config=ActivityConfig(**config)),
        ActivityDefinition(id="end", type="END", config=ActivityConfig(output="{{ outputs.work }}")),
    ]
    routes = [Route(source="start", target="work"), Route(source="work", target="end")]
    return FlowDefinition(id=id, activities=activities, routes=routes)


async def add(a: int, b: int = 1):
    return a + b


async def test_a_flow_holds_its_skills_and_the_flows_that_it_calls():
    parent = around("SUBPROCESS", flow=around(id="child", skill=add, input={"a": 2}))
    async with trioflow.open_engine(parent) as engine:
        assert await (await engine.start("main")).result() == 3
    async with open_lab(parent, stand_ins={"add": lambda a: -a}) as lab:
        assert await (await lab.start("main")).result() == -2
    assert Project(around("LLM_AGENT", prompt="Add.", tools=[Tool(skill=add)])).skills["add"].function is add


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (
            {"skill": add, "input": {"a": [1, add]}},
            r"work.*input\.a\[2\]: JSON cannot hold this: <function add",
        ),
        ({"skill": add, "input": {"a": float("inf")}}, r"input\.a"),
        ({"skill": add, "input": {"a": {(1, 2): 1}}}, r"input\.a"),
        ({"skill": add, "input": {"c": 1}}, r"input\.c"),
        ({"skill": object()}, r"config\.skill: JSON cannot hold"),
        ({"skill": add, "input": 5}, r"config\.input: expected a mapping"),
    ],
)
def test_a_wrong_value_names_its_place(config, problem):
    with pytest.raises(trioflow.DefinitionError, match=problem):
        Project(around(**config))


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "shop_flows.py").write_text(MODULE)
    (tmp_path / "day.yaml").write_text("{instances: 3, arrivals: {rate: 30, per: 1h}}")
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("shop_flows", None)


@pytest.mark.parametrize("name", ["shop_flows:flow", "shop_flows.py:flow"])
def test_commands_load_a_flow_by_its_module_and_name(module, capsys, name):
    assert main(["run", name]) == 0
    assert capsys.readouterr().out.strip() == "42"
    for command, *options in (
        ["check"],
        ["verify"],
        ["chaos", "--seeds", "2"],
        ["simulate", "--scenario", "day.yaml"],
    ):
        assert main([command, name, *options]) == 0, capsys.readouterr()


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("shop_flows:flw", "did you mean 'flow'"),
        ("shop_flows:double", "must be a FlowDefinition"),
        ("no_such_module:flow", "the flows cannot be loaded: ModuleNotFoundError"),
    ],
)
def test_a_name_that_leads_to_no_flow_is_refused(module, capsys, name, problem):
    assert main(["check", name]) == 1
    assert problem in capsys.readouterr().err
