"""Trying a failed job again, and how long to wait first. A whole run is retried by `flow.routes.fail`."""

from msgspec.structs import replace

from trioflow.core.run_context import RunContext
from trioflow.core.state.jobs import Failure, Job
from trioflow.definition.graph import Node, milliseconds
from trioflow.events.contract import FlowRetry

MAX_RETRY_AFTER_MS = 3_600_000


def backoff_ms(node: Node, failures: int) -> int:
    retry = node.definition.retry
    return min(milliseconds(retry.backoff) << min(failures - 1, 40), milliseconds(retry.max_backoff))


def has_attempts_left(job: Job, failure: Failure) -> bool:
    return failure.retryable and job.failures + 1 < job.attempts


def retry_later(ctx: RunContext, job: Job, failure: Failure) -> None:
    message = ctx.decision.message(failure.message)
    ctx.note(failedAttempts={"attempt": job.attempt, "error": message, "at": ctx.decision.now_ms})
    wait_ms = max(backoff_ms(ctx.node, job.failures + 1), min(failure.retry_after_ms, MAX_RETRY_AFTER_MS))
    resumes_at = ctx.decision.now_ms + wait_ms
    if job.part:
        tool_name = None if job.kind == "model" else job.name
        ctx.emit(
            FlowRetry(
                attempt=job.failures + 1,
                attempts=job.attempts,
                error=message,
                resumes_at=resumes_at,
                tool_name=tool_name,
            )
        )
    else:
        ctx.show("failed", message, resumes_at)
    ctx.set_timer("job", wait_ms, replace(job, attempt=job.attempt + 1, failures=job.failures + 1))
