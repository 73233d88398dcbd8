"""The model client, through real sockets, against the ways in which endpoints differ and fail."""

import json
import socket
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest
import trio

from tests.activities.support import (
    HELLO,
    RecordingModel,
    Transcript,
    ask,
    body_of,
    frames,
    models_at,
    over_http,
    script,
    serve_bytes,
    turn_from,
)
from trioflow.core.state.messages import Message, Usage
from trioflow.errors import InvalidInput
from trioflow.models.interface import ModelError, ModelRequest, ToolSchema
from trioflow.models.registry import Models
from trioflow.models.settings import ModelSettings
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel

TWO_CALLS = [
    {"name": "look_up", "arguments": {"order": "订单-1"}},
    {"name": "look_up", "arguments": {"order": "A-2"}},
]


def calls_of(turn):
    return [
        {"name": c.function.name, "arguments": json.loads(c.function.arguments)}
        for c in turn.message.tool_calls
    ]


@pytest.mark.parametrize("quirks", [[], ["no_index"], ["same_index"]])
async def test_two_calls_stay_two_whatever_their_index(nursery, quirks):
    async with over_http(nursery, SimulatedModel(script({"toolCalls": TWO_CALLS}, quirks=quirks))) as models:
        turn = await ask(models)
    assert calls_of(turn) == TWO_CALLS
    assert len({call.id for call in turn.message.tool_calls}) == 2


@pytest.mark.parametrize(
    "fragments",
    [
        [(0, "x", "a", '{"n"'), (1, "y", "b", '{"n"'), (0, None, None, ":1}"), (1, None, None, ":2}")],
        [(0, "x", "a", '{"n"'), (0, "y", "b", '{"n"'), (0, "x", "a", ":1}"), (0, "y", "b", ":2}")],
        [(None, None, "a", '{"n":1}'), (None, "", "b", '{"n"'), (None, None, "", ":2}")],
        [(0, "x", "a", {"n": 1}), (1, "x", "b", {"n": 2})],
    ],
    ids=["interleaved", "ids repeated", "no ids", "one id and arguments as objects"],
)
async def test_fragments_find_their_call(nursery, fragments):
    deltas = [
        {"tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]}
        for index, call_id, name, arguments in fragments
    ]
    turn = await turn_from(nursery, frames(*deltas))
    assert calls_of(turn) == [{"name": "a", "arguments": {"n": 1}}, {"name": "b", "arguments": {"n": 2}}]
    assert len({call.id for call in turn.message.tool_calls if call.id}) == 2


async def test_an_id_from_an_earlier_turn_is_replaced(nursery):
    body = frames({"tool_calls": [{"id": "call_0", "function": {"name": "a"}}]})
    first = await turn_from(nursery, body)
    again = ModelRequest((*HELLO.messages, first.message, Message("tool", "1", tool_call_id="call_0")))
    second = await turn_from(nursery, body, again)
    assert first.message.tool_calls[0].id == "call_0" != second.message.tool_calls[0].id
    assert calls_of(second) == [{"name": "a", "arguments": {}}]


async def test_noise_and_single_bytes_leave_the_text_exact(nursery):
    text = "合同 第一条\u2028next\u2029 line\r\n data: 🙂"
    simulated = SimulatedModel(script({"text": text, "thinking": "想"}, quirks=["noise", "byte_by_byte"]))
    heard = Transcript()
    async with over_http(nursery, simulated) as models:
        turn = await heard.ask(models)
    assert "".join(heard.text) == turn.message.content == text
    assert heard.thinking == [turn.message.reasoning_content] == ["想"]
    assert turn == await ask(simulated)


async def test_usage_sent_with_every_chunk_counts_once(nursery):
    running = b'data: {"choices":[{"delta":{}}],"usage":{"prompt_tokens":7,"completion_tokens":%d}}\n\n'
    turn = await turn_from(nursery, running % 1 + running % 2 + frames())
    assert turn.usage == Usage(7, 2, 9)


async def test_missing_usage_is_estimated_and_says_so(nursery):
    simulated = SimulatedModel(script({"text": "x" * 40}, quirks=["no_usage", "no_done"]))
    async with over_http(nursery, simulated) as models:
        assert (await ask(models)).usage == Usage(2, 10, 12, estimated=True)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_and_signatures_go_back_as_they_came(nursery, field):
    call = {
        "id": "x",
        "type": "function",
        "function": {"name": "a", "arguments": "{}"},
        "extra_content": {"k": 1},
    }
    url, requests = await serve_bytes(nursery, frames({field: "hm"}, {"content": "ok", "tool_calls": [call]}))
    async with models_at(url) as models:
        heard = Transcript()
        await ask(models, ModelRequest(((await heard.ask(models)).message,)))
    assert (heard.thinking, heard.text) == (["hm"], ["ok"])
    assert body_of(requests[1])["messages"] == [
        {"role": "assistant", "content": "ok", field: "hm", "tool_calls": [call]}
    ]


@pytest.mark.parametrize(
    ("fault", "reason", "wait_seconds"),
    [
        ("cut", "before its reply was finished", 0),
        ("drop", "broke off", 0),
        ("stall", "sent no token for 0.3 s", 0),
        ("rate_limit", "answered 429", 7),
        ("server_error", "answered 500", 0),
    ],
)
async def test_a_fault_gives_no_turn_and_can_be_retried(nursery, fault, reason, wait_seconds):
    simulated = SimulatedModel(script({"toolCalls": TWO_CALLS, "faults": [fault]}, retryAfterSeconds=7))
    url = await nursery.start(serve_model, simulated)
    async with models_at(url, stall_timeout_seconds=0.3 if fault == "stall" else 60) as models:
        with pytest.raises(ModelError, match=reason) as raised:
            await ask(models)
    assert (raised.value.retryable, raised.value.retry_after_seconds) == (True, wait_seconds)
    async with models_at(url) as models:
        assert calls_of(await ask(models)) == TWO_CALLS


@pytest.mark.parametrize(
    ("body", "response", "reason", "retryable"),
    [
        (frames({"content": "half"}, finish="length"), {}, "output limit", False),
        (frames({"refusal": "I cannot"}), {}, "refused: I cannot", False),
        (frames(*[{"content": "x" * 2**19}] * 9), {}, "more than 4,194,304 characters", False),
        (frames({"tool_calls": [{"index": n} for n in range(129)]}), {}, "more than 128 tools", False),
        (b'data: {"error":{"message":"overloaded"}}\n\n' + frames(), {}, "overloaded", True),
        (b"data: <html>\n\n" + frames(), {}, "not a completion chunk", True),
        (b'data: {"choices":[{"delta":{"content":"\\ud83d"}}]}\n\n', {}, "surrogate", True),
        (b"<html>", {"headers": "Content-Type: text/html"}, "text/html", False),
        (b"no such model", {"status": "404 Not Found"}, "404: no such model", False),
        (b"<p>" * 100_000, {"status": "502 Bad Gateway"}, "502: Bad Gateway", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_unusable_reply_names_its_cause(nursery, body, response, reason, retryable):
    with pytest.raises(ModelError, match=reason) as raised:
        await turn_from(nursery, body, **response)
    assert raised.value.retryable is retryable
    assert len(str(raised.value)) < 1200


async def test_a_stream_that_keeps_moving_outlasts_the_stall_timeout(nursery):
    slow = SimulatedModel(script(replyTokens=50, tokensPerSecond=20))
    async with over_http(nursery, slow, stall_timeout_seconds=2) as models:
        assert (await ask(models)).usage.completion_tokens == 50


async def test_retry_after_can_be_a_date(nursery):
    headers = f"Retry-After: {formatdate(time.time() + 600, usegmt=True)}"
    with pytest.raises(ModelError) as raised:
        await turn_from(nursery, b"", status="503 Busy", headers=headers)
    assert 500 < raised.value.retry_after_seconds <= 600


async def test_nobody_listening_can_be_retried():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with models_at(f"http://127.0.0.1:{unused.getsockname()[1]}") as models:
            with pytest.raises(ModelError, match="cannot be reached") as raised:
                await ask(models)
    assert raised.value.retryable


async def test_cancelling_in_mid_token_closes_the_connection(nursery):
    simulated = RecordingModel(script(replyTokens=10_000, tokensPerSecond=100))
    async with over_http(nursery, simulated) as models:
        with trio.CancelScope() as scope:

            async def stop(_):
                scope.cancel()
                await trio.lowlevel.checkpoint()

            await models.complete(HELLO, stop, stop)
        with trio.fail_after(10):
            while simulated.streaming:
                await trio.sleep(0.01)
    assert simulated.most_streaming == 1


async def test_calls_beyond_the_cap_wait_their_turn(nursery):
    simulated = RecordingModel(script(firstTokenSeconds=0.05))
    async with over_http(nursery, simulated, max_concurrent_calls=2) as models, trio.open_nursery() as calls:
        for _ in range(6):
            calls.start_soon(ask, models)
    assert (len(simulated.requests), simulated.most_streaming) == (6, 2)


async def test_each_name_has_its_own_endpoint_and_key(nursery, monkeypatch):
    url, requests = await serve_bytes(nursery, frames())
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "key-default")
    monkeypatch.setenv("FAST_KEY", "key-fast\n")
    named = {
        "fast": ModelSettings(
            base_url=f"{url}/?v=1", model="m-1", api_key_env="FAST_KEY", parameters={"seed": 3}
        ),
        "local": ModelSettings(base_url=url, stream_options=False),
    }
    async with aclosing(Models(named)) as models:
        for name in ("fast", "local", None):
            await ask(models, ModelRequest(HELLO.messages, name))
        with pytest.raises(ModelError, match="no model named 'private', only fast, local"):
            await ask(models, ModelRequest(HELLO.messages, "private"))
    fast, local, default = requests
    assert fast.startswith(b"POST /v1/chat/completions?v=1 ") and b"Bearer key-fast\r\n" in fast
    assert (body_of(fast)["model"], body_of(fast)["seed"]) == ("m-1", 3)
    assert b"Bearer" not in local and "stream_options" not in body_of(local)
    assert b"Bearer key-default" in default


async def test_with_only_the_environment_the_flow_names_the_model(nursery, monkeypatch):
    url, requests = await serve_bytes(nursery, frames())
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_MODEL", "usual")
    async with aclosing(Models()) as models:
        await ask(models, ModelRequest(HELLO.messages, "special", output_schema={"type": "object"}))
        await ask(models, ModelRequest(HELLO.messages, None, (ToolSchema("a"),), {"type": "object"}))
    first, second = map(body_of, requests)
    assert (first["model"], second["model"]) == ("special", "usual")
    assert first["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert "response_format" not in second and second["tools"][0]["function"]["name"] == "a"


async def test_an_unconfigured_model_is_an_error(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ModelError, match="No model is configured") as raised:
        await ask(Models())
    assert not raised.value.retryable
    with pytest.raises(InvalidInput, match="scheme"):
        ModelSettings(base_url="localhost:8080")


async def test_the_key_is_in_no_message(nursery):
    url, _ = await serve_bytes(nursery, b"Incorrect key: sk-secret-1", status="401 No")
    async with models_at(url, api_key="sk-secret-1") as models:
        with pytest.raises(ModelError, match=r"401: Incorrect key: \*\*\*$"):
            await ask(models)
    assert "sk-secret-1" not in repr(ModelSettings(base_url=url, api_key="sk-secret-1"))
