"""The simulated model, in process on virtual time and over HTTP as the official client sees it."""

import json

import jsonschema
import openai
import pytest
import trio

from tests.activities.support import HELLO, Transcript, ask, script
from trioflow.core.state.messages import Message
from trioflow.models.interface import ModelError, ModelRequest, ToolSchema
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel

SCHEMA = {
    "type": "object",
    "properties": {
        "risk": {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
        "count": {"type": "integer", "maximum": -3},
        "kind": {"enum": ["a", "b"]},
        "parties": {"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/party"}},
    },
    "required": ["risk", "count", "kind", "parties"],
    "$defs": {"party": {"properties": {"name": {"type": "string", "maxLength": 5}}, "required": ["name"]}},
}


async def test_a_seed_decides_the_words_and_they_say_they_are_simulated():
    first, again, other = [await ask(SimulatedModel(seed=seed)) for seed in (1, 1, 2)]
    assert first == again != other
    assert first.message.content.startswith("[simulated]") and first.model == "trioflow-simulated"


@pytest.mark.parametrize("seed", range(5))
async def test_seeded_answers_and_arguments_fit_their_schema(seed):
    model = SimulatedModel(seed=seed)
    answer = await ask(model, ModelRequest(HELLO.messages, output_schema=SCHEMA))
    call = await ask(model, ModelRequest(HELLO.messages, tools=(ToolSchema("assess", "", SCHEMA),)))
    jsonschema.validate(json.loads(answer.message.content), SCHEMA)
    jsonschema.validate(json.loads(call.message.tool_calls[0].function.arguments), SCHEMA)


async def test_pacing_runs_on_the_virtual_clock(autojump_clock):
    await ask(SimulatedModel(script(replyTokens=30, firstTokenSeconds=2, tokensPerSecond=10)))
    assert trio.current_time() == pytest.approx(5)


async def test_a_cut_comes_at_token_twenty_and_the_next_attempt_is_whole():
    model = SimulatedModel(script({"text": " word" * 50, "faults": ["cut"]}))
    heard = Transcript()
    with pytest.raises(ModelError, match="cut"):
        await heard.ask(model)
    assert len(heard.text) == 20
    assert (await ask(model)).message.content == " word" * 50


async def test_fault_rates_are_shares_of_requests(autojump_clock):
    model = SimulatedModel(script(replyTokens=1, faultRates={"stall": 0.1, "rate_limit": 0.2}))
    errors = []
    for _ in range(1000):
        try:
            await ask(model)
        except ModelError as error:
            errors.append(str(error))
    assert 70 < sum("stall" in error for error in errors) < 130
    assert 160 < sum("429" in error for error in errors) < 240


async def test_a_script_follows_the_matching_conversation():
    model = SimulatedModel(script(replies=[{"when": "refund", "turns": [{"text": "one"}, {"text": "two"}]}]))
    earlier, asked = Message("assistant", "hi"), Message("user", "a refund please")
    conversations = [(earlier, asked), (asked, earlier), (asked, earlier, earlier), HELLO.messages]
    said = [(await ask(model, ModelRequest(messages))).message.content[:3] for messages in conversations]
    assert said == ["one", "two", "two", "[si"]


async def test_the_official_client_reads_the_server(nursery):
    calls = [
        {"name": "look_up", "arguments": {"order": "订单-1"}},
        {"name": "pay", "arguments": {"amount": 3}},
    ]
    turns = [
        {"text": "Let me see.", "thinking": "hm", "toolCalls": calls},
        {"text": "Paid.", "faults": ["rate_limit"]},
    ]
    url = await nursery.start(serve_model, SimulatedModel(script(*turns, retryAfterSeconds=4)))

    def converse():
        with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
            chat = client.chat.completions
            assert [model.id for model in client.models.list()] == ["trioflow-simulated"]
            messages = [{"role": "user", "content": "refund"}]
            with chat.stream(
                model="any", messages=messages, stream_options={"include_usage": True}
            ) as stream:
                streamed = stream.get_final_completion()
            message = streamed.choices[0].message
            assert (message.content, message.reasoning_content) == ("Let me see.", "hm")
            assert [
                (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls
            ] == [(call["name"], call["arguments"]) for call in calls]
            assert streamed.choices[0].finish_reason == "tool_calls"
            assert streamed.usage == chat.create(model="any", messages=messages).usage

            messages.append(message)
            with pytest.raises(openai.BadRequestError, match="tool message"):
                chat.create(model="any", messages=messages)
            messages += [
                {"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls
            ]
            with pytest.raises(openai.RateLimitError) as raised:
                chat.create(model="any", messages=messages)
            assert raised.value.response.headers["retry-after"] == "4"
            whole = chat.create(model="any", messages=messages)
            openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
            return whole.choices[0].message.content

    assert await trio.to_thread.run_sync(converse) == "Paid."
