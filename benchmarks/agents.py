"""The CPU that a durable token costs: 200 agents at once stream from `trioflow mock-llm`.

The model is a process of its own on loopback, and is not counted. Counted is all the CPU of this process,
the store's threads too, from the first start to the last result, on SQLite with default settings. The bare
client reads the same streams with the same HTTP library, decodes each chunk with msgspec, and stores nothing.
Afterwards every token is read back from a second engine on the same data.

The slower the pace, the fewer tokens share a commit, and the dearer each is. The last workload adds what the
bare client has no counterpart of: a live reader of each instance's events, and a password to mask.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import httpx2
import msgspec
import trio

import trioflow
from benchmarks.support.measure import Options, Row, expect, medians, scratch_folder
from benchmarks.support.workloads import line_flow

FLOW = line_flow(
    [{"id": "agent", "type": "LLM_AGENT", "config": {"prompt": "Speak."}}],
    variables={"password": {"type": "password"}},
)


@contextmanager
def _mock_llm(tokens: int, pace: int | None) -> Iterator[str]:
    command = ["-m", "trioflow", "mock-llm", "--bind", "127.0.0.1:0", "--reply-tokens", str(tokens)]
    command += ["--tokens-per-second", str(pace)] if pace else []
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1] + "/v1"
        finally:
            process.kill()


async def _microseconds_per_token(one_stream, streams: int, tokens: int) -> float:
    began = time.process_time()
    async with trio.open_nursery() as nursery:
        for _ in range(streams):
            nursery.start_soon(one_stream)
    return (time.process_time() - began) * 1e6 / (streams * tokens)


async def _bare_client(url: str, streams: int, tokens: int) -> float:
    async def one_stream():
        body, heard = {"messages": [{"role": "user", "content": "Speak."}], "stream": True}, []
        async with client.stream("POST", f"{url}/chat/completions", json=body) as response:
            async for frame in httpx2.EventSource(response):
                if frame.data != "[DONE]":
                    delta = msgspec.json.decode(frame.data)["choices"][0]["delta"]
                    heard += [delta["content"]] if delta.get("content") else []
        expect("tokens read", len(heard), tokens)

    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
    async with httpx2.AsyncClient(timeout=60, limits=limits) as client:
        return await _microseconds_per_token(one_stream, streams, tokens)


async def _tokens_of(instance: trioflow.Instance) -> str:
    return "".join([event.text async for event in instance.events() if event.event_type == "flow_token"])


async def _agents(url: str, streams: int, tokens: int, watched: bool) -> float:
    ids = []

    async def one_stream():
        instance = await engine.start("main", {"password": "the-Password-1"} if watched else {})
        ids.append(instance.id)
        await (_tokens_of(instance) if watched else instance.result())

    settings = trioflow.Settings(models={"default": trioflow.ModelSettings(base_url=url)})
    with scratch_folder() as folder:
        async with trioflow.open_engine(FLOW, folder, settings=settings) as engine:
            figure = await _microseconds_per_token(one_stream, streams, tokens)
        async with trioflow.open_engine(FLOW, folder) as engine:
            for instance in map(engine.instance, ids):
                text = (await instance.state()).outputs["agent"]["text"]
                expect("stored text", (await _tokens_of(instance), len(text.split())), (text, tokens))
    return figure


def run(options: Options) -> Iterator[Row]:
    streams = options.sized(200)
    for title, tokens, pace, watched in [
        ("200 agents at 25 tokens a second each", 200, 25, False),
        ("200 agents at 5 tokens a second each", 50, 5, False),
        ("200 agents, as fast as the model sends", 200, None, False),
        ("200 paced agents, each with a reader and a password", 200, 25, True),
    ]:
        with _mock_llm(tokens, pace) as url:
            contestants = {
                "trioflow": partial(trio.run, _agents, url, streams, tokens, watched),
                "bare": partial(trio.run, _bare_client, url, streams, tokens),
            }
            figures = medians(contestants, options.rounds)
        target = None if watched else 2
        yield Row(
            title, figures["trioflow"], "µs of CPU a token", "a bare client", figures["bare"], at_most=target
        )
