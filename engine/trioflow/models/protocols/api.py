"""What the endpoint needs from a protocol: how to write a request, and how to read the reply."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from trioflow.models.interface import ModelError, ModelRequest
from trioflow.models.protocols.reader import ReplyReader
from trioflow.models.settings import ModelSettings


class OptionalField(NamedTuple):
    """A field of a request that improves the turn, and that the turn can do without."""

    path: tuple[str, ...]
    value: Any


class Api(ABC):
    @abstractmethod
    def path(self, base_path: str) -> str: ...

    def headers(self) -> dict[str, str]:
        return {}

    def key_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    @abstractmethod
    def body(self, request: ModelRequest, parameters: dict[str, Any]) -> dict[str, Any]:
        """All but `model`, `stream` and the optional fields."""

    @abstractmethod
    def optional_fields(self, request: ModelRequest, settings: ModelSettings) -> list[OptionalField]: ...

    @abstractmethod
    def answer_format(self, schema: dict[str, Any]) -> OptionalField | None:
        """The field that has the endpoint enforce this schema, if it can."""

    @abstractmethod
    def reader(self, request: ModelRequest, body: dict[str, Any]) -> ReplyReader: ...


def with_field(body: dict[str, Any], path: tuple[str, ...], value: Any) -> dict[str, Any]:
    """A copy, since nested objects belong to the settings."""
    key, *rest = path
    inner = body.get(key)
    if rest:
        value = with_field(inner if isinstance(inner, dict) else {}, tuple(rest), value)
    return {**body, key: value}


def has_field(body: Any, path: tuple[str, ...]) -> bool:
    return not path or (isinstance(body, dict) and path[0] in body and has_field(body[path[0]], path[1:]))


def unsendable(part: dict[str, Any], api: str) -> ModelError:
    return ModelError(
        f'cannot be sent this {part.get("type")!r} part with api = "{api}"; it needs api = "chat"',
        retryable=False,
    )
