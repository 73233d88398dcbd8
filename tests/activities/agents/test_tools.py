"""Skills and flows as an agent's tools, and a person's say over each call."""

from typing import Literal

import pytest
import trio

import trioflow
from tests.activities.flows import agent, chain, human, result_of, spoken, task, until
from tests.activities.support import agent_lab, calls, script, tool_results
from trioflow.activities.skills.skill import Skill

DONE = {"text": "Done."}
GATED = chain(agent(tools=[{"skill": "pay", "confirm": True}], assignees=["role:finance"]))


@pytest.fixture
def paid():
    return {}


@pytest.fixture
def skills(paid):
    async def pay(ctx, amount: int, currency: Literal["EUR", "USD"] = "EUR") -> str:
        """Pay an amount."""
        if amount < 0:
            raise ValueError("the amount is negative")
        paid[ctx.idempotency_key] = amount
        return f"paid {amount}"

    return {"pay": pay}


async def test_a_skills_annotations_are_its_schema_and_its_errors_go_back(nursery, skills, paid):
    turn = calls(("pay", {"amount": -1}), ("pay", {"amount": "x"}), ("pay", '{"amo'), ("steal", {}))
    flow = chain(agent(tools=[{"skill": "pay"}]))
    async with agent_lab(nursery, flow, script(turn, DONE), skills=skills) as (lab, model):
        await result_of(run := await lab.start("main"))
        assert [bool(each.error) for each in await run.log("flow_tool_call") if each.done] == [True] * 4
    [offered] = model.requests[0].tools
    assert (offered.description, offered.parameters["required"]) == ("Pay an amount.", ["amount"])
    assert offered.parameters["properties"] == {
        "amount": {"type": "integer"},
        "currency": {"enum": ["EUR", "USD"]},
    }
    causes = ["negative", "$.amount", "not a JSON object", "The tools are: pay"]
    assert all(cause in told for cause, told in zip(causes, tool_results(model.requests[1]), strict=True))
    assert not paid


async def test_calls_run_side_by_side_and_one_that_raises_leaves_a_streaming_sibling_alone(nursery):
    speaking, raised = trio.Event(), trio.Event()

    async def speak(ctx):
        await ctx.token("one ")
        speaking.set()
        await raised.wait()
        await ctx.token("two ")

    async def stumble():
        await speaking.wait()
        raised.set()
        raise OSError("no disk")

    flow = chain(agent(tools=[{"skill": "speak"}, {"skill": "stumble"}]))
    turns = script(calls(("speak", {}), ("stumble", {})), DONE)
    async with agent_lab(nursery, flow, turns, skills=[speak, stumble]) as (lab, model):
        await result_of(run := await lab.start("main"))
        assert spoken(await run.log("flow_token")) == "one two Done."
        phases = [each.phase for each in await run.log("flow_step") if each.activity_id == "agent"]
        assert phases == ["executing", "completed"]
    assert tool_results(model.requests[1]) == ["null", "Error: no disk"]


async def test_three_gated_calls_answered_in_reverse_with_the_second_rejected(nursery, skills, paid):
    turn = calls(*(("pay", {"amount": amount}) for amount in (10, 20, 30)))
    async with agent_lab(nursery, GATED, script(turn, DONE), skills=skills) as (lab, model):
        run = await lab.start("main")
        first, second, third = await until(run, "human_confirm", 3)
        assert (second.config["toolName"], second.config["arguments"]) == ("pay", {"amount": 20})
        assert not paid and (await run.state()).paused_reason == "HUMAN"
        with pytest.raises(trioflow.Refused):
            await run.operate(
                "SEND", confirm_id=third.confirm_id, action="approve", caller=trioflow.Caller("bob")
            )
        await run.operate("SEND", confirm_id=third.confirm_id, action="approve")
        await run.operate("SEND", confirm_id=second.confirm_id, action="reject", comment="Too much.")
        await lab.crash()
        await run.operate("SEND", confirm_id=first.confirm_id, action="approve")
        await result_of(run)
    assert list(paid.values()) == [30, 10]
    assert tool_results(model.requests[1]) == [
        "paid 10",
        "Error: A person rejected this call: Too much.",
        "paid 30",
    ]


async def test_a_person_changes_the_arguments_and_the_model_is_told(nursery, skills, paid):
    turn = calls(("pay", {"amount": 500, "currency": "USD"}))
    async with agent_lab(nursery, GATED, script(turn, DONE), skills=skills) as (lab, model):
        await until(run := await lab.start("main"), "human_confirm")
        await run.answer("agent", action="approve", data={"amount": 50})
        await result_of(run)
        assert (await run.log("flow_tool_call"))[-1].arguments == {"amount": 50, "currency": "USD"}
    [told] = tool_results(model.requests[1])
    assert list(paid.values()) == [50] and '{"amount":50,"currency":"USD"}' in told and "paid 50" in told


async def test_a_masked_argument_that_is_sent_back_unchanged_keeps_its_password(nursery):
    seen = []

    async def log_in(user: str, password: str):
        seen.append((user, password))

    flow = chain(agent(tools=[{"skill": "log_in", "confirm": True}]), variables={"pw": {"type": "password"}})
    turns = script(calls(("log_in", {"user": "ann", "password": "hunter22"})), DONE)
    async with agent_lab(nursery, flow, turns, skills=[log_in]) as (lab, _):
        [asked] = await until(run := await lab.start("main", {"pw": "hunter22"}), "human_confirm")
        assert asked.config["arguments"]["password"] == "********"
        await run.answer("agent", action="approve", data=asked.config["arguments"] | {"user": "bob"})
        await result_of(run)
    assert seen == [("bob", "hunter22")]


async def test_an_approval_during_a_pause_runs_nothing_until_it_is_resumed(nursery, skills, paid):
    async with agent_lab(nursery, GATED, script(calls(("pay", {"amount": 5})), DONE), skills=skills) as (
        lab,
        _,
    ):
        await until(run := await lab.start("main"), "human_confirm")
        await run.operate("PAUSE")
        await run.answer("agent", action="approve")
        assert not paid
        await run.operate("RESUME")
        await result_of(run)
    assert list(paid.values()) == [5]


@pytest.mark.parametrize(
    ("answer", "runs", "told"),
    [({"operation": "RESUME"}, 2, "sent"), ({"data": "It went out."}, 1, "It went out.")],
)
async def test_an_interrupted_call_that_is_not_idempotent_goes_to_a_person(nursery, answer, runs, told):
    keys, begun = [], trio.Event()

    async def mail(ctx):
        keys.append(ctx.idempotency_key)
        begun.set()
        return "sent" if len(keys) > 1 else await trio.sleep_forever()

    flow, skills = chain(agent(tools=[{"skill": "mail"}])), [Skill(mail, idempotent=False)]
    async with agent_lab(nursery, flow, script(calls(("mail", {})), DONE), skills=skills) as (lab, model):
        run = await lab.start("main")
        await begun.wait()
        await lab.crash()
        assert (await until(run, "guard_escalation"))[0].reason_code == "outcome_unknown"
        await run.answer("agent", **answer)
        await result_of(run)
    assert keys == keys[:1] * runs and tool_results(model.requests[1]) == [told]


async def test_a_flow_is_a_tool_that_runs_as_a_child(nursery, skills):
    variables = {"amount": {"type": "number", "required": True}, "own": {"internal": True, "default": 1}}
    result = "{{ outputs.pay }}, {{ appId is defined }}"
    steps = human(), task("pay", amount="{{ amount }}")
    child = chain(*steps, id="refund", description="Refund.", variables=variables, result=result)
    turn = calls(("refund", {"amount": 5}), ("refund", {}), ("refund", {"amount": 6}))
    flows = [chain(agent(tools=[{"flow": "refund"}])), child]
    async with agent_lab(nursery, flows, script(turn, DONE), skills=skills) as (lab, model):
        run = await lab.start("main")
        first, second = await until(run, "human_confirm", 2)
        await lab.crash()
        await run.operate("SEND", confirm_id=first.confirm_id)
        await lab.engine.instance(second.process_inst_id).operate("TERMINATE")
        await result_of(run)
    [offered] = model.requests[0].tools
    assert (offered.description, list(offered.parameters["properties"])) == ("Refund.", ["amount"])
    done, refused, terminated = tool_results(model.requests[1])
    assert done == "paid 5, false" and "required" in refused and "terminated" in terminated


async def test_tools_that_end_on_both_sides_of_a_pause_lead_to_one_more_turn(nursery):
    flows = [chain(agent(tools=[{"flow": "ask"}])), chain(human(), id="ask")]
    turn = calls(("ask", {}), ("ask", {}))
    async with agent_lab(nursery, flows, script(turn, DONE, DONE)) as (lab, model):
        run = await lab.start("main")
        first, second = await until(run, "human_confirm", 2)
        await run.operate("PAUSE")
        await lab.engine.instance(first.process_inst_id).operate("TERMINATE")
        await run.operate("SEND", confirm_id=second.confirm_id)
        await run.operate("RESUME")
        await result_of(run)
        assert spoken(await run.log("flow_token")) == "Done."
        assert len(model.requests) == 2


async def test_a_model_cannot_set_a_flows_internal_variable(nursery):
    child = chain(human(), id="refund", variables={"approved": {"type": "boolean", "internal": True}})
    flows = [chain(agent(tools=[{"flow": "refund"}])), child]
    async with agent_lab(nursery, flows, script(calls(("refund", {"approved": True})), DONE)) as (lab, model):
        await result_of(await lab.start("main"))
    assert "internal" in tool_results(model.requests[1])[0]
