"""Which endpoint answers to which name.

A flow names a model and the operator says what that name is, so a definition holds no address and no key.
Once any model is named in the settings, an unknown name is an error: a prompt meant for a private model must
not go to the default one.
"""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args
from urllib.parse import urlsplit

from msgspec import Struct

from trioflow.core.state.messages import Turn
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput
from trioflow.models.interface import Emit, ModelError, ModelRequest

if TYPE_CHECKING:
    from trioflow.models.endpoint import ModelEndpoint

DEFAULT_MODEL = "default"
ApiName = Literal["chat", "responses", "anthropic"]
_OPENAI_HOST = "api.openai.com"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    base_url: str
    api: ApiName | None = None
    """The protocol. By default it is chat completions, and Responses at OpenAI's own address."""
    model: str | None = None
    """The endpoint's own name for the model. Without it, the name in the flow is sent."""
    api_key: str | None = None
    api_key_env: str | None = None
    api_key_header: str | None = None
    """The header that carries the bare key, in place of the protocol's own."""
    headers: dict[str, str] = {}
    max_concurrent_calls: int = 256
    stall_timeout_seconds: float = 300
    response_format: bool = True
    """Whether to ask the endpoint to enforce an answer's JSON Schema."""
    stream_options: bool = True
    """Whether to send `stream_options`, with which chat completions report usage."""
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
        if self.parameters.get("n") not in (None, 1):
            raise InvalidInput("A turn has one answer, so a model's parameters cannot set n above 1")
        if self.api not in (None, *get_args(ApiName)):
            raise InvalidInput(unknown("api", str(self.api), get_args(ApiName)))
        for name in (*self.headers, *filter(None, [self.api_key_header])):
            if not _HEADER_NAME.fullmatch(name):
                raise InvalidInput(f"{name!r} cannot be the name of a header")
        for name, value in self.headers.items():
            if not (isinstance(value, str) and fits_a_header(value)):
                raise InvalidInput(f"A model's header {name!r} must be one line of ASCII text")

    @property
    def api_in_use(self) -> ApiName:
        # OpenAI's regional addresses are subdomains, such as eu.api.openai.com.
        at_openai = f".{urlsplit(self.base_url).hostname}".endswith(f".{_OPENAI_HOST}")
        return self.api or ("responses" if at_openai else "chat")

    def __repr__(self) -> str:
        return f"ModelSettings(host={urlsplit(self.base_url).hostname!r}, model={self.model!r}, ...)"


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


class Models:
    """A `Model` that hands each request to the endpoint that it names. Close it to drop the connections."""

    def __init__(self, named: Mapping[str, ModelSettings] | None = None) -> None:
        self._named = dict(named or {})
        self._endpoints: dict[str, ModelEndpoint] = {}

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        name = (request.model if self._named else None) or DEFAULT_MODEL
        if name not in self._endpoints:
            from trioflow.models.endpoint import ModelEndpoint

            usual_name = name if name in self._named else os.environ.get("OPENAI_MODEL")
            self._endpoints[name] = ModelEndpoint(self._settings_of(name), usual_name)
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
        try:
            return ModelSettings(base_url=(base_url or f"https://{_OPENAI_HOST}/v1").strip(), api_key=api_key)
        except InvalidInput as error:
            raise ModelError(f"OPENAI_BASE_URL is wrong. {error}", retryable=False) from None

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.aclose()
