"""Counting each attempt at a model's turn when its job ends, whatever came of it."""

from msgspec.structs import replace

from trioflow.core.commands import FinishJob
from trioflow.core.decision import Decision
from trioflow.core.state.facts.conversations import ModelCharged
from trioflow.core.state.jobs import Job
from trioflow.core.state.messages import DEFAULT_MODEL, TurnResult
from trioflow.core.state.usage import Charge


def charge_finished(decision: Decision, job: Job, finish: FinishJob) -> None:
    """A simulated job has no meter, and so only its turn's own count."""
    if finish.charge is not None:
        _record(decision, job, finish.charge)
    elif isinstance(finish.output, TurnResult):
        _record(decision, job, Charge(finish.output.usage, response_model=finish.output.model))


def charge_abandoned(decision: Decision, job: Job) -> None:
    """The job was cancelled or interrupted. Its request may have been billed, and no count will come."""
    if job.kind == "model":
        _record(decision, job, Charge())


def _record(decision: Decision, job: Job, charge: Charge) -> None:
    charge = replace(charge, response_model=decision.message(charge.response_model))
    fact = ModelCharged(job.instance, job.name or DEFAULT_MODEL, charge)
    decision.record(fact)
    decision.charges.append((decision.instance(job.instance).flow_id, fact.model, charge))
