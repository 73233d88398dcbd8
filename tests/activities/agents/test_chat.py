"""An agent's conversation, through the engine and a real socket."""

import base64
import json

import pytest
import trio

from tests.activities.flows import agent, call, chain, result_of, spoken, task, until
from tests.activities.support import agent_lab, calls, frames, script, serve_bytes, tool_results
from tests.variables.support import pieces
from trioflow import Caller, InstanceFailed, ModelSettings, Settings
from trioflow.core.state.callers import ADMIN
from trioflow.sim.model import SimulatedModel
from trioflow.store.memory import MemoryStore
from trioflow.testing import open_lab

WORDS = [f" w{number}" for number in range(30)]
ADDING = chain(agent(tools=[{"skill": "add"}]))
TOTAL = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}


@pytest.fixture
def added():
    return []


@pytest.fixture
def skills(added):
    async def add(a: int, b: int) -> int:
        added.append((a, b))
        return a + b

    return {"add": add}


async def test_it_streams_thinking_and_text_and_takes_the_histories(nursery):
    flow = chain(agent("I am {{ name }}.", system="Be brief."), variables={"name": {"type": "string"}})
    histories = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]
    async with agent_lab(nursery, flow, script({"thinking": "Hm, so.", "text": WORDS})) as (lab, model):
        run = await lab.start("main", {"name": "Ann"}, histories=histories)
        result = await result_of(run)
        assert [event.text for event in await run.log("flow_token")] == WORDS
        assert "".join(event.thinking for event in await run.log("flow_thinking")) == "Hm, so."
        assert (await run.history("agent"))["model"] == "trioflow-simulated"
    assert (result["text"], result["usage"]["completionTokens"]) == ("".join(WORDS), 32)
    assert [each.text for each in model.requests[0].messages] == ["Be brief.", "Hello", "Yes?", "I am Ann."]


@pytest.mark.parametrize("quirk", ["no_index", "same_index"])
async def test_two_calls_are_told_apart_by_id(nursery, skills, quirk):
    turns = calls(("add", {"a": 1000, "b": 2000}), ("add", {"a": 30, "b": 40})), {"text": "Done."}
    async with agent_lab(nursery, ADDING, script(*turns, quirks=[quirk]), skills=skills) as (lab, model):
        await result_of(await lab.start("main"))
    assert tool_results(model.requests[-1]) == ["3000", "70"]


async def test_reasoning_goes_back_after_a_restart_and_nothing_finished_is_repeated(nursery, skills, added):
    flow = chain(agent(tools=[{"skill": "add", "confirm": True}]))
    turns = [calls(("add", {"a": n, "b": n})) | {"thinking": f"Step {n}."} for n in (1, 2)]
    demanding = script(*turns, {"text": "Done."}, quirks=["demand_reasoning"])
    async with agent_lab(nursery, flow, demanding, skills=skills) as (lab, model):
        run = await lab.start("main")
        for count in (1, 2):
            await until(run, "human_confirm", count)
            await lab.crash()
            await run.answer("agent", action="approve")
        assert (await result_of(run))["text"] == "Done."
    said = [(each.reasoning_content, each.text) for each in model.requests[-1].messages if each.tool_calls]
    assert said == [("Step 1.", ""), ("Step 2.", "")]
    assert (len(model.requests), added) == (3, [(1, 1), (2, 2)])


async def test_noise_and_single_bytes_leave_the_text_exact_and_usage_counted_once(nursery):
    tokens = ["合同", "\u2028", " é😀"]
    noisy = script({"text": tokens}, quirks=["noise", "byte_by_byte"])
    async with agent_lab(nursery, chain(agent()), noisy) as (lab, _):
        run = await lab.start("main")
        result = await result_of(run)
        assert result["text"] == spoken(await run.log("flow_token")) == "".join(tokens)
    counts = {"promptTokens": 2, "completionTokens": 3, "totalTokens": 5}
    assert result["usage"] == counts | {
        "estimated": False,
        "cachedTokens": 0,
        "reasoningTokens": 0,
        "cacheWriteTokens": 0,
    }


@pytest.mark.parametrize("fault", ["cut", "drop", "stall"])
async def test_a_reply_that_breaks_off_at_token_twenty_is_not_doubled(nursery, fault):
    unreliable, endpoint = script({"text": WORDS, "faults": [fault]}), {"stall_timeout_seconds": 1}
    async with agent_lab(nursery, chain(agent()), unreliable, endpoint=endpoint) as (lab, _):
        run = await lab.start("main")
        live = await until(run, "flow_token", 50)
        assert (await result_of(run))["text"] == spoken(live) == "".join(WORDS)
        await lab.crash()
        assert await run.log("flow_token") == live
    assert [event.attempt for event in live] == [1] * 20 + [2] * 30


async def test_a_retry_that_says_nothing_still_voids_the_broken_text(nursery):
    broken = script({"thinking": "Hm.", "text": WORDS, "faults": ["cut"]})
    flow = chain(agent() | {"retry": {"backoff": "200ms"}})
    async with agent_lab(nursery, flow, broken) as (lab, model):
        await until(run := await lab.start("main"), "flow_token")
        model.script = script({"text": ""})
        await result_of(run)
        assert spoken(await run.log("flow_token")) == ""
        assert [(each.attempt, each.thinking) for each in await run.log("flow_thinking")] == [
            (1, "Hm."),
            (2, ""),
        ]


async def test_a_429_is_retried_after_its_wait_and_half_written_arguments_never_run(nursery, skills, added):
    turn = calls(("add", {"a": 1, "b": 23456})) | {"faults": ["rate_limit", "cut"]}
    async with agent_lab(nursery, ADDING, script(turn, {"text": "Done."}), skills=skills) as (lab, model):
        run = await lab.start("main")
        await result_of(run)
        assert len(await run.log("flow_tool_call")) == 2
    assert added == [(1, 23456)]
    assert model.asked_at[1] - model.asked_at[0] >= 0.99


async def test_a_model_that_keeps_failing_escalates_and_resume_asks_again(nursery):
    failing = script({"text": "At last.", "faults": ["server_error"] * 4})
    async with agent_lab(nursery, chain(agent()), failing) as (lab, _):
        run = await lab.start("main")
        [escalation] = await until(run, "guard_escalation")
        assert escalation.reason_code == "activity_failed" and "answered 500" in escalation.message
        await run.answer("agent", "RESUME")
        assert (await result_of(run))["text"] == "At last."


async def test_a_crash_in_mid_turn_voids_its_text(nursery):
    async with agent_lab(nursery, chain(agent()), script({"text": WORDS}, tokensPerSecond=100)) as (lab, _):
        run = await lab.start("main")
        await until(run, "flow_token")
        await lab.crash()
        await result_of(run)
        tokens = await run.log("flow_token")
    assert len(tokens) > len(WORDS) and spoken(tokens) == "".join(WORDS)


async def test_terminating_in_mid_token_inside_a_child_closes_the_connection(nursery, skills, added):
    flows = [chain(call("child")), chain(agent(), task("add", a=1, b=2), id="child")]
    endless = script(replyTokens=100_000, tokensPerSecond=100)
    async with agent_lab(nursery, flows, endless, skills=skills) as (lab, model):
        run = await lab.start("main")
        heard = await until(run, "flow_token", 3)
        await run.operate("TERMINATE")
        with pytest.raises(InstanceFailed, match="terminated"):
            await run.result()
        with trio.fail_after(10):
            while model.streaming:
                await trio.sleep(0.01)
        assert (await run.log("flow_token"))[:3] == heard
        assert (await run.log())[-1].event_type == "flow_failed"
    assert (len(model.requests), added) == (1, [])


async def test_a_failure_beside_a_streaming_agent_closes_its_step_before_the_one_final_event(nursery):
    streaming = trio.Event()

    async def stumble():
        await streaming.wait()
        raise OSError("no disk")

    fork = [{"from": "start", "to": "stumble"}, {"from": "agent", "to": "end"}]
    flow = chain(agent(), task("stumble") | {"join": "EACH"}, routes=fork, guards={"onTrip": "FAIL"})
    endless = script(replyTokens=100_000, tokensPerSecond=100)
    async with agent_lab(nursery, flow, endless, skills=[stumble]) as (lab, _):
        await until(run := await lab.start("main"), "flow_token")
        streaming.set()
        [ended] = await until(run, "flow_failed")
        phases = {each.activity_id: each.phase for each in await run.log("flow_step")}
        assert (await run.log())[-1] == ended and "no disk" in ended.error
    assert phases["agent"] == "cancelled" and "executing" not in phases.values()


async def test_an_answer_that_misses_the_schema_is_asked_for_again(nursery):
    turns = {"text": "Seven."}, {"json": {"total": "7"}}, {"text": '```json\n{"total": 7}\n```'}
    async with agent_lab(nursery, chain(agent(outputSchema=TOTAL)), script(*turns)) as (lab, model):
        assert (await result_of(await lab.start("main")))["data"] == {"total": 7}
    assert "not JSON" in model.requests[1].messages[-1].text
    assert "$.total" in model.requests[2].messages[-1].text


@pytest.mark.parametrize(
    ("limit", "reason", "grant"),
    [({"maxRounds": 2}, "tool_rounds_exhausted", 2), ({"maxTokens": 10}, "token_budget_exceeded", 1000)],
)
async def test_a_limit_escalates_and_a_grant_finishes_the_work(nursery, skills, added, limit, reason, grant):
    flow = chain(agent(tools=[{"skill": "add"}], **limit))
    turns = [calls(("add", {"a": n, "b": 0})) for n in range(3)]
    async with agent_lab(nursery, flow, script(*turns, {"text": "Done."}), skills=skills) as (lab, model):
        run = await lab.start("main")
        [escalation] = await until(run, "guard_escalation")
        [(name, size)] = limit.items()
        assert escalation.reason_code == reason and f"{name} of {size}" in escalation.message
        assert len(model.requests) == 2
        await lab.crash()
        await run.answer("agent", "RESUME", grant=grant)
        assert (await result_of(run))["text"] == "Done."
    assert added == [(0, 0), (1, 0), (2, 0)]


async def test_a_conversation_is_stored_once_and_not_with_every_turn(skills):
    async def stored_size(rounds):
        turns = [calls(("add", {"a": n, "b": 0})) | {"text": ["x" * 1000]} for n in range(rounds)]
        flow, store = chain(agent(tools=[{"skill": "add"}], maxRounds=1000)), MemoryStore()
        model = SimulatedModel(script(*turns, {"text": "Done."}))
        async with open_lab(flow, skills=skills, model=model, store=store) as lab:
            await result_of(run := await lab.start("main"))
        return b"".join((await store.load(run.id, whole_log=True)).facts).count(b"x" * 1000)

    assert (await stored_size(5), await stored_size(50)) == (5, 50)


READING = chain(agent(files="{{ papers }}"), variables={"papers": {"type": "file"}})


async def test_a_model_gets_an_uploads_bytes_inline(nursery):
    contents = {"合同.txt": "\ufeff甲方".encode(), "scan.png": b"\x89PNG\0", "terms.pdf": b"%PDF-1.7"}
    async with agent_lab(nursery, READING, script()) as (lab, model):
        papers = [await lab.engine.files.upload(name, pieces(contents[name]), ADMIN) for name in contents]
        await result_of(await lab.start("main", {"papers": [*papers, "https://pictures.example/a.jpg"]}))
    _, text, image, pdf, external = model.requests[0].messages[-1].content
    assert text["text"] == "The file 合同.txt:\n甲方"
    assert image["image_url"]["url"] == "data:image/png;base64," + base64.b64encode(b"\x89PNG\0").decode()
    assert pdf["file"] == {"filename": "terms.pdf", "file_data": "data:application/pdf;base64,JVBERi0xLjc="}
    assert external["image_url"]["url"] == "https://pictures.example/a.jpg"


@pytest.mark.parametrize(("size", "cause"), [(4, "none of them"), (32 * 2**20 + 1, "33,554,432 bytes")])
async def test_a_file_that_no_model_takes_is_named(size, cause):
    ann = Caller("ann")
    async with open_lab(READING, model=SimulatedModel()) as lab:
        paper = await lab.engine.files.upload("a.docx", pieces(bytes(size)), ann)
        [escalation] = await until(
            await lab.start("main", {"papers": [paper]}, caller=ann), "guard_escalation"
        )
    assert "'a.docx'" in escalation.message and cause in escalation.message


async def test_an_agent_reaches_the_model_that_it_names(nursery):
    url, requests = await serve_bytes(nursery, frames({"content": "Hi"}))
    settings = Settings(models={"fast": ModelSettings(base_url=url, model="small-1")})
    async with open_lab(chain(agent(model="fast")), settings=settings) as lab:
        assert (await result_of(await lab.start("main")))["text"] == "Hi"
    assert json.loads(requests[0].partition(b"\r\n\r\n")[2])["model"] == "small-1"


async def test_without_a_model_the_guard_says_how_to_configure_one(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    async with open_lab(chain(agent())) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert "No model is configured" in escalation.message
