"""Whose text a command brings, which decides what is masked in it."""

from typing import Any

from trioflow.core.case import Case
from trioflow.core.commands import Command, FinishJob, Report, Signal
from trioflow.core.state import Job
from trioflow.variables import Author


def author_of(case: Case, command: Command) -> Author | None:
    """An operation's is set by its `Act`."""
    family = case.family
    if isinstance(command, FinishJob | Report) and (job := family.jobs.get(command.job)):
        return job_author(case, job)
    if isinstance(command, Signal):
        # Any other sender cannot look for the mask, and may be a service that echoes a password.
        caller = command.caller
        is_named = any(name in viewers for viewers in family.viewers.values() for name in caller.names)
        return Author(caller.user) if is_named or caller.user == family.origin.user else None
    return None


def shown_from(case: Case, job: Job, value: Any) -> Any:
    """The shown form of a value that a job makes while it runs."""
    return case.keeper.mask(case.keeper.redact(value, job_author(case, job)))


def job_author(case: Case, job: Job) -> Author:
    """It has read all that the job was given."""
    author, keeper = Author(run=(job.instance, job.run)), case.keeper
    if keeper.guarding:
        instance = case.family.instances.get(job.instance)
        run = instance.runs.get(job.run) if instance else None
        with keeper.written_by(author):
            keeper.read(job.input)
            if job.kind == "model" and run is not None and run.talk is not None:
                keeper.read(run.talk.messages)
                keeper.read(case.family.origin.histories)
    return author
