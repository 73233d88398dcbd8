"""A tool entry's `input`, and `confirm` as a condition."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

import trioflow
from tests.activities.flows import agent, chain, human, result_of, task, until
from tests.activities.support import agent_lab, calls, script, tool_results
from trioflow.runtime.opening import Project

DONE = {"text": "Done."}
WHO = {"who": {"type": "string", "default": "ann"}}
PAY = {"skill": "pay", "input": {"customer": "{{ who }}"}}
SHOP = trioflow.McpServerSettings(
    command=(sys.executable, str(Path(__file__).parents[1] / "mcp/mcp_shop.py"))
)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def skills(paid):
    async def pay(customer: str, amount: int = 500) -> str:
        paid.append((customer, amount))
        return "paid"

    return [pay]


async def test_a_bound_argument_is_not_offered_and_the_model_cannot_set_it(nursery, skills, paid):
    turn = calls(("pay", {"amount": 1}), ("pay", {"amount": 2, "customer": "bob"}))
    flow = chain(agent(tools=[PAY]), variables=WHO)
    async with agent_lab(nursery, flow, script(turn, DONE), skills=skills) as (lab, model):
        await result_of(await lab.start("main"))
    offered = model.requests[0].tools[0].parameters
    assert (list(offered["properties"]), offered["required"]) == (["amount"], [])
    assert sorted(paid) == [("ann", 1), ("ann", 2)]
    plain, remarked = tool_results(model.requests[1])
    assert plain == "paid" and remarked.startswith("Only the flow sets customer")


def refuse_others(name):
    if name != "ann":
        raise ValueError(f"{name} is unknown")
    return name


@dataclass
class Split:
    parts: int

    def __post_init__(self):
        if self.parts > 3:
            raise ValueError("too many parts")


async def test_an_edit_that_a_validator_refuses_leaves_the_approval_open(nursery, paid):
    async def pay(payee: Annotated[str, pydantic.AfterValidator(refuse_others)], split: Split) -> str:
        paid.append((payee, split.parts))
        return "paid"

    turn = calls(("pay", {"payee": "ann", "split": {"parts": 1}}))
    flow = chain(agent(tools=[{"skill": "pay", "confirm": True}]), variables={"pin": {"type": "password"}})
    async with agent_lab(nursery, flow, script(turn, DONE), skills=[pay]) as (lab, _):
        [asked] = await until(run := await lab.start("main", {"pin": "hunter2hunter2"}), "human_confirm", 1)
        approval = {"confirm_id": asked.confirm_id, "action": "approve"}
        with pytest.raises(trioflow.InvalidInput) as refusal:
            await run.operate("SEND", **approval, data={"payee": "hunter2hunter2", "split": {"parts": 4}})
        payee, split = refusal.value.errors
        assert (payee.field, payee.rule, split.message) == ("payee", "validator", "too many parts")
        assert payee.message.endswith(" is unknown") and "hunter2" not in str(refusal.value)
        assert payee.message.isprintable()
        await run.operate("SEND", **approval, data={"split": {"parts": 2}})
        await result_of(run)
    assert paid == [("ann", 2)]


async def test_a_condition_asks_over_the_limit_and_whenever_it_cannot_tell(nursery, skills, paid):
    turn = calls(*(("pay", given) for given in ({"amount": 100}, {"amount": 101}, {"amount": "900"}, {})))
    flow = chain(agent(tools=[PAY | {"confirm": "arguments.amount > 100"}]), variables=WHO)
    async with agent_lab(nursery, flow, script(turn, DONE), skills=skills) as (lab, _):
        over, *unclear = await until(run := await lab.start("main"), "human_confirm", 3)
        assert over.config["boundArguments"] == {"customer": "ann"}
        assert ["conditionError" in each.config for each in (over, *unclear)] == [False, True, True]
        await until(run, "flow_tool_call", done=True)
        await lab.crash()
        with pytest.raises(trioflow.InvalidInput, match="Only the flow sets the argument 'customer'"):
            await run.operate("SEND", confirm_id=over.confirm_id, action="approve", data={"customer": "bob"})
        await run.operate("SEND", confirm_id=over.confirm_id, action="approve", data={"amount": 150})
        for each in unclear:
            await run.operate("SEND", confirm_id=each.confirm_id, action="reject")
        await result_of(run)
    assert paid == [("ann", 100), ("ann", 150)]


async def test_a_flows_bound_variable_may_be_internal_and_no_label_gets_past(nursery):
    variables = {
        "owner": {"label": "Owner"},
        "tier": {"internal": True},
        "sum": {"type": "number", "label": "Sum"},
    }
    child = chain(id="child", result="{{ [owner, tier, sum] }}", variables=variables)
    entry = {"flow": "child", "input": {"Owner": "{{ who }}", "tier": 2}, "confirm": "arguments.sum == 9"}
    turn = calls(("child", {"Owner": "bob", "owner": "bob", "sum": 1}), ("child", {"Sum": 9}))
    flows = [chain(agent(tools=[entry]), variables=WHO), child]
    async with agent_lab(nursery, flows, script(turn, DONE)) as (lab, model):
        await until(run := await lab.start("main"), "human_confirm")
        await run.answer("agent", action="approve")
        await result_of(run)
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["sum"]
    assert [each.split("\n")[-1] for each in tool_results(model.requests[1])] == [
        '["ann",2,1]',
        '["ann",2,9]',
    ]


async def test_a_servers_input_goes_to_each_tool_that_takes_it(nursery):
    whole = {"mcp": "shop", "input": {"item": "茶"}}
    tools = [whole, {"mcp": "shop", "tool": "order", "confirm": "arguments.item != '茶'"}]
    flows = [chain(agent(tools=tools)), chain(agent(tools=[whole | {"input": {"iten": 1}}]), id="misspelt")]
    turn = calls(("stock", {}), ("order", {"item": "coal"}), ("catalogue", {"length": 1}))
    async with agent_lab(nursery, flows, script(turn, DONE), shop=SHOP) as (lab, model):
        await result_of(await lab.start("main"))
        [failed] = await until(await lab.start("misspelt"), "flow_step", phase="failed")
    assert "lacks the argument 'iten'" in failed.error
    assert not any("item" in tool.parameters["properties"] for tool in model.requests[0].tools)
    stock, order, catalogue = tool_results(model.requests[1])
    assert (stock, catalogue) == ('{"count":3}', '{"text":"茶"}') and "茶 ordered" in order


@pytest.mark.parametrize("changed", [False, True])
async def test_after_rework_another_bound_value_makes_another_effect(nursery, changed):
    keys = []

    async def pay(ctx, customer: str, amount: int):
        keys.append(ctx.idempotency_key)

    async def pick():
        return "bob" if changed and keys else "ann"

    entry = PAY | {"input": {"customer": "{{ outputs.pick }}"}}
    flow = chain(task("pick"), agent(tools=[entry]), human(operations=["SEND", "RETURN"]))
    turns = script(calls(("pay", {"amount": 1})), DONE)
    async with agent_lab(nursery, flow, turns, skills=[pay, pick]) as (lab, _):
        [asked] = await until(run := await lab.start("main"), "human_confirm")
        await run.operate("RETURN", confirm_id=asked.confirm_id, target="pick")
        if changed:
            assert (await until(run, "guard_escalation"))[0].reason_code == "repeated_effect"
        else:
            await until(run, "human_confirm", 2)
    assert keys == keys[:1] * (1 if changed else 2)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"input": {"custmer": 1}}, "did you mean 'customer'"),
        ({"input": {"customer": "{{ arguments.amount }}"}}, "in scope only in a tool's `confirm`"),
        ({"confirm": "arguments.amont > 1"}, "did you mean 'amount'"),
        ({"confirm": ""}, "confirm"),
    ],
)
def test_a_slip_in_an_entry_is_refused_at_loading(skills, entry, cause):
    with pytest.raises(trioflow.DefinitionError, match=cause):
        Project(chain(agent(tools=[{"skill": "pay"} | entry])), skills)
