"""Asking for work outside the core, and trying it again."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.case import Case
from trioflow.core.facts.work import JobAdded
from trioflow.core.guards import trip
from trioflow.core.routing import backoff_ms, unknown_outcome
from trioflow.core.state import Failure, Job
from trioflow.core.step import Step
from trioflow.core.traits import Traits

DEFAULT_TIMEOUT_MS = 600_000
MAX_RETRY_AFTER_MS = 3_600_000


def slot_of(step: Step, part: str = "") -> str:
    """Names a piece of a run's work. A RETURN frees the name for the run that takes its place."""
    run = step.run
    return f"{step.instance.slot}{run.counter}#{run.ordinal}:{part}"


def digest(case: Case, *parts: Any) -> str:
    """Links are signed afresh and keys rotate, so it is of the shown form, which changes with neither."""
    return hashlib.sha256(
        msgspec.json.encode(case.keeper.mask_as_format_1(parts), order="sorted")
    ).hexdigest()[:32]


def idempotency_key(case: Case, job: Job) -> str:
    return digest(case, case.family.origin.root, job.slot, job.name, job.input)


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
    node, slot = step.node, slot_of(step, part)
    # A human task's time-out is a deadline for the answer, not for a delegate's work.
    timeout_ms = None if node.definition.type == "HUMAN" else node.timeout_ms
    job = Job(
        step.case.next_id(),
        step.instance.key,
        step.run.id,
        kind,
        name,
        stored_input,
        slot,
        traits.idempotent,
        timeout_ms or DEFAULT_TIMEOUT_MS,
        node.definition.retry.attempts or attempts,
        part,
        1 if part else step.run.attempt,
    )
    issue(step, job)


def issue(step: Step, job: Job, *, again: bool = False) -> None:
    case = step.case
    if step.instance.hold and step.instance.holds(job.run):
        step.set_timer("job", job=job)
    elif not job.idempotent and job.slot in case.family.performed:
        trip(step, unknown_outcome(step, job, "it had already been started when the case came back to it"))
    else:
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
