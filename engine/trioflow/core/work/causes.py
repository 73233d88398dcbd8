"""Keeping a failed attempt's exceptions in history."""

from trioflow.core.run_context import RunContext
from trioflow.core.state.jobs import Job
from trioflow.user_code import Cause


def note_causes(ctx: RunContext, job: Job, causes: list[Cause]) -> None:
    shown = ctx.decision.message
    chain = [
        {
            "relation": cause.relation,
            "type": shown(cause.type),
            "message": shown(cause.message),
            "frames": [shown(frame) for frame in cause.frames],
        }
        for cause in causes
    ]
    ctx.note(
        exceptions={"skill": job.name, "attempt": job.attempt, "at": ctx.decision.now_ms, "chain": chain}
    )
