"""A model that picks an intent, and one that answers a person's task."""

import json

import pytest

from tests.activities.flows import QUICK_RETRY, agent, chain, human, result_of, spoken, until
from tests.activities.support import agent_lab, script
from trioflow import FlowText

TRIAGE = agent("I want my money back.", intents={"refund": "Wants money.", "other": "Anything else."})
SORTING = {
    "id": "main",
    "activities": [
        {"id": "start", "type": "START"},
        TRIAGE | {"subMode": "INTENT"},
        {"id": "pay", "type": "TASK", "subMode": "PASS"},
        {"id": "paid", "type": "END", "config": {"output": "paid"}},
        {"id": "filed", "type": "END", "config": {"output": "filed"}},
    ],
    "routes": [
        {"from": "start", "to": "agent"},
        {"from": "agent", "to": "pay", "when": "output.intent == 'refund'"},
        {"from": "agent", "to": "filed", "otherwise": True},
        {"from": "pay", "to": "paid"},
    ],
}
REVIEW = human(
    "review",
    "FORM",
    prompt="How much?",
    fields={"amount": {"type": "number", "required": True}},
    actions=["approve", "reject"],
    operations=["DELEGATE_H2A"],
    delegateAgent={"system": "You work in finance."},
)


@pytest.mark.parametrize(("intent", "path"), [("refund", ["pay", "paid"]), ("other", ["filed"])])
async def test_an_intent_routes_and_predicts_the_path(nursery, intent, path):
    turns = script({"json": {"intent": "unheard of"}}, {"json": {"intent": intent}})
    async with agent_lab(nursery, FlowText("main", json.dumps(SORTING)), turns) as (lab, model):
        run = await lab.start("main")
        assert await result_of(run) == path[-1]
        _, plan = await run.log("flow_plan")
    assert (plan.source, plan.predicted_activity_ids) == ("intent", path)
    assert "- refund: Wants money." in model.requests[0].messages[0].text


async def test_a_model_that_picks_no_intent_escalates_and_can_be_asked_again(nursery):
    flow = FlowText("main", json.dumps(SORTING))
    async with agent_lab(nursery, flow, script({"text": "Who knows?"})) as (lab, model):
        [escalation] = await until(run := await lab.start("main"), "guard_escalation")
        assert "none of the intents" in escalation.message and len(model.requests) == 3
        model.script = script({"json": {"intent": "refund"}})
        await run.answer("agent", "RESUME")
        assert await result_of(run) == "paid"
        tokens = await run.log("flow_token")
    assert spoken(each for each in tokens if each.turn == tokens[-1].turn) == '{"intent":"refund"}'


async def test_a_model_answers_a_delegated_task(nursery):
    answer = {"action": "approve", "data": {"amount": 7}}
    async with agent_lab(nursery, chain(REVIEW), script({"json": answer})) as (lab, model):
        run = await lab.start("main")
        await run.answer("review", "DELEGATE_H2A", instruction="At most ten.")
        assert await result_of(run) == answer | {"by": "agent:default"}
    system, prompt = model.requests[0].messages
    assert system.text.startswith("You work in finance.") and prompt.text == "How much?\n\nAt most ten."


@pytest.mark.parametrize(
    ("turn", "notice"),
    [({"json": {"action": "maybe"}}, "does not fit"), ({"faults": ["server_error"] * 4}, "answered 500")],
)
async def test_the_task_comes_back_if_the_model_fails(nursery, turn, notice):
    async with agent_lab(nursery, chain(REVIEW | {"retry": QUICK_RETRY}), script(turn)) as (lab, model):
        run = await lab.start("main")
        await run.answer("review", "DELEGATE_H2A")
        _, again = await until(run, "human_confirm", 2)
        assert notice in again.config["notice"]
        model.script = script({"json": {"action": "reject", "data": {"amount": 0}}})
        await run.answer("review", "DELEGATE_H2A")
        assert (await result_of(run))["action"] == "reject"
