"""One model's settings: its address, protocol, key and limits."""

import math
import re
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from msgspec import Struct

from trioflow.core.state.messages import DEFAULT_MODEL as DEFAULT_MODEL
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput

ApiName = Literal["chat", "responses", "anthropic"]
OPENAI_HOST = "api.openai.com"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Prices(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """For a million tokens. Cached tokens that have no price of their own are charged as `input`."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for price in (self.input, self.output, self.cached_input or 0, self.cache_write or 0):
            if not (isinstance(price, int | float) and 0 <= price < math.inf):
                raise InvalidInput(f"A model's price must be a number of zero or more, and one is {price!r}")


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
    prices: Prices | None = None
    """Without them, the cost of its calls is unknown."""

    def __post_init__(self) -> None:
        address = urlsplit(self.base_url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InvalidInput("A model's base URL needs a scheme and a host, as in http://127.0.0.1:8080/v1")
        if self.max_concurrent_calls < 1 or self.stall_timeout_seconds <= 0:
            raise InvalidInput("A model's max_concurrent_calls and stall_timeout_seconds must be above zero")
        if not isinstance(self.prices, Prices | None):
            raise InvalidInput("A model's prices must be a `trioflow.Prices`")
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
        at_openai = f".{urlsplit(self.base_url).hostname}".endswith(f".{OPENAI_HOST}")
        return self.api or ("responses" if at_openai else "chat")

    def __repr__(self) -> str:
        return f"ModelSettings(host={urlsplit(self.base_url).hostname!r}, model={self.model!r}, ...)"


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()
