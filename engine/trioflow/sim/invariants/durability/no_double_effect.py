"""Each intended effect happens once, neither twice nor never, unless a person was asked."""

from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.effects import EffectEnded
from trioflow.core.state.facts.work import JobAdded
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.core.work.effects import key_of
from trioflow.sim.harness.trace import Answered, Committed, Declined, Presented, Trace, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.invariants.payments import WATCHED, Payments
from trioflow.sim.scenario.declarations import declared

_ADVICE = " Give the service `ctx.idempotency_key`, or mark the work `idempotent: false`."


class NoDoubleEffect(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.payments = Payments()

    @on(JobAdded)
    def note_call(self, added: JobAdded) -> None:
        trace, plan, job = self.trace, self.world.plan, added.job
        node = trace.node(trace.family.instances[job.instance], job.run)
        effect = declared(node, job, plan.project.skills).effect
        if effect is None:
            # An invented skill reads its key if it can. Code that runs may record an effect regardless.
            effect = job.name in plan.callable_skills or bool(plan.project.skills[job.name].context_parameter)
        if effect:
            decision = trace.decision()
            given = decision.secrets.unseal_without_signatures(job.input)
            is_real = job.effect is not None or plan.project.skills[job.name].reads_key
            self.payments.call(plan.program, trace.family, job, key_of(decision, job), given, is_real=is_real)

    @on(EffectEnded)
    def note_own_signal(self, ended: EffectEnded) -> None:
        """An EMIT within the family calls no service that could answer."""
        for job in self.trace.family.jobs.values():
            if job.kind == WITHIN_FAMILY:
                self.payments.replied(job.id, "success" if ended.ending == "done" else "refusal")
                if ended.ending == "done":
                    self.payments.took_effect(job.id, job.name)

    @on(*WATCHED)
    def follow(self, fact: Fact) -> None:
        self.payments.take(self.world.plan.program, self.trace.family, fact)

    @on(Committed)
    def end_decision(self, _: Committed) -> None:
        self.payments.end_decision()

    @on(Answered, Declined)
    def note_reply(self, reply: Answered | Declined) -> None:
        self.payments.replied(reply.job.id, "success" if type(reply) is Answered else "refusal")

    @on(Presented)
    def check(self, call: Presented) -> None:
        job = call.work.job
        if problem := self.payments.problem(job.id, call.name, is_new=call.is_new, goes_by_key=call.has_key):
            is_careless = (
                not call.has_key and declared(call.work.node, job, self.world.plan.project.skills).idempotent
            )
            self.broken(problem + _ADVICE * is_careless)
        if call.is_new:
            self.payments.took_effect(job.id, call.name)
