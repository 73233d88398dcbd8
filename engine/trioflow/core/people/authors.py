"""Whose text a command brings, which decides what is masked in it."""

from typing import Any

from trioflow.core.commands import Command, FinishJob, Report, Signal, SourceSignal
from trioflow.core.decision import Decision
from trioflow.core.state.jobs import Job
from trioflow.variables import Author


def author_of(decision: Decision, command: Command) -> Author | None:
    """None for an operation, whose `OperationContext` sets the author."""
    family = decision.family
    if isinstance(command, FinishJob | Report | SourceSignal) and (job := family.jobs.get(command.job)):
        return job_author(decision, job)
    if isinstance(command, Signal):
        # Any other sender cannot look for the mask, and may be a service that echoes a password.
        caller = command.caller
        is_named = any(name in viewers for viewers in family.viewers.values() for name in caller.names)
        return Author(caller.user) if is_named or caller.user == family.origin.user else None
    return None


def shown_from(decision: Decision, job: Job, value: Any) -> Any:
    """The shown form of a value that a job makes while it runs."""
    return decision.secrets.mask(decision.secrets.redact(value, job_author(decision, job)))


def job_author(decision: Decision, job: Job) -> Author:
    """The author of a job's output, who knows every secret in the job's input."""
    author, secrets = Author(run=(job.instance, job.run)), decision.secrets
    if secrets.guarding:
        instance = decision.family.instances.get(job.instance)
        run = instance.runs.get(job.run) if instance else None
        with secrets.written_by(author):
            secrets.read(job.input)
            if job.kind == "model" and run is not None and run.conversation is not None:
                secrets.read(run.conversation.messages)
                secrets.read(decision.histories)
    return author
