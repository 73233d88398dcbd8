"""An admin can hand any task on, whatever its activity lists."""

import pytest

import trioflow
from tests.support import flow, human, started, status, work
from trioflow import Caller
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript, ScriptedCall, ScriptedReply, ScriptedTurn

SUPPORT = Caller("sue", ("support",))


async def test_a_task_stuck_on_a_misspelt_role(autojump_clock):
    stuck = human(assignees=["role:suport"], operations=[])
    async with started(flow("start > h > end", {"h": stuck})) as (run, _):
        assert "DELEGATE_H2H" in (await run.task("h")).available_operations
        assert "DELEGATE_H2H" not in (await run.log("human_confirm"))[0].available_operations
        await run.answer("h", "DELEGATE_H2H", to="role:support")
        with pytest.raises(trioflow.Conflict, match="does not offer"):
            await run.answer("h", "DELEGATE_H2H", to="bob", caller=SUPPORT)
        assert (await run.answer("h", caller=SUPPORT)).status == "completed"


async def test_an_escalation(autojump_clock):
    main = flow("start > a > end", {"a": work(fails=1)}, guards={"assignees": ["role:suport"]})
    async with started(main) as (run, _):
        before = (await run.task("a")).escalation
        await run.answer("a", "DELEGATE_H2H", to="role:support")
        await run.lab.crash()
        assert (await run.task("a")).escalation == before
        await run.answer("a", "RESUME", caller=SUPPORT)
        assert await status(run) == "completed"


async def test_the_approval_of_a_tool_call(autojump_clock):
    tools = [{"skill": "work", "confirm": True}]
    agent = {"type": "LLM_AGENT", "config": {"prompt": "Go", "tools": tools, "assignees": ["role:suport"]}}
    turns = ScriptedTurn(tool_calls=(ScriptedCall("work"),)), ScriptedTurn("Done.")
    model = SimulatedModel(ModelScript(replies=(ScriptedReply(turns),)))
    async with started(flow("start > a > end", {"a": agent}), model=model) as (run, calls):
        await run.answer("a", "DELEGATE_H2H", to="role:support")
        assert calls.names == []
        await run.answer("a", action="approve", caller=SUPPORT)
        assert (await status(run), calls.names) == ("completed", ["a"])


async def test_the_assignees_of_escalations_are_expanded(autojump_clock):
    main = flow(
        "start > a > end",
        {"a": work(fails=1)},
        guards={"assignees": ["{{ owner }}"]},
        variables={"owner": {"type": "string"}},
    )
    async with started(main, variables={"owner": "ann"}) as (run, _):
        assert (await run.task("a")).assignees == ["ann"]
        ownerless = await (await run.lab.start("main")).task("a")
        assert ownerless.assignees == ["role:admin"]
        assert "`guards.assignees` failed" in ownerless.escalation.message
