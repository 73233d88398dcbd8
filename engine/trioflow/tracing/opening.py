"""Whether tracing is on, by OpenTelemetry's own variables or by a provider that the program has set."""

import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec

import trio

from trioflow.errors import InvalidInput
from trioflow.tracing.interface import Tracing
from trioflow.tracing.settings import EXPORTER_VARIABLE, INSTALLING, asking_variable, is_disabled

_FLUSH_SECONDS = 2
_logger = logging.getLogger("trioflow")


@asynccontextmanager
async def open_tracing() -> AsyncIterator[Tracing | None]:
    try:
        found = _set_up()
    except Exception as error:
        # A platform sets these variables for all its processes, so no value of theirs may stop an engine.
        cause = error if isinstance(error, InvalidInput) else f"OpenTelemetry could not be set up: {error!r}."
        message = "The engine runs without traces. %s To do without them, set %s=none."
        _logger.error(message, cause, EXPORTER_VARIABLE)
        found = None
    if found is None:
        yield None
        return
    tracing, flush = found
    try:
        yield tracing
    finally:
        # An exporter retries a dead collector for longer than a shutdown may take.
        with trio.move_on_after(_FLUSH_SECONDS, shield=True):
            await trio.to_thread.run_sync(flush, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


def _set_up() -> tuple[Tracing, Callable[[], object]] | None:
    """The tracing, and what sends its waiting spans. None if nobody has asked for traces."""
    asked_by = asking_variable()
    has_sdk = "opentelemetry.sdk.trace" in sys.modules
    if is_disabled() or not (asked_by or has_sdk):
        return None
    if not (has_sdk or (find_spec("opentelemetry") and find_spec("opentelemetry.sdk"))):
        raise InvalidInput(f"{asked_by} asks for them, and OpenTelemetry is not installed. {INSTALLING}")
    from trioflow.tracing.engine_tracing import EngineTracing
    from trioflow.tracing.provider import find_provider

    provider = find_provider(may_create=asked_by is not None)
    return None if provider is None else (EngineTracing(provider), provider.force_flush)
