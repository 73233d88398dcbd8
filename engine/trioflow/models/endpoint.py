"""One OpenAI-compatible endpoint, spoken to over HTTP.

The official client would hide what an agent must know: whether a stream ended or broke off, and whether it
is moving or only sending keep-alives. This one makes a single attempt and says in its error whether another
is worth making. Retrying is the engine's job, where the wait survives a restart.
"""

import os
from typing import Any

import httpx2
import msgspec
import trio

from trioflow.core.conversation import Turn
from trioflow.http_responses import retry_after_seconds, unwinding
from trioflow.models.chat_completions import TurnAssembler
from trioflow.models.interface import Emit, ModelError, ModelRequest
from trioflow.models.settings import DEFAULT_MODEL, ModelSettings

CONNECT_TIMEOUT_SECONDS = 10
MAX_ERROR_BYTES = 4096
# A connection can be used again only once its response has ended, which is normally straight after [DONE].
_END_OF_RESPONSE_SECONDS = 0.25


class ModelEndpoint:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._api_key = _api_key_of(settings)
        base_url = httpx2.URL(settings.base_url)
        self._url = base_url.copy_with(path=base_url.path.rstrip("/") + "/chat/completions")
        self._calls = trio.CapacityLimiter(settings.max_concurrent_calls)
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        if self._api_key:
            headers["Authorization"] = f"Bearer {self._api_key}"
        self._client = httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        try:
            async with self._calls:
                return await self._stream(request, on_text, on_thinking)
        except ModelError as error:
            # Endpoints quote a wrong key back.
            reason = str(error).replace(self._api_key, "***") if self._api_key else str(error)
            raise ModelError(
                f"The model {request.model or DEFAULT_MODEL!r} at {self._url.netloc.decode()} {reason}",
                retryable=error.retryable,
                retry_after_seconds=error.retry_after_seconds,
            ) from None

    async def _stream(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        assembler = TurnAssembler(request)
        patience_seconds = self._settings.stall_timeout_seconds
        try:
            with trio.move_on_after(patience_seconds) as stall:
                async with self._client.stream("POST", self._url, content=self._body(request)) as response:
                    if not response.is_success:
                        raise await _refusal(response)
                    async with unwinding(aiter(httpx2.EventSource(response))) as frames:
                        async for frame in frames:
                            if frame.data == "[DONE]":
                                assembler.finished = True
                                stall.relative_deadline = _END_OF_RESPONSE_SECONDS
                            elif frame.data and (delta := assembler.add(frame.data)):
                                stall.relative_deadline = patience_seconds
                                if delta.reasoning_content:
                                    await on_thinking(delta.reasoning_content)
                                if delta.content:
                                    await on_text(delta.content)
        except httpx2.SSEError as error:
            raise ModelError(f"did not send a usable event stream: {error}", retryable=False) from None
        except httpx2.RequestError as error:
            if not assembler.finished:
                problem = "cannot be reached" if isinstance(error, httpx2.ConnectError) else "broke off"
                raise ModelError(f"{problem}: {str(error) or type(error).__name__}", retryable=True) from None
        if stall.cancelled_caught and not assembler.finished:
            raise ModelError(f"sent no token for {patience_seconds:g} s", retryable=True)
        return assembler.turn()

    def _body(self, request: ModelRequest) -> bytes:
        settings = self._settings
        body: dict[str, Any] = dict(settings.parameters)
        if settings.stream_options:
            body["stream_options"] = {"include_usage": True}
        body["model"] = settings.model or request.model or body.get("model")
        body["messages"] = request.messages
        body["stream"] = True
        schema = request.output_schema
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        # The prompt states the schema too. A server that enforces a format leaves no room for a tool call,
        # and OpenAI takes only an object.
        elif schema and schema.get("type") == "object" and settings.response_format:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema},
            }
        return msgspec.json.encode({key: value for key, value in body.items() if value is not None})


def _api_key_of(settings: ModelSettings) -> str:
    key = (
        os.environ.get(settings.api_key_env, "") if settings.api_key_env else settings.api_key or ""
    ).strip()
    if settings.api_key_env and not key:
        raise ModelError(
            f"The model's key should be in {settings.api_key_env}, which is not set", retryable=False
        )
    if not (key.isascii() and key.isprintable()):
        raise ModelError("The model's key has a character that cannot go in a header", retryable=False)
    return key


async def _refusal(response: httpx2.Response) -> ModelError:
    body = b""
    async with unwinding(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > MAX_ERROR_BYTES:
                break
    # Whole or not at all: a cut could leave half of a secret, which masking would not recognise.
    detail = body.decode(errors="replace").strip() if len(body) <= MAX_ERROR_BYTES else response.reason_phrase
    status = response.status_code
    return ModelError(
        f"answered {status}: {detail}",
        retryable=status in (408, 409, 429) or status >= 500,
        retry_after_seconds=retry_after_seconds(response.headers) or 0,
    )
