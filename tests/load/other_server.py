"""A server with none of trioflow in it, whose capacity and stalls are set by sleeps.

It runs on uvicorn and Starlette, and the SDKs of AG-UI and OpenAI write its events.
"""

import asyncio
import heapq
import socket
import threading
import time

import uvicorn
from ag_ui import core
from ag_ui.encoder import EventEncoder
from openai.types.chat import ChatCompletionChunk
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

WORDS = ["A ", "river ", "runs."]


class OtherServer:
    def __init__(self, *, seconds=0.03, seats=1000, freeze=None, truncate=()):
        """A reply holds a seat for `seconds`. `freeze` is a time after the first request, and a length."""
        self.seconds, self.freeze, self.truncate = seconds, freeze, truncate
        self.requests, self.arrivals = [], []
        self.has_begun = threading.Event()
        self._seats_free_at = [0.0] * seats
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        routes = {"/v1/chat/completions": self._chat, "/agent/": self._agent}
        app = Starlette(routes=[Route(*each, methods=["POST"]) for each in routes.items()])
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    async def _admit(self, request):
        body = await request.json()
        if self.freeze and not self.requests:
            # A blocking sleep stops the whole event loop.
            asyncio.get_running_loop().call_later(self.freeze[0], time.sleep, self.freeze[1])
        self.has_begun.set()
        self.requests.append((request.headers, body))
        self.arrivals.append(time.monotonic())
        begins = max(time.monotonic(), self._seats_free_at[0])
        heapq.heapreplace(self._seats_free_at, begins + self.seconds)
        return body, self._words(begins), len(self.requests) not in self.truncate

    async def _words(self, begins):
        for position, word in enumerate(WORDS, 1):
            await asyncio.sleep(begins + self.seconds * position / len(WORDS) - time.monotonic())
            yield word

    async def _chat(self, request):
        body, words, is_whole = await self._admit(request)

        def chunk(delta, finish_reason=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            fields = {"id": "c", "created": 0, "model": body["model"], "object": "chat.completion.chunk"}
            return ChatCompletionChunk(choices=choices, **fields).model_dump_json()

        async def events():
            yield chunk({"role": "assistant", "content": ""})
            async for word in words:
                yield chunk({"content": word})
            if is_whole:
                yield chunk({}, "stop")
                yield "[DONE]"

        return EventSourceResponse(events())

    async def _agent(self, request):
        body, words, is_whole = await self._admit(request)
        given, encoder = core.RunAgentInput.model_validate(body), EventEncoder()
        ids = {"thread_id": given.thread_id, "run_id": given.run_id}

        async def events():
            yield encoder.encode(core.RunStartedEvent(**ids))
            yield encoder.encode(core.TextMessageStartEvent(message_id="m"))
            async for word in words:
                yield encoder.encode(core.TextMessageContentEvent(message_id="m", delta=word))
            yield encoder.encode(core.TextMessageEndEvent(message_id="m"))
            if is_whole:
                yield encoder.encode(core.RunFinishedEvent(**ids))

        return StreamingResponse(events(), media_type=encoder.get_content_type())
