"""The operator's settings, from Python or from a `trioflow.toml`."""

import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec import Struct

from trioflow.activities.mcp.settings import McpServerSettings
from trioflow.core.limits import Limits
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow.events.contract import EVENT_TYPES
from trioflow.models.settings import ModelSettings

SETTINGS_FILE_NAME = "trioflow.toml"
Seconds = Annotated[float, msgspec.Meta(gt=0)]


class WebhookSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """No error quotes `url` or `secret_env`, since either may have been given a secret."""

    url: str
    events: tuple[str, ...]
    secret_env: str
    name: str | None = None
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=600)] = 15.0
    max_backlog: Annotated[int, msgspec.Meta(ge=1)] = 100_000

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_url = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url or not self.url.isprintable() or " " in self.url:
            raise ValueError("a webhook's `url` must be an http:// or https:// URL, without spaces")
        if not re.fullmatch(r"(?!whsec_)[A-Za-z_][A-Za-z0-9_]*", self.secret_env):
            raise ValueError(
                "`secret_env` must be the name of the environment variable that holds the secret"
            )
        if self.name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", self.name):
            raise ValueError("a webhook's `name` is 1 to 100 of A-Z, a-z, 0-9 and, past the first, `_.-`")
        if not self.events:
            raise ValueError("a webhook needs one or more `events`, such as human_confirm or flow_failed")
        for event_type in self.events:
            if event_type not in EVENT_TYPES:
                raise ValueError(unknown("event", event_type, EVENT_TYPES))
            if event_type == "flow_heartbeat":
                raise ValueError("flow_heartbeat is not stored, so a webhook cannot have it")

    @property
    def _place(self) -> SplitResult:
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2])

    @property
    def origin(self) -> str:
        """All of the URL that may be shown. Many services put a token in the path."""
        return f"{self._place.scheme}://{self._place.netloc}"

    @property
    def key(self) -> str:
        """The name that its backlog is stored under."""
        return self.name or f"webhook-{sha256(self._place.geturl().encode()).hexdigest()[:8]}"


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
    webhooks: tuple[WebhookSettings, ...] = ()
    server: dict[str, Any] = {}
    """Read and checked by the server."""

    def __post_init__(self) -> None:
        keys = [each.key for each in self.webhooks]
        if len(set(keys)) < len(keys):
            raise ValueError("two webhooks have the same `name`, or the same `url` and no `name`")


def read_settings(path: Path) -> Settings:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Settings)
    except (msgspec.DecodeError, OSError, UnicodeError) as error:
        raise InvalidInput(f"{path}: {error}") from None
