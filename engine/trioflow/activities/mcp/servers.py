"""Tools on MCP servers that the operator named. A definition picks a server by name and never starts one.

Each server is connected on first use and then shared by all calls. The connection lives in a task of its
own, so a server that dies takes down only the calls in flight, and the next call connects again.
"""

import importlib.metadata
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from msgspec import Struct

from trioflow.activities.http.request import is_refusal
from trioflow.activities.mcp.settings import McpServerSettings
from trioflow.activities.mcp.transports import (
    CONNECT_TIMEOUT_SECONDS,
    Program,
    http_responses,
    over_http,
    over_stdio,
)
from trioflow.http_responses import never_connected
from trioflow.json_input import LONE_SURROGATE
from trioflow.models.interface import ToolSchema
from trioflow.variables import MAX_VALUE_BYTES

if TYPE_CHECKING:
    import httpx2
    from mcp import Client
    from mcp.types import CallToolResult, ListToolsResult, Tool

T = TypeVar("T")
MAX_LISTING_PAGES = 100
IDEMPOTENCY_KEY_META = "trioflow/idempotencyKey"
_logger = logging.getLogger("trioflow")


class McpTool(Struct, frozen=True):
    schema: ToolSchema
    idempotent: bool
    read_only: bool = False


class McpError(Exception):
    """With `outcome_unknown` the tool may have acted, and with `refused` the server would not call it.

    With neither, the call never reached the server.
    """

    outcome_unknown = False
    refused = False


class McpRefused(McpError):
    refused = True


class McpConnectionLost(McpError):
    """The call was sent and no usable answer came."""

    outcome_unknown = True


class McpToolError(McpError):
    """The tool itself said that it failed, in words for the model. It may have done part of its work."""

    outcome_unknown = True


class _SessionEnded(McpRefused):
    pass


class _Connection:
    client: "Client"

    def __init__(self) -> None:
        self.users = 0
        self.is_retired = False
        """It takes no new request, and closes once those under way have had their own answers."""
        self.closed = trio.Event()
        self.program = Program()

    def close_if_unused(self) -> None:
        if self.is_retired and not self.users:
            self.closed.set()


class McpServers:
    """Connections live in `nursery`; cancelling it closes them and stops the programs."""

    def __init__(
        self,
        named: Mapping[str, McpServerSettings],
        nursery: trio.Nursery,
        max_value_bytes: int = MAX_VALUE_BYTES,
    ) -> None:
        self._named = named
        self._nursery = nursery
        # A message may hold its result twice, the second time as indented JSON inside escaped text.
        self._max_message_bytes = 8 * max(max_value_bytes, MAX_VALUE_BYTES)
        self._connections: dict[str, _Connection] = {}
        self._connecting: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    async def tools(self, server: str) -> list[McpTool]:
        tools: list[McpTool] = []
        cursor = None

        async def next_page(client: "Client") -> "ListToolsResult":
            return await client.list_tools(cursor=cursor)

        for _ in range(MAX_LISTING_PAGES):
            page = await self._ask(server, next_page)
            tools += map(_described, page.tools)
            if not (cursor := page.next_cursor):
                return tools
        raise McpError(f"The MCP server {server!r} lists more than {MAX_LISTING_PAGES} pages of tools")

    async def call(self, server: str, tool: str, arguments: dict[str, Any], idempotency_key: str) -> Any:
        meta: Any = {IDEMPOTENCY_KEY_META: idempotency_key}
        result = await self._ask(server, lambda client: client.call_tool(tool, arguments, meta=meta))
        if result.is_error:
            raise McpToolError(_text_of(result))
        return _text_of(result) if result.structured_content is None else result.structured_content

    async def _ask(self, server: str, request: Callable[["Client"], Awaitable[T]]) -> T:
        try:
            return await self._ask_once(server, request)
        except _SessionEnded:
            return await self._ask_once(server, request)

    async def _ask_once(self, server: str, request: Callable[["Client"], Awaitable[T]]) -> T:
        connection = await self._connection(server)
        responses: list[httpx2.Response] = []
        collecting = http_responses.set(responses)
        connection.users += 1
        try:
            return await request(connection.client)
        except Exception as error:
            failure = _classified(server, error, responses)
            # Over HTTP each call has its own socket, so losing one says nothing of the others.
            is_lost = self._named[server].command and _is_closed(error)
            if is_lost or isinstance(failure, _SessionEnded):
                connection.is_retired = True
            raise failure from None
        finally:
            http_responses.reset(collecting)
            connection.users -= 1
            connection.close_if_unused()

    async def _connection(self, server: str) -> _Connection:
        async with self._connecting[server]:
            if (known := self._connections.get(server)) is not None:
                known.is_retired = known.is_retired or known.program.has_exited()
                if not known.is_retired:
                    return known
                known.close_if_unused()
            connection = self._connections[server] = await self._connect(server)
            return connection

    async def _connect(self, server: str) -> _Connection:
        if server not in self._named:
            known = ", ".join(sorted(self._named)) or "none"
            raise McpError(f"The settings have no MCP server named {server!r}; they have {known}")
        # The import takes a second, which would stall every stream.
        await trio.to_thread.run_sync(_import_mcp)
        try:
            with trio.fail_after(CONNECT_TIMEOUT_SECONDS):
                connection: _Connection = await self._nursery.start(self._hold, server)
        except Exception as error:
            raise McpError(f"Cannot connect to the MCP server {server!r}: {_cause(error)}") from None
        return connection

    async def _hold(self, server: str, task_status: trio.TaskStatus[_Connection]) -> None:
        from mcp import Client

        settings, connection, is_open = self._named[server], _Connection(), False
        transport = (
            over_http(settings.url, settings, self._max_message_bytes)
            if settings.url
            else over_stdio(settings, connection.program)
        )
        try:
            async with Client(transport) as connection.client:
                is_open = True
                task_status.started(connection)
                await connection.closed.wait()
        except Exception as error:
            if not is_open:
                raise
            connection.is_retired = True
            _logger.warning("The connection to the MCP server %r ended: %s", server, _cause(error))


def _is_closed(error: Exception) -> bool:
    from mcp.shared.exceptions import ConnectionClosedError

    return isinstance(error, ConnectionClosedError)


def _classified(server: str, error: Exception, responses: list["httpx2.Response"]) -> McpError:
    """One call can take several HTTP requests, and any of them that was not refused may have run the tool."""
    from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, PARSE_ERROR

    name, cause, code = f"The MCP server {server!r}", _cause(error), getattr(error, "code", None)
    # pydantic goes on to quote part of the message, and part of a password cannot be masked.
    cause = cause.partition(" [type=")[0]
    if code == PARSE_ERROR and ("hex escape" in cause or "undecodable text" in cause):
        cause = f"it has an invalid character. The usual cause is {LONE_SURROGATE}"
    if not responses and never_connected(error.__cause__):
        return McpError(f"{name} cannot be reached: {_cause(error.__cause__ or error)}")
    last = responses[-1] if responses else None
    if last is not None and last.is_error:
        cause = f"HTTP {last.status_code}, {cause}"
    if last is not None and all(is_refusal(each.status_code) for each in responses) and not _is_closed(error):
        # The specification has 404 for a session that has ended, and many servers send 400.
        has_ended = "mcp-session-id" in last.request.headers and last.status_code in (400, 404)
        kind = _SessionEnded if has_ended and code != INVALID_PARAMS else McpRefused
        return kind(f"{name} refused the request: {cause}")
    if code in (INVALID_PARAMS, METHOD_NOT_FOUND) and all(each.is_success for each in responses):
        return McpRefused(f"{name} refused the request: {cause}")
    return McpConnectionLost(f"{name} gave no usable answer: {cause}")


def _described(tool: "Tool") -> McpTool:
    hints = tool.annotations
    read_only = bool(hints and hints.read_only_hint)
    idempotent = read_only or bool(hints and hints.idempotent_hint)
    return McpTool(ToolSchema(tool.name, tool.description or "", tool.input_schema), idempotent, read_only)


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


@cache
def _import_mcp() -> None:
    """Another package may have brought an older mcp, since the floor binds only with trioflow's extra."""
    advice = "Install it with: pip install 'mcp>=2.4,<3'"
    try:
        version = importlib.metadata.version("mcp")
    except importlib.metadata.PackageNotFoundError:
        raise McpError(f"MCP tools need the mcp package. {advice}") from None
    if tuple(map(int, version.split(".")[:2])) < (2, 4):
        raise McpError(f"MCP tools need a newer mcp package than {version}. {advice}")
    importlib.import_module("mcp")
