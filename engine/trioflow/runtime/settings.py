"""The operator's settings, from Python or from a `trioflow.toml`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from trioflow.activities.mcp_servers import McpServerSettings
from trioflow.activities.model_settings import ModelSettings
from trioflow.errors import InvalidInput

SETTINGS_FILE_NAME = "trioflow.toml"
MIB = 1024 * 1024

Positive = Annotated[int, msgspec.Meta(gt=0)]
Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    value_bytes: Positive = 4 * MIB
    """Of a request body, a variable or an output."""
    upload_bytes: Positive = 100 * MIB
    child_depth: Positive = 16
    each_items: Positive = 10_000
    kept_signals: Positive = 1_000
    open_streams: Positive = 10_000
    executing_instances: Positive = 10_000
    waiting_starts: Annotated[int, msgspec.Meta(ge=0)] = 10_000
    """Starts that may wait their turn once `executing_instances` is reached."""
    waiting_commands: Positive = 1_000
    """For one instance and its descendants."""


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    public_url: str | None = None
    """How links to files begin. By default, the address that the server listens on."""
    allowed_hosts: tuple[str, ...] = ()
    heartbeat_seconds: Seconds = 5.0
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
