"""Chat completions as real providers speak them. The errors here are worded as those providers word them."""

import logging
from contextlib import aclosing
from random import Random

import pytest
from msgspec.structs import replace

from tests.activities.flows import agent, chain, result_of, spoken, until
from tests.activities.support import (
    HELLO,
    Refuse,
    Transcript,
    ask,
    body_of,
    events,
    frames,
    lab_at,
    models_at,
    serve_bytes,
    turn_from,
)
from trioflow.core.state.messages import Usage
from trioflow.errors import InvalidInput
from trioflow.models.interface import ModelError
from trioflow.models.protocols.chat_reasoning import ThinkTags
from trioflow.models.registry import Models
from trioflow.models.settings import ModelSettings
from trioflow.runtime.settings import read_settings

DONE = b"data: [DONE]\n\n"
PAY = {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "pay", "arguments": ""}}]}
TRIAGE = chain(agent(intents={"refund": "Money back.", "other": "The rest."}) | {"subMode": "INTENT"})
REFUND = frames({"content": '{"intent": "refund"}'})


def wanting(*names):
    schema = {
        "type": "object",
        "properties": {name: {"type": "string"} for name in names},
        "required": [*names],
    }
    return replace(HELLO, output_schema=schema)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def skills(paid):
    async def pay(amount: int = 100) -> str:
        paid.append(amount)
        return "paid"

    return {"pay": pay}


@pytest.mark.parametrize(
    ("ending", "reason", "retryable"),
    [
        ("insufficient_system_resource", "'insufficient_system_resource'", True),
        ("aborted", "'aborted'", True),
        ("error", "'error'", True),
        ("not_invented_yet", "'not_invented_yet'", True),
        (None, "before its reply was finished", True),
        ("SAFETY", "content filter", False),
        ("MAX_TOKENS", "output limit", False),
        ("model_length", "context window", False),
    ],
)
@pytest.mark.parametrize("delta", [{"content": "Half a sen"}, PAY], ids=["text", "call"])
async def test_an_ending_not_known_to_be_good_fails(nursery, delta, ending, reason, retryable):
    with pytest.raises(ModelError, match=reason) as raised:
        await turn_from(nursery, frames(delta, finish=ending) + DONE)
    assert raised.value.retryable is retryable


@pytest.mark.parametrize("ending", ["stop", "STOP", "eos", "eos_token", "stop_sequence", "end_turn"])
async def test_the_good_endings(nursery, ending):
    body = frames({"content": "Hi"}, finish="null") + frames(finish=ending)
    assert (await turn_from(nursery, body)).message.text == "Hi"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (frames({"content": "Half"}, finish="length") + frames(), "output limit"),
        (frames({"content": "I will pay."}, finish="tool_calls"), "sent no call"),
        (frames({"content": "<think>If I"}), "middle of its thinking"),
    ],
)
async def test_a_good_ending_does_not_hide_a_broken_reply(nursery, body, reason):
    with pytest.raises(ModelError, match=reason):
        await turn_from(nursery, body)


async def test_a_call_that_was_cut_before_its_arguments_never_runs(nursery, skills, paid):
    url, requests = await serve_bytes(nursery, frames(PAY, finish="aborted") + DONE)
    flow = chain(agent(tools=[{"skill": "pay"}]) | {"retry": {"backoff": "1ms"}})
    async with lab_at(url, flow, skills=skills) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert "'aborted'" in escalation.message and len(requests) > 1 and paid == []


async def test_a_refused_format_is_dropped_remembered_and_logged_once(nursery, caplog):
    def deepseek(body):
        if "response_format" in body:
            raise Refuse("This response_format type is unavailable now")
        return REFUND

    url, requests = await serve_bytes(nursery, deepseek)
    async with lab_at(url, TRIAGE) as lab:
        for _ in range(2):
            assert await result_of(await lab.start("main")) == {"intent": "refund"}
    assert [("response_format" in each, "stream_options" in each) for each in map(body_of, requests)] == [
        (True, True),
        (False, True),
        (False, True),
    ]
    [warning] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "refuses `response_format`" in warning.getMessage()


async def test_an_intent_is_strict_at_the_first_request(nursery):
    def anthropic(body):
        stated = body["response_format"]["json_schema"]
        if stated.get("strict") is not True or stated["schema"].get("additionalProperties") is not False:
            raise Refuse("response_format.json_schema.strict: Field required")
        return REFUND

    url, requests = await serve_bytes(nursery, anthropic)
    async with lab_at(url, TRIAGE) as lab:
        assert await result_of(await lab.start("main")) == {"intent": "refund"}
    assert len(requests) == 1


@pytest.mark.parametrize("complaint", ["Invalid schema for response_format 'answer'", "参数有误"])
async def test_one_refused_schema_leaves_the_others_enforced(nursery, complaint):
    def picky(body):
        if "odd" in str(body.get("response_format")):
            raise Refuse(complaint)
        return frames()

    url, requests = await serve_bytes(nursery, picky)
    async with models_at(url) as models:
        for name in ("odd", "usual", "odd"):
            await ask(models, wanting(name))
    assert ["response_format" in body_of(each) for each in requests] == [True, False, True, False]


async def test_two_refused_fields_are_both_dropped_for_that_model_only(nursery, monkeypatch):
    def old(body):
        for name in ("stream_options", "response_format"):
            if name in body and body["model"] == "old":
                raise Refuse(f"Extra inputs are not permitted: body.{name}", 422)
        return frames()

    url, requests = await serve_bytes(nursery, old)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    async with aclosing(Models()) as models:
        await ask(models, replace(wanting("a"), model="old"))
        await ask(models, replace(wanting("b"), model="old"))
        await ask(models, replace(wanting("a"), model="new"))
    optional = [len(body_of(each).keys() & {"stream_options", "response_format"}) for each in requests]
    assert optional == [2, 1, 0, 0, 2]


async def test_a_refusal_with_another_cause_teaches_nothing(nursery, caplog):
    url, requests = await serve_bytes(nursery, b"The prompt is too long", status="400 No")
    async with models_at(url) as models:
        for request in (HELLO, wanting("a"), wanting("a")):
            with pytest.raises(ModelError, match="400: The prompt is too long") as raised:
                await ask(models, request)
            assert not raised.value.retryable
    assert ["response_format" in body_of(each) for each in requests] == [False, True, False, True, False]
    assert not caplog.records


def detail(kind, **fields):
    return {"type": f"reasoning.{kind}", "format": "f1", "index": 0, **fields}


def thinking_part(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


@pytest.mark.parametrize(
    ("deltas", "wanted_back", "thinking"),
    [
        (
            [{"reasoning_content": ""}, {"content": "Ok", "reasoning_content": None}],
            {"reasoning_content": ""},
            "",
        ),
        (
            [
                {"reasoning": "Let", "reasoning_details": [detail("text", text="Let", signature="")]},
                {"reasoning": " me", "reasoning_details": [detail("text", text=" me")]},
                {"reasoning_details": [detail("text", signature="s1")]},
                {"reasoning_details": [detail("text", text=" see", signature="s2")]},
                {"reasoning_details": [detail("encrypted", data="a"), detail("encrypted", data="b")]},
                {"content": "Ok"},
            ],
            {
                "reasoning": "Let me",
                "reasoning_details": [
                    detail("text", text="Let me", signature="s1"),
                    detail("text", text=" see", signature="s2"),
                    detail("encrypted", data="a"),
                    detail("encrypted", data="b"),
                ],
            },
            "Let me see",
        ),
        (
            [
                {"content": [thinking_part("Let")]},
                {"content": [thinking_part(" me"), {"type": "text", "text": "O"}]},
                {"content": "k"},
            ],
            {"content": [thinking_part("Let me"), {"type": "text", "text": "Ok"}]},
            "Let me",
        ),
        (
            [{"content": piece} for piece in ("<th", "ink>Let", " me</thi", "nk>\n", "\nO", "k")],
            {"content": "<think>Let me</think>\n\nOk"},
            "Let me",
        ),
    ],
    ids=["empty reasoning_content", "reasoning_details", "content in parts", "think tags"],
)
async def test_reasoning_stays_apart_and_goes_back_after_a_restart(
    nursery, skills, deltas, wanted_back, thinking
):
    def endpoint(body):
        return frames(*deltas, *([] if body["messages"][-1]["role"] == "tool" else [PAY]))

    url, requests = await serve_bytes(nursery, endpoint)
    async with lab_at(url, chain(agent(tools=[{"skill": "pay", "confirm": True}])), skills=skills) as lab:
        await until(run := await lab.start("main"), "human_confirm")
        await lab.crash()
        await run.answer("agent", action="approve")
        assert (await result_of(run))["text"] == "Ok"
        assert spoken([each for each in await run.log("flow_token") if each.turn == 2]) == "Ok"
        assert "".join(each.thinking for each in await run.log("flow_thinking")) == thinking * 2
    said = body_of(requests[1])["messages"][1]
    assert said.pop("tool_calls")[0]["id"] == "c1"
    assert said == {"role": "assistant", "content": "Ok", **wanted_back}


@pytest.mark.parametrize(
    ("content", "thinking", "text"),
    [
        (" \n<think>a < b </thin</think> \n So <think>x</think>", "a < b </thin", "So <think>x</think>"),
        ("<think></think>Hi", "", "Hi"),
        ("  <thinker> and </think>", "", "  <thinker> and </think>"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
        ("<thi", "", "<thi"),
        (" ", "", " "),
    ],
)
async def test_think_tags_are_found_however_the_text_is_cut(nursery, content, thinking, text):
    dice = Random(1)
    for _ in range(50):
        cuts = [0, *sorted(dice.choices(range(len(content)), k=5)), None]
        tags = ThinkTags()
        pieces = [tags.feed(content[cuts[n] : cuts[n + 1]]) for n in range(6)] + [tags.flush()]
        assert tuple(map("".join, zip(*pieces, strict=True))) == (thinking, text)
    heard = Transcript()
    turn = await turn_from(nursery, frames(*[{"content": letter} for letter in content]), heard=heard)
    assert ("".join(heard.thinking), "".join(heard.text), turn.message.text) == (thinking, text, text)


async def test_an_intent_is_read_past_thinking_and_a_sentence(nursery):
    content = '<think>Not {"intent": "other"}.</think>Here it is:\n```json\n{"intent": "refund"}\n```'
    url, requests = await serve_bytes(nursery, frames({"content": content}))
    async with lab_at(url, TRIAGE) as lab:
        assert await result_of(await lab.start("main")) == {"intent": "refund"}
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("status", "header", "body", "retryable", "wait_seconds"),
    [
        (429, "retry-after-ms: 1500\r\nRetry-After: 2", b"", True, 1.5),
        (429, "retry-after-ms: soon\r\nRetry-After: 2", b"", True, 2),
        (429, "a: b", b'{"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}', False, 0),
        (429, "a: b", b'{"error": {"code": "rate_limit_exceeded"}}', True, 0),
        (529, "a: b", b'{"error": "overloaded \xff"}', True, 0),
        (500, "x-should-retry: false", b"[]", False, 0),
    ],
)
async def test_the_endpoint_says_whether_and_when_to_retry(
    nursery, status, header, body, retryable, wait_seconds
):
    with pytest.raises(ModelError, match=f"answered {status}") as raised:
        await turn_from(nursery, body, status=f"{status} No", headers=header)
    assert (raised.value.retryable, raised.value.retry_after_seconds) == (retryable, wait_seconds)


@pytest.mark.parametrize(
    ("code", "retryable"),
    [
        ("insufficient_quota", False),
        ("context_length_exceeded", False),
        (402, False),
        (429, True),
        (502, True),
    ],
)
async def test_an_error_inside_the_stream_is_judged_by_its_code(nursery, code, retryable):
    with pytest.raises(ModelError, match=str(code)) as raised:
        await turn_from(nursery, events({"error": {"code": code}}))
    assert raised.value.retryable is retryable


@pytest.mark.parametrize(
    "lines", ['headers = {api-key = "az-1"}', 'api_key_env = "AZURE_KEY"\napi_key_header = "api-key"']
)
async def test_a_key_can_go_in_another_header_and_is_never_shown(nursery, tmp_path, monkeypatch, lines):
    url, requests = await serve_bytes(nursery, b"Bad key az-1", status="401 No")
    monkeypatch.setenv("AZURE_KEY", "az-1")
    (path := tmp_path / "trioflow.toml").write_text(f'[models.default]\nbase_url = "{url}"\n{lines}')
    settings = read_settings(path)
    async with aclosing(Models(settings.models)) as models:
        with pytest.raises(ModelError, match=r"401: Bad key \*\*\*$"):
            await ask(models)
    assert b"\r\napi-key: az-1\r\n" in requests[0] and b"Bearer" not in requests[0]
    assert "az-1" not in repr(settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"headers": {"a b": "c"}}, "'a b' cannot be the name"),
        ({"headers": {"a": "b\r\nc: d"}}, "'a' must be one line"),
        ({"api_key_header": "key:"}, "'key:' cannot be the name"),
        ({"api": "response"}, "'responses'"),
    ],
)
def test_wrong_settings_are_refused(settings, cause):
    with pytest.raises(InvalidInput, match=cause):
        ModelSettings(base_url="http://127.0.0.1/v1", **settings)


@pytest.mark.parametrize(
    ("settings", "named", "sent"),
    [
        ({}, None, "default"),
        ({}, "default", "default"),
        ({"model": "m-1"}, None, "m-1"),
        ({"parameters": {"model": "m-2"}}, None, "m-2"),
    ],
)
async def test_a_named_model_always_sends_a_name_and_history_has_it(nursery, settings, named, sent):
    url, requests = await serve_bytes(nursery, frames({"content": "Hi"}))
    async with lab_at(url, chain(agent(**{"model": named} if named else {})), endpoint=settings) as lab:
        await result_of(run := await lab.start("main"))
        assert body_of(requests[0])["model"] == (await run.history("agent"))["model"] == sent


async def test_with_only_an_address_a_refusal_says_that_no_model_was_named(nursery, monkeypatch):
    url, _ = await serve_bytes(nursery, b"you must provide a model parameter", status="400 No")
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.delenv("OPENAI_MODEL", raising=False)
    async with aclosing(Models()) as models:
        with pytest.raises(ModelError, match="Set OPENAI_MODEL"):
            await ask(models)


async def test_history_has_the_model_that_answered_each_turn(nursery, skills):
    def gateway(body):
        first = body["messages"][-1]["role"] == "user"
        usage = {"prompt_tokens": 10, "completion_tokens": 2}
        about = events({"model": "large-0613" if first else "small-0125", "usage": usage})
        return about + frames(PAY if first else {"content": "Ok"})

    url, _ = await serve_bytes(nursery, gateway)
    flow = chain(agent(tools=[{"skill": "pay"}]))
    async with lab_at(url, flow, skills=skills, endpoint={"model": "auto"}) as lab:
        await result_of(run := await lab.start("main"))
        await lab.crash()
        history = await run.history("agent")
    assert (history["model"], history["usage"]["totalTokens"]) == ("small-0125", 24)
    turns = [(each["model"], each["usage"]["totalTokens"]) for each in history["modelTurns"]]
    assert turns == [("large-0613", 12), ("small-0125", 12)]


async def test_cached_and_reasoning_tokens_are_counted(nursery):
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 64},
        "completion_tokens_details": {"reasoning_tokens": 15},
    }
    turn = await turn_from(nursery, frames() + events({"usage": usage}))
    assert turn.usage == Usage(100, 20, 120, cached_tokens=64, reasoning_tokens=15)


def test_several_choices_cannot_be_asked_for_since_their_tokens_would_mix():
    with pytest.raises(InvalidInput, match="one answer"):
        ModelSettings(base_url="http://127.0.0.1:8080/v1", parameters={"n": 2})
