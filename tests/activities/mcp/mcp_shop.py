"""An MCP server for the tests. With the argument `http` it prints its port and serves Streamable HTTP."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

shop = MCPServer("shop", log_level="ERROR")


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: str) -> dict[str, int]:
    """Count an item."""
    if item != "茶":
        raise ToolError(f"We do not sell {item}")
    return {"count": 3}


@shop.tool(structured_output=False)
def order(item: str, ctx: Context) -> str:
    """Order an item."""
    return f"{item} ordered under {ctx.request_context.meta['trioflow/idempotencyKey']}"


@shop.tool(structured_output=False)
def environment() -> str:
    return " ".join(os.environ)


@shop.tool()
def catalogue(length: int) -> dict[str, str]:
    return {"text": "茶" * length}


@shop.tool()
def process_id() -> int:
    return os.getpid()


@shop.tool()
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(shop.streamable_http_app(), log_level="error")).run([listener])
    else:
        shop.run()
