"""Which endpoint answers to which name.

A flow names a model and the operator says what that name is, so a definition holds no address and no key.
Once any model is named in the settings, an unknown name is an error: a prompt meant for a private model must
not go to the default one.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trioflow.core.state.messages import Turn
from trioflow.errors import InvalidInput
from trioflow.models.interface import Emit, ModelError, ModelRequest
from trioflow.models.settings import DEFAULT_MODEL, OPENAI_HOST, ModelSettings

if TYPE_CHECKING:
    from trioflow.models.endpoint import ModelEndpoint


class Models:
    """A `Model` that hands each request to the endpoint that it names. Close it to drop the connections."""

    def __init__(self, named: Mapping[str, ModelSettings] | None = None) -> None:
        self._named = dict(named or {})
        self._endpoints: dict[str, ModelEndpoint] = {}

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        request.meter.may_be_billed = False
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
            return ModelSettings(base_url=(base_url or f"https://{OPENAI_HOST}/v1").strip(), api_key=api_key)
        except InvalidInput as error:
            raise ModelError(f"OPENAI_BASE_URL is wrong. {error}", retryable=False) from None

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.aclose()
