"""Keeping a failed attempt's exceptions in history."""

from trioflow.core.state import Job
from trioflow.core.step import Step
from trioflow.user_code import Cause


def note_causes(step: Step, job: Job, causes: list[Cause]) -> None:
    shown = step.case.message
    chain = [
        {
            "relation": cause.relation,
            "type": shown(cause.type),
            "message": shown(cause.message),
            "frames": [shown(frame) for frame in cause.frames],
        }
        for cause in causes
    ]
    step.note(exceptions={"skill": job.name, "attempt": job.attempt, "at": step.case.now_ms, "chain": chain})
