"""The process's tracer provider: the embedding program's, or else one made from the variables."""

import os
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from trioflow.errors import InvalidInput
from trioflow.tracing.settings import EXPORTER_VARIABLE, INSTALLING, exporter_names, otlp_protocol

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_BATCH_DELAY_MS = 1_000
_QUEUED_SPANS = 16_384
"""The SDK's defaults are 5 s and 2,048. A crash loses what waits, and a burst of steps fills that queue."""


class _Provider(TracerProvider):
    def get_tracer(self, instrumenting_module_name: str, *arguments: Any, **options: Any) -> trace.Tracer:
        # The MCP library's spans quote a server's errors, which can quote a call's arguments.
        if instrumenting_module_name == "mcp-python-sdk":
            return trace.NoOpTracer()
        return super().get_tracer(instrumenting_module_name, *arguments, **options)


def find_provider(*, may_create: bool) -> TracerProvider | None:
    """One that is created becomes the global one, which skills' own tracers use."""
    current = trace.get_tracer_provider()
    if isinstance(current, TracerProvider):
        return current
    if not may_create:
        return None
    if not isinstance(current, trace.ProxyTracerProvider):
        raise InvalidInput(
            f"They need the SDK's TracerProvider, and the program has set a {type(current).__name__}."
        )
    exporters = [_exporter(name) for name in exporter_names()]
    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    resource = Resource.create({} if is_named else {SERVICE_NAME: "trioflow"})
    # The SDK's own hook would make the process wait for a dead collector as it exits.
    provider = _Provider(resource=resource, shutdown_on_exit=False)
    for exporter in exporters:
        processor = BatchSpanProcessor(
            exporter,
            max_queue_size=None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS,
            schedule_delay_millis=None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else _BATCH_DELAY_MS,
        )
        provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)
    return provider


def _exporter(name: str) -> SpanExporter:
    advice = f"It is named in {EXPORTER_VARIABLE}."
    if name == "otlp":
        if (protocol := otlp_protocol()) not in _OTLP_EXPORTERS:
            raise InvalidInput(f"The OTLP protocol must be http/protobuf or grpc, and is {protocol!r}.")
        name = _OTLP_EXPORTERS[protocol]
        advice = "Install opentelemetry-exporter-otlp-proto-grpc." if protocol == "grpc" else INSTALLING
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = found.load()()
        return exporter
    raise InvalidInput(f"The trace exporter {name!r} is not installed. {advice}")
