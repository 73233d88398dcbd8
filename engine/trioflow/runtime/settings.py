"""The operator's settings, from Python or from a `trioflow.toml`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from trioflow.activities.mcp.settings import McpServerSettings
from trioflow.core.limits import Limits
from trioflow.errors import InvalidInput
from trioflow.models.settings import ModelSettings

SETTINGS_FILE_NAME = "trioflow.toml"
Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    public_url: str | None = None
    """How links to files begin. By default, the address that the server listens on."""
    allowed_hosts: tuple[str, ...] = ()
    heartbeat_seconds: Seconds = 5.0
    token_wait_seconds: Annotated[float, msgspec.Meta(ge=0, le=5)] = 0.05
    """The longest that a token waits for others, to share a commit with them."""
    lease_seconds: Annotated[float, msgspec.Meta(ge=1)] = 10.0
    """On PostgreSQL, how long a silent node keeps its instances."""
    limits: Limits = Limits()
    models: dict[str, ModelSettings] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    server: dict[str, Any] = {}
    """Read and checked by the server."""


def read_settings(path: Path) -> Settings:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Settings)
    except (msgspec.DecodeError, OSError, UnicodeError) as error:
        raise InvalidInput(f"{path}: {error}") from None
