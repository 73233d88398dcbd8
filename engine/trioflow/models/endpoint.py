"""One model's endpoint, spoken to over HTTP in the protocol that its settings name.

The official clients would hide what an agent must know: whether a stream ended or broke off, and whether it
is moving or only sending keep-alives. This one makes a single attempt and says in its error whether another
is worth making. Retrying is the engine's job, where the wait survives a restart.
"""

import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import msgspec
import trio
from msgspec.structs import replace

from trioflow.core.state.messages import Turn
from trioflow.http_responses import retry_after_seconds, unwinding
from trioflow.json_input import explained
from trioflow.models.failures import worth_retrying
from trioflow.models.interface import DONE, Emit, ModelError, ModelRequest, Target
from trioflow.models.optional_fields import Refusal, Refusals, suspects
from trioflow.models.poller import Poller
from trioflow.models.protocols.anthropic import AnthropicMessages
from trioflow.models.protocols.api import Api, OptionalField, has_field, with_field
from trioflow.models.protocols.chat_completions import ChatCompletions
from trioflow.models.protocols.reader import MAX_TURN_CHARACTERS, ReplyReader
from trioflow.models.protocols.responses import Responses
from trioflow.models.schemas import tool_parameters
from trioflow.models.settings import DEFAULT_MODEL, ApiName, ModelSettings, fits_a_header
from trioflow.models.short_reads import short_reads
from trioflow.proxies import client_factory

CONNECT_TIMEOUT_SECONDS = 10
MAX_ERROR_BYTES = 4096
# The last event of the Responses API repeats the whole turn, where one character can take six bytes.
_MAX_FRAME_BYTES = 8 * MAX_TURN_CHARACTERS
# A connection can be used again only once its response has ended, normally straight after the last frame.
_END_OF_RESPONSE_SECONDS = 0.25
_STALL_SLACK = 0.01
_APIS: dict[ApiName, Api] = {
    "chat": ChatCompletions(),
    "responses": Responses(),
    "anthropic": AnthropicMessages(),
}
_SECRET_HEADER = re.compile("key|auth|token|secret|cookie|password", re.IGNORECASE)
_logger = logging.getLogger("trioflow")


class _InvalidRequest(ModelError):
    """A 400 or a 422, which an optional field may have caused."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message, retryable=False)
        self.complaint = complaint


class ModelEndpoint:
    """`usual_name` is sent as the model when neither the settings nor the activity give one."""

    def __init__(self, settings: ModelSettings, usual_name: str | None) -> None:
        self._settings = settings
        self._usual_name = settings.parameters.get("model") or usual_name
        self._api = api = _APIS[settings.api_in_use]
        base_url = httpx2.URL(settings.base_url)
        self._url = base_url.copy_with(path=api.path(base_url.path.rstrip("/")))
        self._host = self._url.netloc.decode()
        self._calls = trio.CapacityLimiter(settings.max_concurrent_calls)
        self._refusals = Refusals()
        headers = httpx2.Headers({"Content-Type": "application/json", "Accept": "text/event-stream"})
        headers.update(api.headers())
        if key := _api_key_of(settings):
            headers.update(
                {settings.api_key_header: key} if settings.api_key_header else api.key_headers(key)
            )
        headers.update({name: value.strip() for name, value in settings.headers.items()})
        # The last word of "Bearer abc" is the secret.
        given = [
            value.split()[-1:] for name, value in settings.headers.items() if _SECRET_HEADER.search(name)
        ]
        self._secrets = sorted(filter(None, [key, *(word for words in given for word in words)]), key=len)
        timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)
        self._new_client = client_factory(
            headers=headers, timeout=timeout, verify=httpx2.create_ssl_context()
        )
        self._clients: list[httpx2.AsyncClient] = []
        self._idle_clients: list[httpx2.AsyncClient] = []
        self._poller = Poller()

    async def aclose(self) -> None:
        self._poller.close()
        for client in self._clients:
            await client.aclose()

    @asynccontextmanager
    async def _post(self, body: bytes) -> AsyncIterator[httpx2.Response]:
        """Each call has a client to itself, since a shared pool looks at all its connections at each call."""
        if self._idle_clients:
            client = self._idle_clients.pop()
        else:
            self._clients.append(client := self._new_client())
        try:
            async with client.stream("POST", self._url, content=body) as response:
                yield response
        finally:
            self._idle_clients.append(client)

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        named = None if request.model == DEFAULT_MODEL else request.model
        model = self._settings.model or named or self._usual_name or request.model
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        request.meter.target = Target(self._settings.api_in_use, self._url.host, port, model)
        tools = tuple(replace(tool, parameters=tool_parameters(tool.parameters)) for tool in request.tools)
        try:
            async with self._calls:
                return await self._negotiate(replace(request, model=model, tools=tools), on_text, on_thinking)
        except ModelError as error:
            reason = str(error)
            # Endpoints quote a wrong key back.
            for secret in reversed(self._secrets):
                reason = reason.replace(secret, "***")
            if model is None and isinstance(error, _InvalidRequest):
                reason += " (No model's name was sent. Set OPENAI_MODEL, or the activity's `model`.)"
            raise ModelError(
                f"The model {request.model or DEFAULT_MODEL!r} at {self._host} {reason}",
                retryable=error.retryable,
                retry_after_seconds=error.retry_after_seconds,
            ) from None

    async def _negotiate(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        """A field is taken to be refused only once the same request has been accepted without it."""
        body = self._api.body(request, self._settings.parameters) | {"model": request.model, "stream": True}
        answer_format = self._answer_format(request)
        wanted = self._api.optional_fields(request, self._settings)
        fields = [field for field in wanted if not has_field(body, field.path)]
        fields += filter(None, [answer_format])
        fields = [field for field in fields if self._refusals.allow(request.model, field)]
        dropped: list[Refusal] = []
        while True:
            reader = self._api.reader(request, body)
            try:
                return await self._stream(_encode(body, fields), dropped, reader, on_text, on_thinking)
            except _InvalidRequest as error:
                if not (suspected := suspects(error.complaint, request.model, fields, answer_format)):
                    raise
                dropped += suspected
                fields = [field for field in fields if all(field.path != each.path for each in suspected)]

    def _answer_format(self, request: ModelRequest) -> OptionalField | None:
        # The prompt states the schema too. A server that enforces a format leaves no room for a tool call,
        # and OpenAI takes only an object.
        schema = request.output_schema
        if schema and schema.get("type") == "object" and self._settings.response_format and not request.tools:
            return self._api.answer_format(schema)
        return None

    async def _stream(
        self, body: bytes, dropped: list[Refusal], reader: ReplyReader, on_text: Emit, on_thinking: Emit
    ) -> Turn:
        patience_seconds = self._settings.stall_timeout_seconds
        deadline = 0.0

        async def emit(thinking: str, text: str) -> None:
            if thinking:
                await on_thinking(thinking)
            if text:
                await on_text(text)

        def take(data: str) -> Awaitable[None]:
            nonlocal deadline
            try:
                progress = reader.add(data) if data and data != "[DONE]" else None
            except msgspec.DecodeError as error:
                problem = f"sent a frame that is not {reader.FRAME}: {explained(error, data)}"
                raise ModelError(problem, retryable=True) from None
            if progress:
                # Moving a deadline costs more than reading a token, so it moves in strides.
                if (due := trio.current_time() + patience_seconds) > deadline:
                    stall.deadline = deadline = due + patience_seconds * _STALL_SLACK
                thinking, text = progress
                if thinking:
                    return emit(thinking, text) if text else on_thinking(thinking)
                if text:
                    return on_text(text)
            elif reader.closed or data == "[DONE]":
                reader.closed = True
                stall.deadline = min(stall.deadline, trio.current_time() + _END_OF_RESPONSE_SECONDS)
            return DONE

        try:
            with trio.move_on_after(patience_seconds) as stall:
                reader.meter.may_be_billed = True
                async with self._post(body) as response:
                    if not response.is_success:
                        reader.meter.may_be_billed = False
                        raise await _error_of(response)
                    reader.meter.read = reader.used
                    self._remember(dropped)
                    async with unwinding(aiter(httpx2.EventSource(response, _MAX_FRAME_BYTES))) as frames:
                        with short_reads(response, take, self._poller):
                            async for frame in frames:
                                await take(frame.data)
            if stall.cancelled_caught and not (reader.ending or reader.closed):
                raise ModelError(f"sent no token for {patience_seconds:g} s", retryable=True)
        except httpx2.SSEError as error:
            raise ModelError(f"did not send a usable event stream: {error}", retryable=False) from None
        except httpx2.RequestError as error:
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                reader.meter.may_be_billed = False
            if not reader.ending:
                problem = "cannot be reached" if isinstance(error, httpx2.ConnectError) else "broke off"
                raise ModelError(f"{problem}: {str(error) or type(error).__name__}", retryable=True) from None
        last, turn = reader.flush(), reader.turn()
        await emit(*last)
        return turn

    def _remember(self, dropped: list[Refusal]) -> None:
        # The complaint stays out of the log, since it can quote the prompt.
        for refusal in filter(self._refusals.remember, dropped):
            _logger.warning(
                "The model %r at %s refuses `%s`%s, so it is left out from now on",
                refusal.model or DEFAULT_MODEL,
                self._host,
                ".".join(refusal.path),
                "" if refusal.value is None else " with this schema",
            )


def _encode(body: dict[str, Any], fields: list[OptionalField]) -> bytes:
    for field in fields:
        body = with_field(body, *field)
    return msgspec.json.encode({key: value for key, value in body.items() if value is not None})


def _api_key_of(settings: ModelSettings) -> str:
    key = (
        os.environ.get(settings.api_key_env, "") if settings.api_key_env else settings.api_key or ""
    ).strip()
    if settings.api_key_env and not key:
        raise ModelError(
            f"The model's key should be in {settings.api_key_env}, which is not set", retryable=False
        )
    if not fits_a_header(key):
        raise ModelError("The model's key has a character that cannot go in a header", retryable=False)
    return key


async def _error_of(response: httpx2.Response) -> ModelError:
    body = b""
    async with unwinding(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > MAX_ERROR_BYTES:
                break
    status, complaint = response.status_code, body.decode(errors="replace").strip()
    # Whole or not at all: a cut could leave half of a secret, which masking would not recognise.
    message = f"answered {status}: {complaint if len(body) <= MAX_ERROR_BYTES else response.reason_phrase}"
    retryable = worth_retrying(status, body, response.headers.get("x-should-retry"))
    if status in (400, 422) and not retryable:
        return _InvalidRequest(message, complaint)
    return ModelError(message, retryable=retryable, retry_after_seconds=retry_after_seconds(response.headers))
