"""Chaos and `verify` on chats."""

from pathlib import Path

import pytest
import trio

import trioflow
from tests.server.support import EXAMPLES
from tests.support import flow, gives, human, sets
from trioflow.cli import main
from trioflow.core import create
from trioflow.runtime.services import chat_turns
from trioflow.sim.llm.demo import demo_model
from trioflow.testing import check_chaos, replay_story, verify_flow

SUPPORT = EXAMPLES / "support_assistant" / "support_assistant.yaml"


def written(folder, *arguments, **more):
    (path := Path(folder, "main.yaml")).write_text(flow(*arguments, **more).text)
    return path


def guarded_chat(folder, if_busy):
    variables = {
        "count": {"type": "number", "default": 0, "scope": "chat"},
        "pin": {"type": "password", "scope": "chat"},
        "papers": {"type": "file", "scope": "chat"},
    }
    config = {"prompt": "{{ message }} {{ pin }}", "files": "{{ papers }}"}
    activities = {"reply": {"type": "LLM_AGENT", "config": config} | sets("count", 1, "add"), "ask": human()}
    return written(
        folder, "start > reply > ask > end", activities, chat={"ifBusy": if_busy}, variables=variables
    )


def test_the_example_passes():
    assert verify_flow(SUPPORT)["findings"] == []
    check_chaos(SUPPORT, seeds=8)


@pytest.mark.parametrize("if_busy", ["ENQUEUE", "INTERRUPT", "REJECT"])
def test_chaos_sends_its_instances_as_turns_of_one_chat(tmp_path, if_busy):
    check_chaos(guarded_chat(tmp_path, if_busy), {"instances": 4}, seeds=8)


@pytest.mark.parametrize(
    "module, name, planted, found",
    [
        (create, "opening_variables", lambda decision, own, earlier: own, "not what the turn before left"),
        (create, "recall_messages", lambda decision, earlier: None, "not the latest messages"),
        (chat_turns.TurnQueue, "look_at", lambda queue, chat_id: None, "never_stuck"),
    ],
)
def test_chaos_finds_a_planted_bug(tmp_path, monkeypatch, module, name, planted, found):
    monkeypatch.setattr(module, name, planted)
    with pytest.raises(AssertionError, match=found):
        check_chaos(guarded_chat(tmp_path, "ENQUEUE"), seeds=30, faults=[])


def test_verify_finds_what_only_a_later_turn_meets(tmp_path):
    activities = {"add": {"type": "TASK", "subMode": "PASS"} | sets("count", 1, "add"), "end": gives(1)}
    variables = {"count": {"type": "number", "default": 0, "scope": "chat", "internal": True}}
    path = written(tmp_path, "start > add; add > end if count < 3", activities, chat={}, variables=variables)
    verify_flow(path, turns=2)
    with pytest.raises(AssertionError, match=r"(?s)no_route_matched.*next turn.*next turn"):
        verify_flow(path)
    story = [{"do": "start", "value": {"message": "hi"}}] * 3
    assert [each["kind"] for each in replay_story(path, story)["findings"]] == ["no_route_matched"]


@pytest.mark.parametrize("if_busy", ["ENQUEUE", "INTERRUPT"])
def test_verify_finds_what_an_interrupted_turn_leaves(tmp_path, if_busy):
    passing = {"type": "TASK", "subMode": "PASS"}
    activities = {"lock": passing | sets("locked", True), "ask": human() | sets("locked", False)}
    variables = {"locked": {"type": "boolean", "default": False, "scope": "chat", "internal": True}}
    activities["ask"]["config"]["operations"] = []
    routes = "start > lock if not locked; lock > ask > end"
    path = written(tmp_path, routes, activities, chat={"ifBusy": if_busy}, variables=variables)
    if if_busy == "ENQUEUE":
        verify_flow(path)
    else:
        with pytest.raises(AssertionError, match="A message interrupts it"):
            verify_flow(path)


def test_a_queued_turn_is_replayed_with_the_variables_that_it_found(tmp_path, capsys):
    async def talk():
        async with trioflow.open_engine(SUPPORT, tmp_path, model=demo_model(None)) as engine:
            for text in ("Please refund B-1", "Thanks"):
                turn = await engine.start("support_assistant", {"message": text}, chat_id="c")
            await turn.result()
            return turn.id

    assert main(["replay", trio.run(talk), "--flow", str(SUPPORT), "--data", str(tmp_path)]) == 0
    assert "with the same values" in capsys.readouterr().out
