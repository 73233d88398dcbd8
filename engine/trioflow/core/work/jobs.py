"""Asking for work outside the core, and trying it again."""

from msgspec.structs import replace

from trioflow.core.flow.routes import backoff_ms
from trioflow.core.people.guards import trip
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.facts.work import JobAdded
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.tasks import Trip
from trioflow.core.work.effects import work_of
from trioflow.core.work.repeats import admit, with_present_traits
from trioflow.core.work.traits import Traits

DEFAULT_TIMEOUT_MS = 600_000
MAX_RETRY_AFTER_MS = 3_600_000


def request(
    ctx: RunContext,
    kind: str,
    name: str,
    stored_input: Stored,
    traits: Traits,
    *,
    part: str = "",
    attempts: int = 1,
) -> None:
    """`attempts` applies if the activity's `retry` gives none."""
    node, job_id = ctx.node, ctx.decision.next_id()
    is_effect = traits.effect is not False
    # A human task's time-out is a deadline for the answer, not for a delegate's work.
    timeout_ms = None if node.definition.type == "HUMAN" else node.timeout_ms
    job = Job(
        job_id,
        ctx.instance.key,
        ctx.run.id,
        kind,
        name,
        stored_input,
        "" if is_effect else str(job_id),
        traits.idempotent,
        timeout_ms or DEFAULT_TIMEOUT_MS,
        node.definition.retry.attempts or attempts,
        part,
        1 if part else ctx.run.attempt,
        effect=traits.effect,
        work=work_of(ctx, kind, name, stored_input) if is_effect else "",
    )
    issue(ctx, job)


def issue(ctx: RunContext, job: Job, *, again: bool = False) -> None:
    decision = ctx.decision
    if ctx.instance.hold and ctx.instance.holds(job.run):
        ctx.set_timer("job", job=job)
        return
    if again or job.attempt > 1:
        job = with_present_traits(ctx, job)
    if not job.key:
        admitted = admit(ctx, job)
        if isinstance(admitted, Trip):
            trip(ctx, admitted)
            return
        job = admitted
    if job.id <= decision.family.last_id:
        job = replace(job, id=decision.next_id())
    decision.record(JobAdded(ctx.instance.key, job))
    if again and not job.part:
        ctx.show("executing")


def has_attempts_left(job: Job, failure: Failure) -> bool:
    return failure.retryable and job.failures + 1 < job.attempts


def retry_later(ctx: RunContext, job: Job, failure: Failure) -> None:
    message = ctx.decision.message(failure.message)
    ctx.note(failedAttempts={"attempt": job.attempt, "error": message, "at": ctx.decision.now_ms})
    if not job.part:
        ctx.show("failed", message)
    wait_ms = max(backoff_ms(ctx.node, job.failures + 1), min(failure.retry_after_ms, MAX_RETRY_AFTER_MS))
    ctx.set_timer("job", wait_ms, replace(job, attempt=job.attempt + 1, failures=job.failures + 1))
