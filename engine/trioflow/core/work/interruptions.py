"""Taking up interrupted work, and finding the job that takes its process down.

A crash interrupts every job of a process, so a count cannot tell the culprit from its neighbours. A job that
two crashes in a row have interrupted is therefore a suspect, and the runtime gives suspects trials in turn:

    running ──2 crashes──▶ waiting ──▶ alone  ──crash──▶ the guard
                              │ ▲
                              ▼ │ crash
                            shared

A trial lasts longer than the second crash took to come. A suspect that ends or outlasts it is cleared.
"""

from msgspec.structs import replace

from trioflow.core.commands import ChangeTrial
from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import InterruptionsChanged, StopExpected
from trioflow.core.state.facts.work import JobEnded
from trioflow.core.state.jobs import Interruptions, Job
from trioflow.core.state.tasks import Trip
from trioflow.core.work.jobs import issue

CRASHES_BEFORE_TRIAL = 2
_SHORTEST_TRIAL_MS = 1_000
STEADY_SOURCE_MS = 60_000
"""A source never ends, so every crash interrupts it. One that has run for this long is cleared."""


def goes_on_unchanged(decision: Decision, job: Job) -> bool:
    """Whether the job had not begun, and so was not interrupted."""
    past = job.interruptions
    if past is None or not (past.stop == "before_start" or past.stage == "waiting"):
        return False
    if past.stop is not None:
        decision.record(InterruptionsChanged(job.instance, job.id, replace(past, stop=None)))
    return True


def counted(ctx: RunContext, job: Job) -> Job | Trip:
    """The next attempt at interrupted work, or why a person must decide first."""
    past, now_ms = job.interruptions or Interruptions(), ctx.decision.now_ms
    count, trial_ms = past.count + (past.stop is None), past.trial_ms
    if past.stop is None and past.stage == "alone":
        work = f"The work of {ctx.node.name!r} ({job.name or job.kind})"
        message = (
            f"{work} was interrupted {count} times in a row, and may be what stops the process, as by using "
            "up its memory or blocking it. RESUME runs it again, and SEND moves on without it."
        )
        suspect = Interruptions(count, now_ms, trial_ms, "waiting")
        return Trip("repeatedly_interrupted", message, job=replace(job, interruptions=suspect))
    if past.stop is None and count == CRASHES_BEFORE_TRIAL:
        trial_ms = max((now_ms - past.restarted_at_ms) * 3 // 2, _SHORTEST_TRIAL_MS)
        trial_ms = min(trial_ms, STEADY_SOURCE_MS) if job.kind == "source" else trial_ms
    now = Interruptions(count, now_ms, trial_ms, "running" if count < CRASHES_BEFORE_TRIAL else "waiting")
    return replace(job, attempt=job.attempt + 1, interruptions=now if count else None)


def change_trial(decision: Decision, command: ChangeTrial) -> None:
    job = decision.family.jobs.get(command.job)
    if job is None or (past := job.interruptions) is None:
        return
    ctx = RunContext.at(decision, job.instance, job.run)
    if command.stage == "cleared":
        decision.record(InterruptionsChanged(job.instance, job.id, None))
    elif past.stage == "waiting" and ctx.instance.holds(job.run):
        decision.record(JobEnded(job.instance, job.id))
        issue(ctx, job)
    else:
        decision.record(InterruptionsChanged(job.instance, job.id, replace(past, stage=command.stage)))


def expect_stop(decision: Decision) -> None:
    if not all(job.interruptions and job.interruptions.stop for job in decision.family.jobs.values()):
        decision.record(StopExpected(0))
        decision.agenda.clear()  # Settling a postponed loop could add a job that does not expect the stop.
