"""The two ways to reach an MCP server, and what each knows that the SDK's errors leave out."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from trioflow.activities.mcp.settings import McpServerSettings
from trioflow.http_responses import unwinding

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT_SECONDS = 60

http_responses: ContextVar["list[httpx2.Response] | None"] = ContextVar("http_responses", default=None)
"""A caller sets a list here to collect the responses to its own requests."""


class Program:
    """The SDK raises the same error for a program that died during a call and for one that died earlier."""

    output: Any = None

    def has_exited(self) -> bool:
        return self.output is not None and not self.output.statistics().open_send_streams


@asynccontextmanager
async def over_stdio(settings: McpServerSettings, program: Program) -> AsyncIterator[Any]:
    from mcp import StdioServerParameters, stdio_client

    command, *arguments = settings.command
    parameters = StdioServerParameters(command=command, args=arguments, env=settings.env, cwd=settings.cwd)
    async with stdio_client(parameters) as streams:
        program.output = streams[0]
        yield streams


@asynccontextmanager
async def over_http(url: str, settings: McpServerSettings, max_message_bytes: int) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    from trioflow.proxies import async_client

    logging.getLogger(streamable_http_client.__module__).addFilter(_is_above_debug)
    headers = dict(settings.headers)
    if settings.token_env:
        if not (token := os.environ.get(settings.token_env, "").strip()):
            raise LookupError(f"its token should be in {settings.token_env}, which is not set")
        headers["Authorization"] = f"Bearer {token}"
    # The activity's own timeout bounds a call.
    timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)
    hooks = [_collect, partial(_limit, max_message_bytes)]
    async with (
        async_client(headers=headers, timeout=timeout, event_hooks={"response": hooks}) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=max_message_bytes, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _collect(response: "httpx2.Response") -> None:
    """The SDK's errors drop the HTTP status. It sends each request in its caller's context."""
    if (responses := http_responses.get()) is not None and not response.is_redirect:
        responses.append(response)


async def _limit(max_bytes: int, response: "httpx2.Response") -> None:
    """The SDK limits each event of a stream, and reads any other reply whole. Bytes count once unpacked."""
    import httpx2

    if response.is_success and response.headers.get("content-type", "").lower().startswith(
        "text/event-stream"
    ):
        return
    unlimited = response.aiter_bytes

    async def limited(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        size_bytes = 0
        async with unwinding(unlimited(chunk_size)) as pieces:
            async for piece in pieces:
                if (size_bytes := size_bytes + len(piece)) > max_bytes:
                    raise httpx2.StreamError(f"it is larger than the limit of {max_bytes:,} bytes")
                yield piece

    response.aiter_bytes = limited  # type: ignore[method-assign,assignment]


def _is_above_debug(record: logging.LogRecord) -> bool:
    """The transport's debug lines quote whole messages, and an argument may be a password."""
    return record.levelno > logging.DEBUG
