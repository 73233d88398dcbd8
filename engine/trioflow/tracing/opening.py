"""Whether tracing is on, by OpenTelemetry's own variables or by a provider that the program has set."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

import trio

from trioflow.errors import InvalidInput
from trioflow.tracing.interface import Tracing
from trioflow.tracing.settings import EXPORTER_VARIABLE, INSTALLING, asking_variable, is_disabled

_FLUSH_SECONDS = 2


@asynccontextmanager
async def open_tracing() -> AsyncIterator[Tracing | None]:
    asked_by = asking_variable()
    has_sdk = "opentelemetry.sdk.trace" in sys.modules
    if is_disabled() or not (asked_by or has_sdk):
        yield None
        return
    if not (has_sdk or (find_spec("opentelemetry") and find_spec("opentelemetry.sdk"))):
        raise InvalidInput(
            f"{asked_by} asks for traces, and OpenTelemetry is not installed. {INSTALLING}. "
            f"To run without traces, set {EXPORTER_VARIABLE}=none."
        )
    from trioflow.tracing.engine_tracing import EngineTracing
    from trioflow.tracing.provider import find_provider

    if (provider := find_provider(may_create=asked_by is not None)) is None:
        yield None
        return
    try:
        yield EngineTracing(provider)
    finally:
        # An exporter retries a dead collector for longer than a shutdown may take.
        with trio.move_on_after(_FLUSH_SECONDS, shield=True):
            await trio.to_thread.run_sync(
                provider.force_flush, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
