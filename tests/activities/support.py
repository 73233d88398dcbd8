"""Real sockets for the model's tests."""

import re
from contextlib import aclosing, asynccontextmanager
from functools import partial

import msgspec
import trio

from trioflow import Settings
from trioflow.core.state.messages import Message
from trioflow.models.interface import ModelRequest
from trioflow.models.registry import Models
from trioflow.models.settings import ModelSettings
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript
from trioflow.testing import open_lab

APIS = ("chat", "responses", "anthropic")
HELLO = ModelRequest((Message("user", "hello"),))


def script(*turns, **fields):
    replies = [{"turns": turns}] if turns else []
    return msgspec.convert({"replies": replies, **fields}, ModelScript)


class RecordingModel(SimulatedModel):
    """Remembers every request, and counts the streams that are open."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.requests = []
        self.asked_at = []
        self.streaming = 0
        self.most_streaming = 0

    def begin(self, request):
        self.requests.append(request)
        self.asked_at.append(trio.current_time())
        return super().begin(request)

    async def stream(self, *arguments, **options):
        self.streaming += 1
        self.most_streaming = max(self.most_streaming, self.streaming)
        try:
            await super().stream(*arguments, **options)
        finally:
            self.streaming -= 1


class Transcript:
    def __init__(self):
        self.text = []
        self.thinking = []

    async def ask(self, model, request=HELLO):
        return await model.complete(request, partial(self._add, self.text), partial(self._add, self.thinking))

    async def _add(self, pieces, piece):
        pieces.append(piece)
        await trio.lowlevel.checkpoint()


async def ask(model, request=HELLO):
    return await Transcript().ask(model, request)


def models_at(url, **settings):
    return aclosing(Models({"default": ModelSettings(base_url=url, **settings)}))


@asynccontextmanager
async def over_http(nursery, simulated, **settings):
    async with models_at(await nursery.start(serve_model, simulated), **settings) as models:
        yield models


async def serve_bytes(nursery, body, status="200 OK", headers="Content-Type: text/event-stream"):
    """An endpoint that answers with exactly these bytes. Returns its URL and the requests it has read.

    `body` can be a function of the request's JSON, which raises `Refuse` to answer with an error.
    """
    requests = []

    async def answer(stream):
        request = b""
        while not _is_whole(request):
            request += await stream.receive_some()
        requests.append(request)
        try:
            head, content = f"{status}\r\n{headers}", body(body_of(request)) if callable(body) else body
        except Refuse as refusal:
            head, content = f"{refusal.status} No", msgspec.json.encode({"error": {"message": str(refusal)}})
        await stream.send_all(f"HTTP/1.1 {head}\r\nConnection: close\r\n\r\n".encode() + content)

    listeners = await nursery.start(partial(trio.serve_tcp, answer, 0, host="127.0.0.1"))
    return f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1", requests


def _is_whole(request):
    head, blank_line, body = request.partition(b"\r\n\r\n")
    return blank_line and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1])


class Refuse(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def body_of(request):
    return msgspec.json.decode(request.partition(b"\r\n\r\n")[2])


async def turn_from(nursery, body, request=HELLO, *, api=None, heard=None, **response):
    url, _ = await serve_bytes(nursery, body, **response)
    async with models_at(url, api=api) as models:
        return await (heard or Transcript()).ask(models, request)


def events(*each):
    return b"".join(b"data: %b\n\n" % msgspec.json.encode(event) for event in each)


def frames(*deltas, finish="stop"):
    choices = [{"delta": delta} for delta in deltas] + [{"finish_reason": finish}]
    return events(*({"choices": [choice]} for choice in choices))


def calls(*named):
    """A scripted turn that calls tools, each given as its name and its arguments."""
    return {"toolCalls": [{"name": name, "arguments": arguments} for name, arguments in named]}


def tool_results(request):
    return [message.content for message in request.messages if message.role == "tool"]


@asynccontextmanager
async def agent_lab(nursery, flows, model_script, *, endpoint=None, shop=None, **options):
    """An engine whose default model is a simulated one behind a socket. Yields the lab and that model."""
    model = RecordingModel(model_script)
    named = {"default": ModelSettings(base_url=await nursery.start(serve_model, model), **endpoint or {})}
    settings = Settings(models=named, mcp_servers={"shop": shop} if shop else {})
    async with open_lab(flows, settings=settings, **options) as lab:
        yield lab, model


@asynccontextmanager
async def lab_at(url, flows, *, endpoint=None, **options):
    settings = Settings(models={"default": ModelSettings(base_url=url, **endpoint or {})})
    async with open_lab(flows, settings=settings, **options) as lab:
        yield lab
