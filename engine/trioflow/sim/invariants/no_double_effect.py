"""Each intended effect happens once, neither twice nor never, unless a person was asked."""

from trioflow.core.effects import key_of
from trioflow.core.facts import Fact
from trioflow.core.facts.work import JobAdded
from trioflow.sim.declarations import declared
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.payments import WATCHED, Payments
from trioflow.sim.story import Answered, Committed, Declined, Presented, Story, on

_ADVICE = " Give the service `ctx.idempotency_key`, or mark the work `idempotent: false`."


class NoDoubleEffect(Invariant):
    def __init__(self, story: Story) -> None:
        super().__init__(story)
        self.payments = Payments()

    @on(JobAdded)
    def note_call(self, added: JobAdded) -> None:
        story, plan, job = self.story, self.world.plan, added.job
        node = story.node(story.family.instances[job.instance], job.run)
        effect = declared(node, job, plan.project.skills).effect
        if effect is None:
            # An invented skill reads its key if it can. Code that runs may record an effect regardless.
            effect = job.name in plan.callable_skills or bool(plan.project.skills[job.name].context_parameter)
        if effect:
            case = story.case()
            given = case.keeper.unseal_without_signatures(job.input)
            self.payments.call(plan.program, story.family, job, key_of(case, job), given)

    @on(*WATCHED)
    def follow(self, fact: Fact) -> None:
        self.payments.take(self.world.plan.program, self.story.family, fact)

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
