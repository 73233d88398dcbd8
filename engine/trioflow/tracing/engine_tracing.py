"""Tracing as one engine uses it. No fault here, or in a span processor, may reach an instance."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import trio
from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider

from trioflow.activities.failures import failure_of
from trioflow.activities.http.request import Http
from trioflow.activities.work import Work
from trioflow.core.commands import Operate, Signal, Start
from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state.family import Trace
from trioflow.core.work.results import timed_out
from trioflow.models.interface import Model
from trioflow.tracing import attempts, content
from trioflow.tracing.endings import Ending, endings_in, received
from trioflow.tracing.interface import Execute
from trioflow.tracing.settings import captures_content
from trioflow.tracing.spans import NS_PER_MS, Spans, mark_failed, stored

_MESSAGE_CHARS = 2_000
_TIMEOUT_SLACK_MS = 5
_logger = logging.getLogger("trioflow")


@contextmanager
def _contained() -> Iterator[None]:
    """The error's own text stays out of the log, since it may quote what a span was to hold."""
    try:
        yield
    except Exception as error:
        _logger.error("A span is lost or incomplete, because of a %s.", type(error).__name__)


def _shown(work: Work, message: str) -> str:
    """An error may quote a part of a password, which is found only among those that its job was given."""
    with work.secrets.written_by(work.author()):
        text = work.secrets.abridge(message.encode(errors="replace").decode(), _MESSAGE_CHARS)
    return str(work.secrets.mask(text))


class EngineTracing:
    def __init__(self, provider: TracerProvider) -> None:
        self._spans = Spans(provider)
        self._captures_content = captures_content()

    def begin(self, start: Start) -> Trace:
        return self._spans.new_trace(start.instance_id, None)

    def current(self) -> Trace | None:
        span = trace.get_current_span().get_span_context()
        return stored(span) if span.is_valid else None

    def prepare(self, decision: Decision, requests: Sequence[Operate | Signal]) -> Callable[[], None]:
        with _contained():
            if (within := self._spans.trace_of(decision.family.origin)).is_sampled:
                return partial(
                    self._export, within, [*received(decision, requests), *endings_in(decision, within)]
                )
        return lambda: None

    def recover(self, decision: Decision) -> None:
        """A job's own start is not stored, so its span is given its activity's."""
        with _contained():
            within = self._spans.trace_of(decision.family.origin)
            for job in decision.family.jobs.values():
                past = job.interruptions
                if past is None or (past.stop is None and past.stage != "waiting"):
                    ctx = RunContext.at(decision, job.instance, job.run)
                    plan = attempts.plan_attempt(ctx.instance.id, ctx.node, job)
                    span = self._spans.start(within, plan, ctx.run.started_at_ms)
                    mark_failed(span, "Interrupted")
                    span.end()

    def _export(self, within: Trace, endings: list[Ending]) -> None:
        for plan, start_ms, end_ms, error_type, error in endings:
            with _contained():
                span = self._spans.start(within, plan, start_ms)
                if error_type is not None:
                    mark_failed(span, error_type, error if self._captures_content else None)
                span.end(end_ms * NS_PER_MS)

    def around_jobs(self, execute: Execute) -> Execute:
        return partial(self._execute, execute)

    def around_model(self, model: Model) -> Model:
        return attempts.TracedModel(model)

    def around_http(self, http: Http) -> Http:
        return attempts.TracedHttp(http)

    async def _execute(self, execute: Execute, work: Work) -> Any:
        began, span = trio.current_time(), self._begin_attempt(work)
        # The actor's task has the context of whichever request woke it, so nothing of that is kept.
        token = context.attach(trace.set_span_in_context(span, context.Context()))
        try:
            output = await execute(work)
        except BaseException as error:
            self._end_attempt(span, work, began, None, error)
            raise
        finally:
            context.detach(token)
        self._end_attempt(span, work, began, output, None)
        return output

    def _begin_attempt(self, work: Work) -> trace.Span:
        span: trace.Span = trace.INVALID_SPAN
        with _contained():
            plan = attempts.plan_attempt(work.instance_id, work.node, work.job)
            span = self._spans.start(self._spans.trace_of(work.origin), plan)
            if span.is_recording():
                attempts.describe_work(span, work)
                if self._captures_content:
                    content.capture_input(span, work)
        return span

    def _end_attempt(
        self, span: trace.Span, work: Work, began: float, output: Any, error: BaseException | None
    ) -> None:
        is_cancelled = error is not None and trio.current_effective_deadline() < trio.current_time()
        if not span.is_recording() or (is_cancelled and not work.has_begun):
            return  # A job that had not begun is run later under the same id.
        with _contained():
            failure = work.failure
            if is_cancelled and failure is None:
                if (trio.current_time() - began) * 1000 + _TIMEOUT_SLACK_MS >= work.job.timeout_ms:
                    failure = timed_out(work.job.timeout_ms)
            elif error is not None:
                failure = failure or failure_of(error)
            if failure is not None:
                message = _shown(work, failure.message) if self._captures_content else None
                mark_failed(span, failure.type, message)
            elif error is None and self._captures_content:
                content.capture_output(span, work, output)
            if is_cancelled and failure is None:
                # Its outcome never reaches the core, which counts the call as unreported.
                span.set_attribute("trioflow.status", "cancelled")
            else:
                attempts.describe_charge(span, work)
        with _contained():
            span.end()
