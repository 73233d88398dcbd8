"""Agents against a real model, which llama.cpp serves on loopback in all three protocols.

`make test-model GGUF=model.gguf` runs these. The file's name keeps them out of the usual suite. They check
the exchange and not the model's judgement, so a very small model will do, if its chat template has tools.
llama.cpp takes another template from LLAMA_ARG_CHAT_TEMPLATE_FILE, such as smollm2.jinja in this folder.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from typing import Literal

import httpx2
import pytest

from tests.activities.flows import agent, chain, result_of, spoken, until
from tests.activities.support import APIS, lab_at

ALIAS = "served-by-llama-cpp"
START_SECONDS = 120
every_api = pytest.mark.parametrize("api", APIS)
# In its other protocols llama.cpp does not enforce a schema, and a very small model keeps to none unaided.
enforcing_apis = pytest.mark.parametrize("api", ["chat"])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not (shutil.which("llama-server") and os.path.isfile(weights := os.environ.get("GGUF", ""))):
        pytest.exit(
            "This needs llama-server on PATH, and GGUF set to an instruct model's file.", returncode=2
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", weights, "--alias", ALIAS, "--jinja", "--ctx-size", "2048"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--parallel", "1"]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url).is_success


def endpoint(api, **parameters):
    return {"api": api, "parameters": {"temperature": 0, "max_tokens": 48, **parameters}}


@every_api
async def test_chat(url, api):
    flow = chain(agent("What is the capital of France? Answer in one short sentence."))
    async with lab_at(url, flow, endpoint=endpoint(api)) as lab:
        result = await result_of(run := await lab.start("main"))
        assert spoken(await run.log("flow_token")) == result["text"]
        assert (await run.history("agent"))["model"] == ALIAS
    assert "Paris" in result["text"]
    assert result["usage"]["completionTokens"] > 0 and not result["usage"]["estimated"]


@every_api
async def test_a_reply_cut_at_the_output_limit_fails(url, api):
    flow = chain(agent("Tell a long story."))
    async with lab_at(url, flow, endpoint=endpoint(api, max_tokens=3)) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert "output limit" in escalation.message


@enforcing_apis
async def test_intent(url, api):
    intents = {"refund": "The customer wants money back.", "question": "Anything else."}
    flow = chain(agent("I want my money back.", intents=intents) | {"subMode": "INTENT"})
    async with lab_at(url, flow, endpoint=endpoint(api)) as lab:
        assert (await result_of(await lab.start("main")))["intent"] in intents


@enforcing_apis
async def test_a_schema(url, api):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    flow = chain(agent("What is the capital of France?", outputSchema=schema, maxRounds=3))
    async with lab_at(url, flow, endpoint=endpoint(api)) as lab:
        assert isinstance((await result_of(await lab.start("main")))["data"]["city"], str)


@every_api
async def test_a_tool_call(url, api):
    """A very small model calls a tool only when it must, so its first turn is made to."""
    forced = {"type": "any"} if api == "anthropic" else "required"
    settings, asked = endpoint(api, tool_choice=forced, parallel_tool_calls=False), []

    async def weather(city: Literal["Paris", "Rome"]) -> str:
        """Get the weather in a city."""
        asked.append(city)
        settings["parameters"].pop("tool_choice", None)
        return "It is sunny."

    flow = chain(agent("What is the weather in Paris?", tools=[{"skill": "weather"}], maxRounds=3))
    async with lab_at(url, flow, endpoint=settings, skills=[weather]) as lab:
        result = await result_of(run := await lab.start("main"))
        assert len((await run.history("agent"))["modelTurns"]) > 1
    assert asked and result["text"]
