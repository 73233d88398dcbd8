"""Asking for work outside the core, and trying it again."""

from typing import Any

from msgspec.structs import replace

from trioflow.core.effects import work_of
from trioflow.core.facts.work import JobAdded
from trioflow.core.guards import trip
from trioflow.core.repeats import admit, with_present_traits
from trioflow.core.routing import backoff_ms
from trioflow.core.state import Failure, Job, Trip
from trioflow.core.step import Step
from trioflow.core.traits import Traits

DEFAULT_TIMEOUT_MS = 600_000
MAX_RETRY_AFTER_MS = 3_600_000


def request(
    step: Step,
    kind: str,
    name: str,
    stored_input: Any,
    traits: Traits,
    *,
    part: str = "",
    attempts: int = 1,
) -> None:
    """`attempts` applies if the activity's `retry` gives none."""
    node, job_id = step.node, step.case.next_id()
    is_effect = traits.effect is not False
    # A human task's time-out is a deadline for the answer, not for a delegate's work.
    timeout_ms = None if node.definition.type == "HUMAN" else node.timeout_ms
    job = Job(
        job_id,
        step.instance.key,
        step.run.id,
        kind,
        name,
        stored_input,
        "" if is_effect else str(job_id),
        traits.idempotent,
        timeout_ms or DEFAULT_TIMEOUT_MS,
        node.definition.retry.attempts or attempts,
        part,
        1 if part else step.run.attempt,
        effect=traits.effect,
        work=work_of(step, kind, name, stored_input) if is_effect else "",
    )
    issue(step, job)


def issue(step: Step, job: Job, *, again: bool = False) -> None:
    case = step.case
    if step.instance.hold and step.instance.holds(job.run):
        step.set_timer("job", job=job)
        return
    if again or job.attempt > 1:
        job = with_present_traits(step, job)
    if not job.key:
        admitted = admit(step, job)
        if isinstance(admitted, Trip):
            trip(step, admitted)
            return
        job = admitted
    if job.id <= case.family.last_id:
        job = replace(job, id=case.next_id())
    case.record(JobAdded(step.instance.key, job))
    if again and not job.part:
        step.show("executing")


def has_attempts_left(job: Job, failure: Failure) -> bool:
    return failure.retryable and job.failures + 1 < job.attempts


def retry_later(step: Step, job: Job, failure: Failure) -> None:
    message = step.case.message(failure.message)
    step.note(failedAttempts={"attempt": job.attempt, "error": message, "at": step.case.now_ms})
    if not job.part:
        step.show("failed", message)
    wait_ms = max(backoff_ms(step.node, job.failures + 1), min(failure.retry_after_ms, MAX_RETRY_AFTER_MS))
    step.set_timer("job", wait_ms, replace(job, attempt=job.attempt + 1, failures=job.failures + 1))
