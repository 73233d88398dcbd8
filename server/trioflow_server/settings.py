"""The `[server]` table of the operator's settings."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from trioflow.core.limits import Positive
from trioflow.definition.durations import seconds
from trioflow.errors import InvalidInput
from trioflow.runtime.settings import Seconds

LogFormat = Literal["json", "text"]
LogLevel = Literal["debug", "info", "warning", "error", "DEBUG", "INFO", "WARNING", "ERROR"]
Origin = Annotated[str, msgspec.Meta(pattern=r"^https?://[^/*\s]+/?$")]


def period_seconds(text: str) -> float:
    """A bare `30` is refused here: whoever means days would lose a month of instances to seconds."""
    if text.strip().replace(".", "").isdecimal():
        raise InvalidInput(f"Give {text} a unit, as in {text}d, {text}h, {text}m or {text}s.")
    return seconds(text)


class ServerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    cors_origins: tuple[Origin, ...] = ()
    tls_certificate: str | None = None
    tls_key: str | None = None
    retention: str | None = None
    """How long an instance is kept after its end, such as `30d`. By default, for ever."""
    keep_alive_seconds: Seconds = 15.0
    """Between the comments on an idle stream, and between checks that its token still stands."""
    idle_seconds: Seconds = 75.0
    """A connection with no request is closed after this. Proxies commonly keep theirs for 60."""
    stall_seconds: Seconds = 30.0
    """A client that takes nothing, or sends none of the body that it promised, is dropped after this."""
    shutdown_seconds: Seconds = 10.0
    websocket_commands: Positive = 256
    """How many of one connection's commands are worked on at once."""
    verifications: Positive = 2
    """How many drafts are verified at once, each in a process of its own."""
    verify_seconds: Seconds = 10.0
    """The processor time of one such search."""
    log_format: LogFormat = "json"
    log_level: LogLevel | None = None
    """Of trioflow's own records. By default `info`, unless the skills have set one."""
    access_log: bool = False

    def __post_init__(self) -> None:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("`tls_certificate` and `tls_key` go together")
        if self.retention is not None:
            period_seconds(self.retention)


def read_server_settings(table: dict[str, Any]) -> ServerSettings:
    try:
        return msgspec.convert(table, ServerSettings)
    except (msgspec.ValidationError, InvalidInput) as error:
        raise InvalidInput(f"The [server] settings cannot be used: {error}") from None
