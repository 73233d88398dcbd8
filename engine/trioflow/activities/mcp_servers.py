"""Tools on MCP servers that the operator named. A definition picks a server by name and never starts one.

Each server is connected on first use and then shared by all calls. The connection lives in a task of its
own, so a server that dies takes down only the calls in flight, and the next call connects again.
"""

import importlib
import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import trio
from msgspec import Struct

from trioflow.errors import InvalidInput
from trioflow.models.interface import ToolSchema

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult, Tool

CONNECT_TIMEOUT_SECONDS = 60
MAX_LISTING_PAGES = 100
IDEMPOTENCY_KEY_META = "trioflow/idempotencyKey"
_logger = logging.getLogger("trioflow")


class McpServerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A program to talk to over stdio (`command`), or a Streamable HTTP endpoint (`url`)."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    """Added to the few harmless variables, such as PATH, that the program inherits."""
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    token_env: str | None = None
    """The environment variable that holds a bearer token."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise InvalidInput("An MCP server needs either a command or a url")
        if (self.env or self.cwd) if self.url else (self.headers or self.token_env):
            raise InvalidInput(
                "An MCP server's env and cwd go with command, and headers and token_env with url"
            )

    def __repr__(self) -> str:
        return f"McpServerSettings({'url' if self.url else 'command'}=...)"


class McpTool(Struct, frozen=True):
    schema: ToolSchema
    idempotent: bool


class McpError(Exception):
    """The call was not made, or the server said that it failed."""


class McpConnectionLost(McpError):
    """The call was sent and no answer came, so it may have taken effect."""


class _Connection(Struct):
    client: "Client"
    closed: trio.Event


class McpServers:
    """Connections live in `nursery`; cancelling it closes them and stops the programs."""

    def __init__(self, named: Mapping[str, McpServerSettings], nursery: trio.Nursery) -> None:
        self._named = named
        self._nursery = nursery
        self._connections: dict[str, _Connection] = {}
        self._connecting: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    async def tools(self, server: str) -> list[McpTool]:
        tools: list[McpTool] = []
        cursor = None
        for _ in range(MAX_LISTING_PAGES):
            async with self._client(server) as client:
                page = await client.list_tools(cursor=cursor)
            tools += map(_described, page.tools)
            if not (cursor := page.next_cursor):
                return tools
        raise McpError(f"The MCP server {server!r} lists more than {MAX_LISTING_PAGES} pages of tools")

    async def call(self, server: str, tool: str, arguments: dict[str, Any], idempotency_key: str) -> Any:
        meta: Any = {IDEMPOTENCY_KEY_META: idempotency_key}
        async with self._client(server) as client:
            result = await client.call_tool(tool, arguments, meta=meta)
        if result.is_error:
            raise McpError(_text_of(result))
        return _text_of(result) if result.structured_content is None else result.structured_content

    @asynccontextmanager
    async def _client(self, server: str) -> AsyncIterator["Client"]:
        async with self._connecting[server]:
            if server not in self._connections or self._connections[server].closed.is_set():
                self._connections[server] = await self._connect(server)
        connection = self._connections[server]
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        try:
            yield connection.client
        except ConnectionClosedError as error:
            # Over HTTP each call has its own connection, and the others may be well.
            if self._named[server].command:
                connection.closed.set()
            raise McpConnectionLost(f"The MCP server {server!r} gave no answer: {error}") from None
        except Exception as error:
            if isinstance(error, SessionNotFoundError):
                connection.closed.set()
            raise McpError(f"A request to the MCP server {server!r} failed: {_cause(error)}") from None

    async def _connect(self, server: str) -> _Connection:
        if server not in self._named:
            known = ", ".join(sorted(self._named)) or "none"
            raise McpError(f"The settings have no MCP server named {server!r}; they have {known}")
        try:
            # The import takes a second, which would stall every stream.
            await trio.to_thread.run_sync(importlib.import_module, "mcp")
        except ImportError:
            raise McpError("MCP tools need the mcp package: pip install 'trioflow[mcp]'") from None
        try:
            with trio.fail_after(CONNECT_TIMEOUT_SECONDS):
                connection: _Connection = await self._nursery.start(_hold, server, self._named[server])
        except Exception as error:
            raise McpError(f"Cannot connect to the MCP server {server!r}: {_cause(error)}") from None
        return connection


async def _hold(server: str, settings: McpServerSettings, task_status: trio.TaskStatus[_Connection]) -> None:
    connection = None
    try:
        async with AsyncExitStack() as stack:
            connection = _Connection(await _open(settings, stack), trio.Event())
            task_status.started(connection)
            await connection.closed.wait()
    except Exception as error:
        if connection is None:
            raise
        connection.closed.set()
        _logger.warning("The connection to the MCP server %r ended: %s", server, _cause(error))


async def _open(settings: McpServerSettings, stack: AsyncExitStack) -> "Client":
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    if settings.url is None:
        program, *arguments = settings.command
        parameters = StdioServerParameters(
            command=program, args=arguments, env=settings.env, cwd=settings.cwd
        )
        return await stack.enter_async_context(Client(parameters))
    logging.getLogger(streamable_http_client.__module__).addFilter(_is_above_debug)
    headers = dict(settings.headers)
    if settings.token_env:
        if not (token := os.environ.get(settings.token_env, "").strip()):
            raise McpError(f"its token should be in {settings.token_env}, which is not set")
        headers["Authorization"] = f"Bearer {token}"
    # The activity's own timeout bounds a call.
    timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=timeout))
    transport = streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)
    return await stack.enter_async_context(Client(transport))


def _is_above_debug(record: logging.LogRecord) -> bool:
    """The transport's debug lines quote whole messages, and an argument may be a password."""
    return record.levelno > logging.DEBUG


def _described(tool: "Tool") -> McpTool:
    hints = tool.annotations
    idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
    return McpTool(ToolSchema(tool.name, tool.description or "", tool.input_schema), idempotent)


def _text_of(result: "CallToolResult") -> str:
    """A tool's message to a model can hold only text, so anything else is named and left out."""
    parts = (getattr(part, "resource", part) for part in result.content)
    return "\n".join(
        getattr(part, "text", None) or f"[{getattr(part, 'uri', None) or part.type} is not text]"
        for part in parts
        if getattr(part, "text", None) != ""
    )


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
