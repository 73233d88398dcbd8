"""Every field of a definition is stored, and something reads it while the flow runs.

A flow that uses every field is run with each struct's attributes watched. Loading is over by then, so a field
that is only checked does not count as consumed.
"""

from collections import defaultdict
from pathlib import Path

import msgspec
import pytest
import trio

import trioflow
from tests.definition.support import SETTINGS
from trioflow.activities.http.request import HttpReply
from trioflow.activities.mcp.servers import McpTool
from trioflow.definition import structs
from trioflow.definition.graph import Program
from trioflow.definition.kinds import KINDS
from trioflow.models.interface import ToolSchema
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript, ScriptedCall, ScriptedReply, ScriptedTurn
from trioflow.testing import open_lab

STRUCTS = [each for each in structs.Part.__subclasses__() if each.__module__ == structs.__name__]
FOR_THE_CHECKER = {
    "FlowDefinition.properties",
    *(f"Property.{n}" for n in structs.Property.__struct_fields__),
}
"""No run reads these. tests/sim/verify shows what each of them does."""
PASSED_ON_WHOLE = (structs.Meta, structs.Answer)
"""No attribute of these is read by name, so the test looks for their values in what the run gives."""
CHILD = trioflow.FlowText(
    "child.yaml",
    """
id: child
variables: {fails: {type: boolean}}
activities:
  - {id: start, type: START}
  - {id: end, type: END}
  - {id: fail, type: END, subMode: FAIL, config: {message: As asked.}}
routes: [{from: start, to: fail, when: fails}, {from: start, to: end, otherwise: true}]
""",
)
SCRIPT = ModelScript(
    replies=(
        ScriptedReply(
            (ScriptedTurn(tool_calls=(ScriptedCall("answer"),)), ScriptedTurn(json={})), "the tools"
        ),
        ScriptedReply((ScriptedTurn(json={"action": "nonsense"}),), "Decide."),
    )
)


async def flaky(ctx, seconds):
    await trio.sleep(seconds)
    assert ctx.attempt > 1


async def answer():
    return "confirm"


async def save(ctx):
    await ctx.scene("saved")


class FakeServices:
    async def send(self, request):
        return HttpReply(200)

    async def tools(self, server):
        return [McpTool(ToolSchema("look", "", {"type": "object"}), True)]


def watch(monkeypatch):
    """For each field, the ids of the structs from which it has been read."""
    reads = defaultdict(set)

    def watched(shape, name, slot):
        def read(part):
            reads[shape, name].add(id(part))
            return slot.__get__(part)

        return property(read)

    for shape in STRUCTS:
        for name in shape.__struct_fields__:
            monkeypatch.setattr(shape, name, watched(shape, name, getattr(shape, name)))
    return reads


def unread(reads, program):
    found = {
        f"{shape.__name__}.{name}"
        for shape in STRUCTS
        for name in shape.__struct_fields__
        if shape not in PASSED_ON_WHOLE and not reads[shape, name]
    }
    names = {field.encode_name: field.name for field in msgspec.structs.fields(structs.ActivityConfig)}
    for kind, keys in KINDS.items():
        configs = {id(node.config) for node in program.nodes() if node.kind == kind}
        for key in keys.required + keys.optional:
            if not configs & reads[structs.ActivityConfig, names[key]]:
                found.add(f"{kind}.{key}")
    return found - FOR_THE_CHECKER


async def play(lab):
    run = await lab.start("everything")
    with pytest.raises(trioflow.Conflict):
        await lab.start("everything", chat_id=run.id)
    await trio.sleep(60)
    await run.answer("intent", "INTERVENE_EXCEPTION", variables={"round": 3})
    await run.answer("chat", action="approve")
    for task in ("confirm", "choice", "form"):
        await run.answer(task, "DELEGATE_H2A")
        await run.answer(task, "DELEGATE_H2T")
    await trio.sleep(60)
    await run.signal("go", True)
    return run


def everything():
    return open_lab(
        [Path(__file__).with_name("everything.yaml"), CHILD],
        skills=[flaky, answer, save],
        settings=SETTINGS,
        model=SimulatedModel(SCRIPT),
        http=FakeServices(),
        tool_servers=FakeServices(),
    )


async def test_every_field_is_stored_and_consumed(autojump_clock, monkeypatch):
    async with everything() as lab:
        reads = watch(monkeypatch)
        run = await play(lab)
        for _ in range(2):
            with trio.move_on_after(1):
                await lab.engine.run_schedules()
            await lab.crash(down_for_seconds=86_400)
        program = lab.engine.flows.program("everything")
        assert unread(reads, program) == set()
        assert (await run.state()).result == ["b", 7]
        assert None not in msgspec.structs.astuple((await run.log("flow_step"))[0].meta)
        assert Program.decode(program.encoded).root.flow == program.root.flow


async def test_a_field_that_is_only_loaded_and_checked_is_found(autojump_clock, monkeypatch):
    async with everything() as lab:
        reads = watch(monkeypatch)
        await lab.start("everything")
        found = unread(reads, lab.engine.flows.program("everything"))
        assert {"DelegateAgent.system", "ActivityConfig.max_iterations", "LOOP.until"} <= found


def test_every_key_of_config_belongs_to_a_kind():
    keys = {key for kind in KINDS.values() for key in kind.required + kind.optional}
    assert keys == set(structs.ActivityConfig.__struct_encode_fields__)
