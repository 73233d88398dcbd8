"""Driven by the real `@ag-ui/client`, which checks the order of events and warns of unknown fields."""

import json
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
import trio

from tests.chats.support import Parrot, chat_flow
from tests.npm import install_packages
from tests.server.support import EXAMPLES, in_thread, serving
from tests.support import child, flow, gives, group, human
from trioflow.sim.llm.demo import demo_model
from trioflow.sim.model import SimulatedModel

FOLDER = Path(__file__).with_name("agui")
INTENTS = {"refund": "Money back.", "other": "Anything else."}


@pytest.fixture(scope="module")
def node():
    install_packages(FOLDER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", "drive.js"], cwd=FOLDER, **pipes) as process:
        yield process


@pytest.fixture
def run(node):
    async def run(server=None, flow_id=None, *, state=None, refused=False, **parameters):
        if server is not None:
            parameters["create"] = {"url": f"{server.url}/v1/agui/{flow_id}", "initialState": state or {}}
        print(json.dumps(parameters), file=node.stdin, flush=True)
        seen = json.loads(await in_thread(node.stdout.readline))
        if refused:
            return seen["error"]
        assert (seen.get("error"), seen["warnings"]) == (None, [])
        assert seen["events"][-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        return seen | seen["events"][-1] | seen["events"][-1].get("outcome", {})

    return run


def resolved(interrupt, **payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def cancelled(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}


def contents(seen, role):
    return [each["content"] for each in seen["messages"] if each["role"] == role and each.get("content")]


async def test_an_agent_is_interrupted_for_its_tools_and_its_guard_and_resumes_after_a_restart(run, tmp_path):
    opening = {"flows": EXAMPLES / "refund_agent", "data": tmp_path, "model": demo_model(None)}
    async with serving(**opening) as server:
        seen = await run(server, "refund_agent", say="Please refund A-1, A-2 and A-3.")
    first, second, third = seen["interrupts"]
    calls = {call["id"]: call["function"] for each in seen["messages"] for call in each.get("toolCalls", [])}
    assert first["reason"] == "tool_call" and calls[first["toolCallId"]]["name"] == "pay_refund"
    assert json.loads(calls[second["toolCallId"]]["arguments"]) == {"order_id": "A-2", "amount": 120}
    assert "".join(contents(seen, "assistant")).count("All three were delivered") == 1
    assert contents(seen, "user") == [seen["state"]["message"]] and contents(seen, "reasoning")

    async with serving(**opening) as server:
        lowered = resolved(second, action="approve", data={"order_id": "A-2", "amount": 60})
        again = {"url": f"{server.url}/v1/agui/refund_agent", "initialMessages": seen["messages"]}
        seen = await run(create=again, resume=[resolved(first, action="approve"), lowered, cancelled(third)])
        results = {each["toolCallId"]: each["content"] for each in seen["messages"] if each["role"] == "tool"}
        assert "60" in results[second["toolCallId"]] and "reject" in results[third["toolCallId"]]
        [guard] = seen["interrupts"]
        assert guard["metadata"]["task"]["escalation"]["reasonCode"] == "tool_rounds_exhausted"

        seen = await run(resume=[resolved(guard, operation="RESUME", grant=3)])
        assert seen["type"] == "success" and seen["result"] == contents(seen, "assistant")[-1]
        assert "".join(contents(seen, "assistant")).count("All three were delivered") == 1


async def test_state_goes_in_and_follows_the_variables_and_a_wrong_answer_can_be_corrected(run):
    async with serving(EXAMPLES / "expense") as server:
        seen = await run(server, "expense", state={"amount": 720})
        [review] = seen["interrupts"]
        assert review["responseSchema"]["properties"]["action"] == {"enum": ["approve", "reject"]}
        [instance] = (await server.engine.instances()).items
        assert seen["state"] == (await server.state(instance.process_inst_id))["variables"]
        assert "422" in await run(resume=[resolved(review, action="maybe")], refused=True)
        assert (await run(resume=[resolved(review, action="approve")]))["result"]["paid"] == 720
        assert (await run(forwardedProps={"variables": {"amount": 5}}))["result"]["paid"] == 5


async def test_a_thread_gives_each_run_its_history(run):
    async with serving(model=SimulatedModel()) as server:
        reply = (await run(server, "chat", say="One"))["result"]["text"]
        earlier = (await run(say="Two"))["result"]["earlier"]
        assert earlier == [{"role": "user", "content": "One"}, {"role": "assistant", "content": reply}]


@pytest.mark.parametrize(
    ("flow_id", "payload", "result"), [("parent", {"action": "reject"}, "reject"), ("scene", {}, "checked")]
)
async def test_a_task_in_a_child_or_a_scene_interrupts(run, flow_id, payload, result):
    async with serving() as server:
        [task] = (await run(server, flow_id))["interrupts"]
        assert (await run(resume=[resolved(task, **payload)]))["result"] == result


async def test_a_cancelled_task_stays_open_for_its_assignee(run):
    async with serving() as server:
        [task] = (await run(server, "ask"))["interrupts"]
        assert (await run(resume=[cancelled(task)]))["type"] == "cancelled"
        assert len((await server.engine.tasks()).items) == 1


async def test_a_failure_and_a_shutdown_are_errors_and_never_look_like_success(run):
    async with serving() as server, trio.open_nursery() as nursery:
        seen = await run(server, "clash")
        assert (seen["type"], seen["code"]) == ("RUN_ERROR", "activity_failed")

        async def shut_down_midway():
            await server.until_metric("trioflow_open_streams", 1)
            await server.shut_down()

        nursery.start_soon(shut_down_midway)
        seen = await run(server, "wait")
        assert (seen["type"], seen["code"]) == ("RUN_ERROR", "unavailable")


def warnings(seen):
    return [each["value"]["message"] for each in seen["events"] if each.get("name") == "warning"]


async def test_json_that_a_model_writes_for_the_flow_is_no_chat_message(run):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    activities = {
        "sort": {"type": "LLM_AGENT", "subMode": "INTENT", "config": {"prompt": "Hi", "intents": INTENTS}},
        "count": {"type": "LLM_AGENT", "config": {"prompt": "Count", "outputSchema": schema}},
        "reply": {"type": "LLM_AGENT", "config": {"prompt": "Reply"}},
        "end": gives("{{ outputs.reply.text }}"),
    }
    flows = [
        flow("start > sub > end", {"sub": child(), "end": gives("{{ outputs.sub }}")}),
        flow("start > sort > count > reply > end", activities, id="child"),
    ]
    async with serving(flows, model=SimulatedModel()) as server:
        seen = await run(server, "main")
    assert contents(seen, "assistant") == [seen["result"]]
    aside = {each["value"]["activityId"] for each in seen["events"] if each.get("name") == "flow_token"}
    assert aside == {"sort", "count"}


async def test_a_late_or_unknown_answer_is_left_out_with_a_warning(run):
    async with serving() as server:
        [task] = (await run(server, "ask"))["interrupts"]
        [view] = (await server.engine.tasks()).items
        instance = server.engine.instance(view.process_inst_id)
        await instance.operate("SEND", confirm_id=view.confirm_id, action="reject")
        seen = await run(resume=[resolved(task, action="approve"), resolved({"id": "another-agent's"})])
        unknown, late = warnings(seen)
        assert seen["result"] == "reject" and "another-agent" in unknown and "admin answered it" in late


async def test_a_form_describes_its_fields(run):
    fields = {
        "centre": {"type": "string", "label": "Cost centre", "required": True},
        "count": {"type": "number", "default": 2},
        "pin": {"type": "password"},
    }
    async with serving([flow("start > h > end", {"h": human(fields=fields)})]) as server:
        [task] = (await run(server, "main"))["interrupts"]
        data = task["responseSchema"]["properties"]["data"]
        assert data["required"] == ["centre"] and "expiresAt" not in task
        assert data["properties"]["count"] == {"type": "number", "title": "count", "default": 2}
        assert data["properties"]["centre"]["title"] == "Cost centre"
        assert data["properties"]["pin"]["format"] == "password"
        assert (await run(resume=[resolved(task, data={"centre": "A"})]))["type"] == "success"


@pytest.mark.parametrize("timed", ["h", "scene", "sub"])
async def test_an_interrupt_expires_with_the_first_deadline_around_it(run, timed):
    def limit(name):
        return {"timeout": "1d" if name == timed else "3d"}

    scene = group("start2 > h > end2", {"h": human() | limit("h")}) | limit("scene")
    flows = [
        flow("start > sub > end", {"sub": child() | limit("sub")}),
        flow("start > scene > end", {"scene": scene}, id="child"),
    ]
    async with serving(flows) as server:
        [task] = (await run(server, "main"))["interrupts"]
    expires_at_ms = datetime.fromisoformat(task["expiresAt"]).timestamp() * 1000
    assert round((expires_at_ms - task["metadata"]["task"]["openedAt"]) / 86_400_000) == 1


async def test_a_picture_becomes_a_file_or_is_skipped_and_never_fails_the_run(run):
    said = [
        {"type": "text", "text": "What is this?"},
        {"type": "image", "source": {"type": "data", "value": "iVBORw==", "mimeType": "image/png"}},
        {"type": "document", "source": {"type": "file", "value": "file-1", "provider": "openai"}},
        {"type": "image", "source": {"type": "url", "value": "http://127.0.0.1/cat.jpg"}},
    ]
    async with serving(model=SimulatedModel()) as server:
        seen = await run(server, "chat", say=said, forwardedProps="anything")
        assert seen["state"]["message"] == "What is this?" and "no file variable" in warnings(seen)[0]
        assert (await run(say="Well?"))["result"]["earlier"][0]["content"] == "What is this?"

        await server.engine.flows.deploy(
            "main", flow("start > end", variables={"files": {"type": "file"}}).text
        )
        seen = await run(server, "main", say=said)
        inline, linked = seen["state"]["files"]
        assert (inline["type"], linked["name"]) == ("image", "cat.jpg")
        assert await server.engine.files.read(inline["key"]) == b"\x89PNG"
        assert "Attachment 2 was skipped" in warnings(seen)[0]


async def test_a_thread_is_a_chat_that_the_engine_remembers(run):
    opening = {"flows": EXAMPLES / "support_assistant", "model": demo_model(None)}
    async with serving(**opening) as server:
        await run(server, "support_assistant", say="Please refund B-1")
        seen = await run(say="Please refund B-2")
        seen = await run(resume=[resolved(seen["interrupts"][0], action="approve")])
        [listed] = (await server.engine.chats()).items
        chat = await server.engine.chat(listed.chat_id).read()
    assert listed.chat_id == seen["threadId"] and seen["state"]["desk"] == "billing"
    kept = [message for turn in chat.turns for message in turn.messages]
    for role in ("user", "assistant", "tool"):
        assert contents({"messages": kept}, role) == contents(seen, role)


async def test_a_run_with_no_new_message_does_not_say_the_last_one_again(run):
    async with serving(chat_flow(tools=[]), model=Parrot()) as server:
        await run(server, "main", say="Pay me")
        assert "'message': it is required" in await run(refused=True)
        [listed] = (await server.engine.chats()).items
    assert listed.last_turn == 1


async def test_the_first_run_of_a_chat_can_be_replayed():
    said = [("user", "Hello"), ("assistant", "Yes?"), ("user", "Pay me")]
    messages = [{"id": text, "role": role, "content": text} for role, text in said]
    body = {"threadId": "c", "runId": "1", "messages": messages, "state": {"count": 5}}
    async with serving(chat_flow(tools=[]), model=Parrot()) as server:
        first, again = [await server.http.post("/v1/agui/main", json=body) for _ in range(2)]
    assert '"result":[6,"re Pay me"]' in first.text and again.text == first.text


async def test_a_run_that_is_queued_says_so_and_is_answered_in_its_turn():
    body = {"threadId": "c", "runId": "1", "messages": [{"id": "1", "role": "user", "content": "Well?"}]}
    async with serving(chat_flow(tools=[]), model=Parrot(60)) as server:
        first = await server.engine.start("main", {"message": "slow"}, chat_id="c")
        async with server.http.stream("POST", "/v1/agui/main", json=body) as reply:
            lines = reply.aiter_lines()
            with trio.fail_after(20):
                while "queued behind an earlier turn" not in await anext(lines):
                    pass
                await first.operate("TERMINATE")
                assert "re Well?" in [line async for line in lines if line][-1]
