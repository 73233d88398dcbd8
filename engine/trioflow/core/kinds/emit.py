"""EMIT. Its signal is an effect, and so a job.

The runtime carries a signal to another instance, under the job's idempotency key. One within the family is a
job that begins and ends in a single decision.
"""

from msgspec.structs import replace

from trioflow.core.commands import Signal
from trioflow.core.decision import Decision
from trioflow.core.flow.routes import EVALUATION_ERRORS, complete, fail, fail_to_evaluate
from trioflow.core.kinds.agent_events import addressed, deliver, event_name, keep, takers
from trioflow.core.kinds.base import Behaviour
from trioflow.core.people.guards import allowance, trip
from trioflow.core.people.senders import Sender, awaited_events, can_come_to, require_sender
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts import run_and_callers
from trioflow.core.state.facts.signals import EmittedAgain, taking_of
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.core.state.lineage import ancestors
from trioflow.core.state.signals import Emitter, KeptSignal
from trioflow.core.state.tasks import Trip
from trioflow.core.work.effects import end_job
from trioflow.core.work.jobs import request
from trioflow.core.work.traits import Traits
from trioflow.definition.expressions.compiling import ExpressionError
from trioflow.definition.kinds import is_broadcast
from trioflow.errors import Refused
from trioflow.variables import MASK

_CHAIN_LIMIT = "signal_chain"
_ATTEMPTS = 10
_ONCE_UNDER_ITS_KEY = Traits(idempotent=True, effect=True)


class Emit(Behaviour):
    def begin(self, ctx: RunContext) -> None:
        self.advance_when_free(ctx)

    def advance(self, ctx: RunContext) -> None:
        decision, size = ctx.decision, ctx.graph.guards.max_signal_chain
        if _emitter(ctx).chain > (allowed := allowance(ctx, _CHAIN_LIMIT, size)):
            message = (
                f"{ctx.node.name!r} would answer a chain of signals that each caused the next, "
                f"but the flow's maxSignalChain of {allowed:,} is used up."
            )
            trip(ctx, Trip("signal_chain_exceeded", message, _CHAIN_LIMIT, size))
            return
        given = {"event": event_name(ctx), "payload": decision.stored(ctx.render("payload"))}
        if ctx.node.config.to is not None:
            if _holds_password(decision, given):
                raise ExpressionError("`payload` holds a password, which another instance would not hide")
            request(
                ctx, "signal", "emit", given | {"to": _target(ctx)}, _ONCE_UNDER_ITS_KEY, attempts=_ATTEMPTS
            )
            return
        request(ctx, WITHIN_FAMILY, "emit", given, _ONCE_UNDER_ITS_KEY)
        if ctx.run.jobs:  # Otherwise the guard asks about an earlier signal first.
            _send_within_family(ctx, decision.family.jobs[ctx.run.jobs[0]])


def _holds_password(decision: Decision, stored: Stored) -> bool:
    secrets = decision.secrets
    return secrets.guarding and str(secrets.mask(stored)).count(MASK) > str(secrets.unseal(stored)).count(
        MASK
    )


def _target(ctx: RunContext) -> str | None:
    """None for all that wait."""
    if is_broadcast(ctx.node.config.to):
        return None
    to = ctx.decision.stored(ctx.render("to"))
    if not isinstance(to, str) or not to or not to.isprintable():
        raise ExpressionError("`to` must come to the id of an instance")
    return to


def _emitter(ctx: RunContext) -> Emitter:
    callers = run_and_callers(ctx.decision.family, ctx.instance, ctx.run.id)
    chain = max(each.chain for instance, run in callers for each in ancestors(instance, [run]))
    return Emitter(ctx.instance.id, ctx.instance.flow_id, chain + 1)


def _starter(decision: Decision) -> Caller:
    origin = decision.family.origin
    return Caller(origin.user, origin.roles, origin.impersonator)


def signal_of(decision: Decision, job: Job) -> Signal:
    """What the runtime is to deliver for an EMIT with `to`."""
    given, emitter = (
        decision.secrets.unseal(job.input),
        _emitter(RunContext.at(decision, job.instance, job.run)),
    )
    to = given["to"]
    return Signal(_starter(decision), to or "", given["event"], given["payload"], to is None, emitter)


def _send_within_family(ctx: RunContext, job: Job) -> None:
    """Under a key that has been sent, it is sent again only if rework has also undone a WAIT that took it."""
    decision, family = ctx.decision, ctx.decision.family
    earlier = family.ledger.effects[job.key]
    undone = [key for works in family.ledger.reusable.values() for key in works.get(taking_of(job.key), ())]
    is_repeat = earlier.outcome == "done"
    emitter = replace(_emitter(ctx), key=job.key, is_repeat=is_repeat)
    signal = KeptSignal(
        0, family.origin.root, job.input["event"], job.input["payload"], _starter(decision), emitter=emitter
    )
    try:
        output, taking = (earlier.result, []) if is_repeat and not undone else _admit(decision, signal)
    except Refused as refusal:
        end_job(decision, job, "nothing")
        fail(ctx, Failure(str(refusal), "SignalRefused", retryable=False))
        return
    end_job(decision, job, "done", output)
    if undone:
        decision.record(EmittedAgain(0, undone))
    for taker in taking:
        try:
            if taker.run.id in family.subscriptions:
                deliver(taker, signal)
        except EVALUATION_ERRORS as error:
            fail_to_evaluate(taker, error)
    if ctx.run.status == "live":  # The route of a taker may have undone this run, or ended its instance.
        complete(ctx, output)


def _admit(decision: Decision, signal: KeptSignal) -> tuple[Stored, list[RunContext]]:
    """The EMIT's output, and who takes the signal now. If nobody does, this keeps it.

    A name that no flow of the family waits for is let go, so that a child can also run with no parent.
    """
    steps = addressed(decision, signal)
    taking = takers(steps, signal)
    events = awaited_events(decision.program.graphs.values())
    is_kept = not taking and any(can_come_to(event, signal.name) for event in events)
    if is_kept:
        require_sender(decision, Sender.of(decision, signal.sender, signal.emitter), signal.name)
        keep(decision, signal)
    return {"delivered": len(taking), "filtered": len(steps) - len(taking), "kept": is_kept}, taking
