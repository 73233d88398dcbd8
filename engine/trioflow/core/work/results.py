"""What the runtime brings back: jobs' results and reports, due timers, and news of a restart."""

from msgspec.structs import replace

from trioflow.core.commands import FinishJob, Report
from trioflow.core.decision import Decision
from trioflow.core.flow.routes import EVALUATION_ERRORS, fail, fail_to_evaluate
from trioflow.core.kinds import BEHAVIOURS, Evaluating, attempt
from trioflow.core.kinds.timers import repeat
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import Postponed
from trioflow.core.state.facts.runs import ArtifactKept, FilesWritten, Retried
from trioflow.core.state.facts.work import JobEnded, TimerEnded
from trioflow.core.state.jobs import Failure, Job, Timer
from trioflow.core.work import effects
from trioflow.core.work.causes import note_causes
from trioflow.core.work.charges import charge_abandoned, charge_finished
from trioflow.core.work.interruptions import counted, goes_on_unchanged
from trioflow.core.work.jobs import issue
from trioflow.core.work.repeats import unknown_outcome
from trioflow.core.work.retries import has_attempts_left, retry_later
from trioflow.errors import Refused
from trioflow.events.contract import FlowArtifact


def finish_job(decision: Decision, command: FinishJob) -> None:
    """Take a job's outcome. That of a cancelled or replaced attempt, which has left the state, is ignored."""
    if (job := decision.family.jobs.get(command.job)) is None:
        return
    ctx = RunContext.at(decision, job.instance, job.run)
    if job.interruptions is not None:
        job = replace(job, interruptions=None)
    if command.causes:
        note_causes(ctx, job, command.causes)
    if job.kind == "model":
        charge_finished(decision, job, command)
    failure = command.failure
    if failure is None:
        try:
            output = decision.stored(command.output)
        except Refused as error:
            # The work was done, although its result is lost.
            failure = Failure(f"Its output cannot be kept: {error}", "InvalidOutput", False, True)
    try:
        if failure is None:
            effects.end_job(decision, job, "done", output)
            BEHAVIOURS[ctx.node.kind].job_done(ctx, job, output)
        else:
            _take_failure(ctx, job, failure)
    except EVALUATION_ERRORS as error:
        fail_to_evaluate(ctx, error)


def _take_failure(ctx: RunContext, job: Job, failure: Failure) -> None:
    behaviour = BEHAVIOURS[ctx.node.kind]
    in_doubt = failure.outcome_unknown and not job.idempotent
    effects.end_job(ctx.decision, job, effects.ending_of(failure))
    if not has_attempts_left(job, failure) or (in_doubt and failure.reported):
        if failure.refused and job.effect is not False and job.key not in ctx.decision.family.ledger.effects:
            job = replace(job, key="")  # A service may keep its refusal under the old key.
        behaviour.job_failed(ctx, job, failure)
    elif in_doubt:
        behaviour.job_in_doubt(ctx, unknown_outcome(ctx, job, f"got no answer ({failure.message})"))
    else:
        retry_later(ctx, job, failure)


def take_report(decision: Decision, report: Report) -> None:
    if (job := decision.family.jobs.get(report.job)) is None:
        return
    ctx = RunContext.at(decision, job.instance, job.run)
    if report.read_key:
        effects.note_key_read(decision, job)
    if report.files:
        decision.record(FilesWritten(job.instance, report.files, job.run))
        decision.uploads += report.files.values()
    for file in report.uploads:
        decision.secrets.keep_file(file)
    if report.history:
        ctx.note(decision.secrets.seal(report.history))
    author = decision.secrets.author
    if author is not None and (author.given or author.quoted):
        for event in report.events:
            for field in event.masked:
                setattr(event, field, decision.secrets.redact(getattr(event, field), author))
    if FlowArtifact in map(type, report.events):
        for kept in (event for event in report.events if type(event) is FlowArtifact):
            artifact = {**decision.secrets.seal(kept.artifact), "processInstId": ctx.instance.id}
            decision.record(ArtifactKept(*ctx.ids, artifact))
    ctx.emit_all(report.events)


def recover(decision: Decision, job_ids: list[int]) -> None:
    for job_id in job_ids:
        if (job := decision.family.jobs.get(job_id)) is None or goes_on_unchanged(decision, job):
            continue
        ctx = RunContext.at(decision, job.instance, job.run)
        effects.note_key_read(decision, job, is_certain=False)
        charge_abandoned(decision, job)
        decision.record(JobEnded(job.instance, job.id))
        after = counted(ctx, job) if job.idempotent else unknown_outcome(ctx, job, "it was interrupted")
        if isinstance(after, Job):
            issue(ctx, after, again=True)
        else:
            BEHAVIOURS[ctx.node.kind].job_in_doubt(ctx, after)


def tick(decision: Decision) -> None:
    family = decision.family
    if family.postponed:
        decision.agenda.update(dict.fromkeys(family.postponed))
        decision.record(Postponed(0, ()))
    due = [timer for timer in family.running_timers() if timer.due_ms <= decision.now_ms]
    for timer in sorted(due, key=lambda timer: (timer.due_ms, timer.id)):
        if timer.id in family.timers:
            _fire(RunContext.at(decision, timer.instance, timer.run), timer)


def _fire(ctx: RunContext, timer: Timer) -> None:
    decision = ctx.decision
    decision.record(TimerEnded(timer.instance, timer.id))
    if timer.job is not None:
        issue(ctx, timer.job, again=True)
    elif timer.purpose == "retry":
        decision.record(Retried(*ctx.ids, False))
        attempt(ctx)
    elif timer.purpose == "deadline":
        assert ctx.timeout_ms is not None
        fail(ctx, timed_out(ctx.timeout_ms))
    elif timer.purpose == "repeat":
        with Evaluating(ctx):
            repeat(ctx, timer)
    else:
        with Evaluating(ctx) as behaviour:
            behaviour.advance(ctx)


def timed_out(timeout_ms: int) -> Failure:
    return Failure(f"It timed out after {timeout_ms / 1000:g} s.", "Timeout", outcome_unknown=True)
