"""A bank that honours idempotency keys. It must make each intended payment exactly once."""

from trioflow.core.commands import FinishJob
from trioflow.core.state.facts.work import JobAdded, JobEnded
from trioflow.core.state.family import Family
from trioflow.core.state.jobs import Job
from trioflow.core.state.log import initial_family, replay
from trioflow.core.work.effects import key_of
from trioflow.sim.invariants.payments import WATCHED, Payments
from trioflow.sim.scenario.declarations import declared
from trioflow.sim.verify.transitions import Observer, Transition, Violation


class Bank(Observer[Payments]):
    """It assumes the worst: that every call arrives, and that one with an unknown outcome was paid."""

    def start(self) -> Payments:
        return Payments()

    def after(self, memory: Payments, transition: Transition) -> Payments:
        payments, facts, source = memory.copy(), iter(transition.facts), transition.source
        family = initial_family(facts) if source is None else replay(source.snapshot)
        for fact in facts:
            if type(fact) is JobAdded:
                _call(payments, transition, family, fact.job)
            elif type(fact) is JobEnded:
                _end(payments, transition, family.jobs[fact.job])
            if type(fact) in WATCHED:
                payments.take(transition.after.program, family, fact)
            fact.apply(family, family.instances[fact.instance])
        payments.end_decision()
        return payments


def _call(payments: Payments, transition: Transition, family: Family, job: Job) -> None:
    decision, instance = transition.after, family.instances[job.instance]
    node = decision.graph(instance).nodes[instance.runs[job.run].activity]
    idempotent, effect = declared(node, job, decision.services.skills)
    if effect:
        key = key_of(decision, job)
        payments.call(
            decision.program, family, job, key, decision.secrets.unseal_without_signatures(job.input)
        )
        is_new = not (idempotent and payments.by_key[key].effects)
        if problem := payments.problem(job.id, job.name, is_new=is_new, goes_by_key=idempotent):
            raise Violation(problem)


def _end(payments: Payments, transition: Transition, job: Job) -> None:
    command = transition.move and transition.move.command
    result = command if isinstance(command, FinishJob) and command.job == job.id else None
    if result is None or result.failure is None or result.failure.outcome_unknown:
        payments.took_effect(job.id, job.name)
    if result is not None and (result.failure is None or result.failure.refused):
        payments.replied(job.id, "refusal" if result.failure else "success")
