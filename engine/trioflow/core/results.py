"""What the runtime brings back: jobs' results and reports, due timers, and news of a restart."""

from msgspec.structs import replace

from trioflow.core import effects
from trioflow.core.behaviours import BEHAVIOURS, Evaluating, attempt
from trioflow.core.case import Case
from trioflow.core.causes import note_causes
from trioflow.core.commands import FinishJob, Report
from trioflow.core.facts.instances import Postponed
from trioflow.core.facts.runs import ArtifactKept, FilesWritten, Retried
from trioflow.core.facts.work import JobEnded, TimerEnded
from trioflow.core.interruptions import counted, goes_on_unchanged
from trioflow.core.jobs import has_attempts_left, issue, retry_later
from trioflow.core.repeats import unknown_outcome
from trioflow.core.routing import EVALUATION_ERRORS, fail, fail_to_evaluate
from trioflow.core.state import Failure, Job, Timer
from trioflow.core.step import Step
from trioflow.errors import Refused
from trioflow.events.contract import FlowArtifact


def finish_job(case: Case, command: FinishJob) -> None:
    """The state no longer holds an attempt that was cancelled or replaced, so its word does not count."""
    if (job := case.family.jobs.get(command.job)) is None:
        return
    step = Step.at(case, job.instance, job.run)
    case.agenda[job.instance] = None
    if job.interruptions is not None:
        job = replace(job, interruptions=None)
    if command.causes:
        note_causes(step, job, command.causes)
    failure = command.failure
    if failure is None:
        try:
            output = case.stored(command.output)
        except Refused as error:
            # The work was done, although its result is lost.
            failure = Failure(f"Its output cannot be kept: {error}", "InvalidOutput", False, True)
    try:
        if failure is None:
            effects.end_job(case, job, "done", output)
            BEHAVIOURS[step.node.kind].job_done(step, job, output)
        else:
            _take_failure(step, job, failure)
    except EVALUATION_ERRORS as error:
        fail_to_evaluate(step, error)


def _take_failure(step: Step, job: Job, failure: Failure) -> None:
    behaviour = BEHAVIOURS[step.node.kind]
    in_doubt = failure.outcome_unknown and not job.idempotent
    effects.end_job(step.case, job, effects.ending_of(failure))
    if not has_attempts_left(job, failure) or (in_doubt and failure.reported):
        if failure.refused and job.effect is not False and job.key not in step.case.family.ledger.effects:
            job = replace(job, key="")  # A service may keep its refusal under the old key.
        behaviour.job_failed(step, job, failure)
    elif in_doubt:
        behaviour.job_in_doubt(step, unknown_outcome(step, job, f"got no answer ({failure.message})"))
    else:
        retry_later(step, job, failure)


def take_report(case: Case, report: Report) -> None:
    if (job := case.family.jobs.get(report.job)) is None:
        return
    step = Step.at(case, job.instance, job.run)
    if report.read_key:
        effects.note_key_read(case, job)
    if report.files:
        case.record(FilesWritten(job.instance, report.files))
        case.uploads += report.files.values()
    for file in report.uploads:
        case.keeper.keep_file(file)
    if report.history:
        step.note(case.keeper.seal(report.history))
    author = case.keeper.author
    for event in report.events:
        if author is not None and (author.given or author.quoted):
            for field in event.masked:
                setattr(event, field, case.keeper.redact(getattr(event, field), author))
        if type(event) is FlowArtifact:
            artifact = {**case.keeper.seal(event.artifact), "processInstId": step.instance.id}
            case.record(ArtifactKept(*step.ids, artifact))
    step.emit_all(report.events)


def recover(case: Case, job_ids: list[int]) -> None:
    for job_id in job_ids:
        if (job := case.family.jobs.get(job_id)) is None or goes_on_unchanged(case, job):
            continue
        step = Step.at(case, job.instance, job.run)
        effects.note_key_read(case, job, is_certain=False)
        case.record(JobEnded(job.instance, job.id))
        case.agenda[job.instance] = None
        after = counted(step, job) if job.idempotent else unknown_outcome(step, job, "it was interrupted")
        if isinstance(after, Job):
            issue(step, after, again=True)
        else:
            BEHAVIOURS[step.node.kind].job_in_doubt(step, after)


def tick(case: Case) -> None:
    family = case.family
    if family.postponed:
        case.agenda.update(dict.fromkeys(family.postponed))
        case.record(Postponed(0, ()))
    due = [timer for timer in family.running_timers() if timer.due_ms <= case.now_ms]
    for timer in sorted(due, key=lambda timer: (timer.due_ms, timer.id)):
        if timer.id in family.timers:
            _fire(Step.at(case, timer.instance, timer.run), timer)


def _fire(step: Step, timer: Timer) -> None:
    case = step.case
    case.record(TimerEnded(timer.instance, timer.id))
    case.agenda[timer.instance] = None
    if timer.job is not None:
        issue(step, timer.job, again=True)
    elif timer.purpose == "retry":
        case.record(Retried(*step.ids, False))
        attempt(step)
    elif timer.purpose == "deadline":
        assert step.node.timeout_ms is not None
        fail(step, timed_out(step.node.timeout_ms))
    else:
        with Evaluating(step) as behaviour:
            behaviour.advance(step)


def timed_out(timeout_ms: int) -> Failure:
    return Failure(f"It timed out after {timeout_ms / 1000:g} s.", "Timeout", outcome_unknown=True)
