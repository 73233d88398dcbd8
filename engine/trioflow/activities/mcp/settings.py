"""How the operator names an MCP server."""

from msgspec import Struct

from trioflow.errors import InvalidInput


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
