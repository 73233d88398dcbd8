"""What surrounds an instance's own variables: values that can be read, but are never written or stored."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from trioflow.definition.dates import zone_of
from trioflow.definition.expressions.compiling import SYSTEM_NAMES
from trioflow.errors import InvalidInput
from trioflow.variables.secrets.sealing import Sealer
from trioflow.variables.values import MAX_VALUE_BYTES, VariableError


class VariableContext(Struct):
    flow_id: str
    user: str
    secrets: Sealer
    system: Mapping[str, Any] = {}
    external: Mapping[str, Any] = {}
    runtime_only: Mapping[str, Any] = {}
    """Its text is guarded like a password."""
    max_value_bytes: int = MAX_VALUE_BYTES

    def __post_init__(self) -> None:
        for value in self.runtime_only.values():
            self.secrets.watch(value)


def check_timezone(name: str) -> None:
    try:
        zone_of(name)
    except InvalidInput as error:
        raise VariableError(str(error)) from None


class _SystemValues(Mapping[str, Any]):
    """Formats the time only if it is read."""

    def __init__(self, values: dict[str, Any], timezone: str | None) -> None:
        self._values = values
        self._timezone = timezone

    def __getitem__(self, name: str) -> Any:
        if name != "cTime":
            return self._values[name]
        zone = ZoneInfo(self._timezone) if self._timezone else UTC
        return datetime.fromtimestamp(self._values[name] // 1000, zone).strftime("%Y-%m-%d %H:%M:%S")

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def system_values(
    *,
    user: str,
    flow_id: str | None,
    chat_id: str | None,
    response_id: str,
    histories: list[Any],
    started_at_ms: int,
    timezone: str | None,
) -> Mapping[str, Any]:
    """`flow_id` is None for a flow that runs as a tool, which then has no `appId`."""
    in_order = (user, flow_id, chat_id, response_id, histories, started_at_ms)
    values = dict(zip(SYSTEM_NAMES, in_order, strict=True))
    if flow_id is None:
        del values["appId"]
    return _SystemValues(values, timezone)
