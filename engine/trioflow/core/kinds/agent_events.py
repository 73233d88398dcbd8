"""WAIT and LISTEN with their sources, and what they share with the other sub-modes of AGENT_EVENT."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from trioflow.core.decision import Decision
from trioflow.core.flow.routes import EVALUATION_ERRORS, complete, fail
from trioflow.core.flow.start import open_scope, start
from trioflow.core.kinds.base import Behaviour
from trioflow.core.people.guards import spent_steps, trip
from trioflow.core.people.principals import expand_names
from trioflow.core.people.senders import Sender
from trioflow.core.people.visibility import can_see
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.signals import EmittedTaken, GivenBackTaken, SignalHeard, SignalUnreadable
from trioflow.core.state.facts.work import SignalKept, SignalTaken, Subscribed, Unsubscribed
from trioflow.core.state.ids import instance_key
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.ledger import match_place
from trioflow.core.state.signals import Heard, KeptSignal, Subscription
from trioflow.core.state.tasks import Trip
from trioflow.core.work.cancel import stop_waiting
from trioflow.core.work.effects import place_of
from trioflow.core.work.jobs import issue
from trioflow.core.work.retries import backoff_ms
from trioflow.definition.expressions.compiling import ExpressionError, is_template, names_in
from trioflow.definition.expressions.values import as_text
from trioflow.errors import InvalidInput, Overloaded
from trioflow.events.contract import FlowHook

_UNBOUNDED = 2**52


def show_registered(ctx: RunContext, name: str, resumes_at: int | None = None) -> None:
    ctx.show("paused", resumes_at=resumes_at)
    ctx.emit(FlowHook(stage="onRegistered", event=name, state="EVENT_WAITING"))


def fire(ctx: RunContext, name: str, payload: Any) -> None:
    ctx.emit(FlowHook(stage="onMatched", event=name, pending_event_inst_id=ctx.run.inst_id))
    ctx.emit(FlowHook(stage="onEvent", event=name))
    ctx.emit(FlowHook(stage="onComplete", event=name))
    complete(ctx, payload)


def stop_at_step_limit(ctx: RunContext) -> bool:
    """Past `maxSteps`, a TIMER or a source that went on would open one more escalation with each match."""
    if (cause := spent_steps(ctx)) is not None:
        stop_waiting(ctx)
        trip(ctx, cause)
    return cause is not None


def open_match(ctx: RunContext, number: int) -> RunContext:
    decision, instance = ctx.decision, ctx.instance
    name = instance.first_ids.get(ctx.run.activity, ctx.run.activity)
    scope = open_scope(decision, instance, ctx.scope, "match", ctx.place + match_place(name, number))
    return start(decision, instance, scope, ctx.node, (ctx.run.id,))


def event_name(ctx: RunContext) -> str:
    name = as_text(ctx.render("event"))
    if not name or ctx.decision.stored(name) != name:
        raise ExpressionError("`event` must be a name that is not empty and holds no password")
    return name


class Subscriber(Behaviour):
    """WAIT and LISTEN. The only job that they have is their source."""

    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        decision, name = ctx.decision, event_name(ctx)
        written = ctx.node.config.senders
        senders = expand_names(ctx, "senders", written) if any(map(is_template, written)) else ()
        decision.record(Subscribed(*ctx.ids, name, senders))
        show_registered(ctx, name)
        for _, heard in sorted(decision.family.given_back.get(listener_name(ctx), {}).items()):
            if ctx.is_listening and heard.signal.name == name and passes_filter(ctx, heard.signal):
                decision.record(GivenBackTaken(0, heard.listener, heard.number))
                deliver(ctx, heard.signal, heard.number)
        _take_kept(ctx)
        if ctx.node.config.source is not None and ctx.run.id in decision.family.subscriptions:
            _start_source(ctx, ctx.node.config.source)

    def job_done(self, ctx: RunContext, job: Job, output: Stored) -> None:
        ctx.set_timer("job", backoff_ms(ctx.node, 1), replace(job, attempt=job.attempt + 1, failures=0))

    # Neither escalation keeps the job, since RESUME must subscribe again before the source starts.

    def job_failed(self, ctx: RunContext, job: Job, failure: Failure) -> None:
        fail(ctx, replace(failure, retryable=False))

    def job_in_doubt(self, ctx: RunContext, cause: Trip) -> None:
        stop_waiting(ctx)
        trip(ctx, replace(cause, job=None))


def _start_source(ctx: RunContext, skill: str) -> None:
    """It has no time-out of its own, and by default no last attempt: it ends with the subscription."""
    job_id, arguments = ctx.decision.next_id(), ctx.decision.stored(ctx.render("input"))
    attempts = ctx.node.definition.retry.attempts or _UNBOUNDED
    issue(
        ctx,
        Job(job_id, *ctx.ids, "source", skill, arguments, str(job_id), True, _UNBOUNDED, attempts, "source"),
    )


def _take_kept(ctx: RunContext) -> None:
    """Payloads that the filter cannot read fail the activity once, so that somebody learns of them.

    They stay kept, since the fault may lie in a variable that a person then corrects.
    """
    decision, unreadable = ctx.decision, {}
    for signal in list(decision.family.signals.values()):
        try:
            is_wanted = ctx.run.id in decision.family.subscriptions and wants(ctx, signal)
        except ExpressionError as error:
            if not signal.was_unreadable:
                unreadable[signal.id] = error
            continue
        if is_wanted:
            deliver(ctx, signal)
    if unreadable and ctx.run.id in decision.family.subscriptions:
        for signal_id in unreadable:
            decision.record(SignalUnreadable(0, signal_id))
        raise next(iter(unreadable.values()))


def listener_name(ctx: RunContext) -> str:
    return ctx.instance.item_path + place_of(ctx)


def is_addressed(ctx: RunContext, signal: KeptSignal) -> bool:
    subscription = ctx.decision.family.subscriptions[ctx.run.id]
    return (
        subscription.event == signal.name
        and ctx.instance.within(signal.instance_id)
        and Sender.of(ctx.decision, signal.sender, signal.emitter).among(
            subscription.senders or ctx.node.config.senders
        )
        and not (signal.emitter and signal.emitter.is_repeat and ctx.node.opens_matches)
    )


def passes_filter(ctx: RunContext, signal: KeptSignal) -> bool:
    return ctx.node.config.filter is None or ctx.node.condition("filter")(ctx.names(payload=signal.payload))


def wants(ctx: RunContext, signal: KeptSignal) -> bool:
    return is_addressed(ctx, signal) and passes_filter(ctx, signal)


def deliver(ctx: RunContext, signal: KeptSignal, number: int = 0) -> None:
    """A signal that was given back has the `number` of the match that first took it."""
    decision, instance, run = ctx.decision, ctx.instance, ctx.run
    if ctx.node.kind == "WAIT":
        decision.record(Unsubscribed(*ctx.ids))
    else:
        heard = Heard(listener_name(ctx), number or decision.next_id(), signal)
        ctx = open_match(ctx, heard.number)
        decision.record(SignalHeard(instance.key, run.id, ctx.run.id, heard))
        ctx.show("executing")
    decision.record(SignalTaken(*ctx.ids, signal.id))
    credit = signal.sender.credit
    if (emitter := signal.emitter) is not None:
        decision.record(EmittedTaken(*ctx.ids, emitter.chain, "" if ctx.node.opens_matches else emitter.key))
        credit["emittedBy"] = emitter.instance_id
    ctx.note({"signal": signal.name, **credit})
    fire(ctx, signal.name, signal.payload)


def addressed(decision: Decision, signal: KeptSignal) -> list[RunContext]:
    family = decision.family
    subscriptions: Iterable[Subscription] = family.subscriptions.values()
    instance = family.instances.get(instance_key(signal.instance_id))
    if (
        instance is not None
        and len(instance.live) < len(family.subscriptions)
        and not any(run.children for run in instance.live_runs())
    ):
        # Its thousands of siblings, if it has them, need no look. Nor do its own thousands of live matches.
        subscriptions = [family.subscriptions[run] for run in instance.waits.subscribed]
    steps = [
        RunContext.at(decision, each.instance, each.run)
        for each in subscriptions
        if each.event == signal.name
    ]
    return [ctx for ctx in steps if is_addressed(ctx, signal)]


def takers(steps: list[RunContext], signal: KeptSignal) -> list[RunContext]:
    """Those whose filter the signal passes. It is refused if one cannot read it."""
    found = []
    for ctx in steps:
        try:
            found += [ctx] * passes_filter(ctx, signal)
        except EVALUATION_ERRORS as error:
            raise InvalidInput(unsuitable(ctx, signal.sender, error), code="invalid_payload") from None
    return found


def keep(decision: Decision, signal: KeptSignal) -> None:
    limit = decision.services.limits.kept_signals
    if len(decision.family.signals) >= limit:
        raise Overloaded(f"This instance already keeps {limit:,} signals (limits.kept_signals).")
    decision.record(SignalKept(0, replace(signal, id=decision.next_id())))


def unsuitable(ctx: RunContext, sender: Caller, error: Exception) -> str:
    """An expression's error can quote the instance's data, which a sender need not have the right to see."""
    decision, condition = ctx.decision, ctx.node.config.filter
    if not can_see(decision.family, ctx.instance.id, sender) and names_in(condition, "condition") - {
        "payload"
    }:
        return f"The payload does not suit the activity's filter, `{condition}`."
    return str(
        decision.secrets.mask(decision.message(f"The payload does not suit the activity's filter, {error}"))
    )
