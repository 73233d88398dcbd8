"""W3C trace context, coming in and going out. Baggage is left alone, since it can hold anything."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

FIELDS = ("traceparent", "tracestate")


def _is_loaded() -> bool:
    """Until something has imported OpenTelemetry, no span is current and none will be made."""
    return "opentelemetry.trace" in sys.modules


def from_environment() -> dict[str, str]:
    """How a script or a CI job passes its trace to a command. What cannot be a header is no context."""
    given = {name: os.environ.get(name.upper(), "").strip() for name in FIELDS}
    return {name: value for name, value in given.items() if value and value.isascii() and value.isprintable()}


def of_current_span() -> dict[str, str]:
    carrier: dict[str, str] = {}
    if _is_loaded():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier


@contextmanager
def continuing(carrier: Mapping[str, str]) -> Iterator[None]:
    """Make the caller's span current. If the carrier names none, or is malformed, no span is current."""
    if not _is_loaded():
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract(carrier, context.Context()))
    try:
        yield
    finally:
        context.detach(token)
