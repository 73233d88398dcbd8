"""Asking for work outside the core."""

from msgspec.structs import replace

from trioflow.core.people.guards import trip
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.facts.work import JobAdded
from trioflow.core.state.jobs import Job
from trioflow.core.state.tasks import Trip
from trioflow.core.work.effects import work_of
from trioflow.core.work.repeats import admit, with_present_traits
from trioflow.core.work.traits import Traits

DEFAULT_TIMEOUT_MS = 600_000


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
    timeout_ms = None if node.definition.type == "HUMAN" else node.timeout_ms or ctx.run.timeout_ms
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
    if not job.key or decision.family.ledger.relatives:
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
