"""Spans whose ids are derived from what they stand for, so that any node can name them at any time."""

from copy import copy
from hashlib import blake2b
from importlib.metadata import version
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, Decision
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode, TraceFlags, TraceState

from trioflow.core.state.family import Origin, Trace

NS_PER_MS = 1_000_000


def derived_id(*parts: object, size_bytes: int = 8) -> int:
    return int.from_bytes(blake2b("/".join(map(str, parts)).encode(), digest_size=size_bytes).digest())


def run_span_id(instance_id: str, run: int) -> int:
    return derived_id(instance_id, "run", run)


class SpanPlan(Struct):
    name: str
    span_id: int
    parent_id: int
    """0 for the root of a trace."""
    attributes: dict[str, Any]
    """Those that are None are left out."""
    kind: SpanKind = SpanKind.INTERNAL
    link: Trace | None = None


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._sampler = provider.sampler
        self._ids = _GivenIds()
        # The API has no way to choose a span's id, and a provider shares its tracers. So this is a copy.
        self._tracer = copy(provider.get_tracer("trioflow", version("trioflow")))
        assert isinstance(self._tracer, Tracer)
        self._tracer.id_generator = self._ids

    def new_trace(self, root: str, parent: Context | None) -> Trace:
        """The sampler is asked once for a family, so that its trace is whole or absent."""
        caller = trace.get_current_span(parent).get_span_context()
        trace_id = caller.trace_id if caller.is_valid else derived_id(root, size_bytes=16)
        sampling = self._sampler.should_sample(parent, trace_id, "invoke_workflow")
        is_sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
        return replace(stored(caller), trace_id=f"{trace_id:032x}", is_sampled=is_sampled)

    def trace_of(self, origin: Origin) -> Trace:
        """A family that began while tracing was off has a trace of its own."""
        return origin.trace or self.new_trace(origin.root, Context())

    def start(self, within: Trace, plan: SpanPlan, start_ms: int | None = None) -> Span:
        trace_id, parent = int(within.trace_id, 16), Context()
        if plan.parent_id:
            parent = trace.set_span_in_context(trace.NonRecordingSpan(_named(within, plan.parent_id)), parent)
        links = [Link(_named(plan.link, int(plan.link.parent_id, 16)))] if plan.link else []
        self._ids.trace_id, self._ids.span_id = trace_id, plan.span_id
        self._tracer.sampler = ALWAYS_ON if within.is_sampled else ALWAYS_OFF  # type: ignore[attr-defined]
        start_ns = None if start_ms is None else start_ms * NS_PER_MS
        return self._tracer.start_span(
            plan.name, parent, plan.kind, present(plan.attributes), links, start_ns
        )


def stored(span: SpanContext) -> Trace:
    ids = f"{span.trace_id:032x}", f"{span.span_id:016x}"
    return Trace(*ids, span.trace_flags.sampled, span.trace_state.to_header())


def _named(within: Trace, span_id: int) -> SpanContext:
    flags = TraceFlags(TraceFlags.SAMPLED if within.is_sampled else TraceFlags.DEFAULT)
    state = TraceState.from_header([within.state]) if within.state else None
    is_callers = span_id == int(within.parent_id, 16)
    return SpanContext(int(within.trace_id, 16), span_id, is_callers, flags, state)


def present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def mark_failed(span: Span, error_type: str, message: str | None = None) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, message)
