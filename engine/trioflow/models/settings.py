"""Which endpoint answers to which name.

A flow names a model and the operator says what that name is, so a definition holds no address and no key.
Once any model is named in the settings, an unknown name is an error: a prompt meant for a private model must
not go to the default one.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec import Struct

from trioflow.core.conversation import Turn
from trioflow.errors import InvalidInput
from trioflow.models.interface import Emit, ModelError, ModelRequest

if TYPE_CHECKING:
    from trioflow.models.endpoint import ModelEndpoint

DEFAULT_MODEL = "default"


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    base_url: str
    model: str | None = None
    """The endpoint's own name for the model. Without it, the name in the flow is sent."""
    api_key: str | None = None
    api_key_env: str | None = None
    max_concurrent_calls: int = 256
    stall_timeout_seconds: float = 300
    response_format: bool = True
    """Whether the endpoint takes `response_format` with a JSON Schema."""
    stream_options: bool = True
    """Whether it takes `stream_options`, which asks for usage."""
    parameters: dict[str, Any] = {}
    """Further fields of every request, such as `temperature`."""

    def __post_init__(self) -> None:
        address = urlsplit(self.base_url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InvalidInput("A model's base URL needs a scheme and a host, as in http://127.0.0.1:8080/v1")
        if self.max_concurrent_calls < 1 or self.stall_timeout_seconds <= 0:
            raise InvalidInput("A model's max_concurrent_calls and stall_timeout_seconds must be above zero")
        if self.api_key and self.api_key_env:
            raise InvalidInput("Give a model either api_key or api_key_env, not both")

    def __repr__(self) -> str:
        return f"ModelSettings(host={urlsplit(self.base_url).hostname!r}, model={self.model!r}, ...)"


class Models:
    """A `Model` that hands each request to the endpoint that it names. Close it to drop the connections."""

    def __init__(self, named: Mapping[str, ModelSettings] | None = None) -> None:
        self._named = dict(named or {})
        self._endpoints: dict[str, ModelEndpoint] = {}

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        name = (request.model if self._named else None) or DEFAULT_MODEL
        if name not in self._endpoints:
            from trioflow.models.endpoint import ModelEndpoint

            self._endpoints[name] = ModelEndpoint(self._settings_of(name))
        return await self._endpoints[name].complete(request, on_text, on_thinking)

    def _settings_of(self, name: str) -> ModelSettings:
        if name in self._named:
            return self._named[name]
        if name != DEFAULT_MODEL:
            known = ", ".join(sorted(self._named))
            raise ModelError(f"The settings have no model named {name!r}, only {known}", retryable=False)
        base_url, api_key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
        if not base_url and not api_key:
            raise ModelError(
                "No model is configured. Set OPENAI_BASE_URL and OPENAI_API_KEY, or add a model named "
                f"{DEFAULT_MODEL!r} to the settings. `trioflow mock-llm` serves a simulated one.",
                retryable=False,
            )
        model = os.environ.get("OPENAI_MODEL")
        try:
            return ModelSettings(
                base_url=(base_url or "https://api.openai.com/v1").strip(),
                api_key=api_key,
                parameters={"model": model} if model else {},
            )
        except InvalidInput as error:
            raise ModelError(f"OPENAI_BASE_URL is wrong. {error}", retryable=False) from None

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.aclose()
