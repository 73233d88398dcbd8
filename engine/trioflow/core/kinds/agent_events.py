"""AGENT_EVENT: waiting for a time, for one signal, or for every signal of a name."""

from typing import Any

from trioflow.core.flow.routes import complete
from trioflow.core.flow.start import open_scope, start
from trioflow.core.kinds.base import Behaviour
from trioflow.core.people.principals import expand_names
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.signals import GivenBackTaken, SignalHeard, SignalUnreadable
from trioflow.core.state.facts.work import SignalTaken, Subscribed, Unsubscribed
from trioflow.core.state.signals import Heard, KeptSignal
from trioflow.core.work.effects import place_of
from trioflow.definition.expressions.compiling import ExpressionError, is_template
from trioflow.definition.expressions.values import as_text
from trioflow.definition.graph import milliseconds
from trioflow.events.contract import FlowHook

_TIMER = "timer"


def _registered(ctx: RunContext, name: str, resumes_at: int | None = None) -> None:
    ctx.show("paused", resumes_at=resumes_at)
    ctx.emit(FlowHook(stage="onRegistered", event=name, state="EVENT_WAITING"))


def _fired(ctx: RunContext, name: str, payload: Any) -> None:
    ctx.emit(FlowHook(stage="onMatched", event=name, pending_event_inst_id=ctx.run.inst_id))
    ctx.emit(FlowHook(stage="onEvent", event=name))
    ctx.emit(FlowHook(stage="onComplete", event=name))
    complete(ctx, payload)


class Timer(Behaviour):
    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        wait_ms = milliseconds(ctx.render("duration"))
        ctx.set_timer("advance", wait_ms)
        _registered(ctx, _TIMER, ctx.decision.now_ms + wait_ms)

    def advance(self, ctx: RunContext) -> None:
        _fired(ctx, _TIMER, None)


class Subscriber(Behaviour):
    """WAIT and LISTEN."""

    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        decision, name = ctx.decision, as_text(ctx.render("event"))
        if not name or decision.stored(name) != name:
            raise ExpressionError("`event` must be a name that is not empty and holds no password")
        written = ctx.node.config.senders
        senders = expand_names(ctx, "senders", written) if any(map(is_template, written)) else ()
        decision.record(Subscribed(*ctx.ids, name, senders))
        _registered(ctx, name)
        for _, heard in sorted(decision.family.given_back.get(listener_name(ctx), {}).items()):
            if ctx.is_listening and heard.signal.name == name and _passes_filter(ctx, heard.signal):
                decision.record(GivenBackTaken(0, heard.listener, heard.number))
                deliver(ctx, heard.signal, heard.number)
        _take_kept(ctx)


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
        and signal.sender.among(subscription.senders or ctx.node.config.senders)
    )


def _passes_filter(ctx: RunContext, signal: KeptSignal) -> bool:
    return ctx.node.config.filter is None or ctx.node.condition("filter")(ctx.names(payload=signal.payload))


def wants(ctx: RunContext, signal: KeptSignal) -> bool:
    return is_addressed(ctx, signal) and _passes_filter(ctx, signal)


def deliver(ctx: RunContext, signal: KeptSignal, number: int = 0) -> None:
    """A signal that was given back has the `number` of the match that first took it."""
    decision, instance, run = ctx.decision, ctx.instance, ctx.run
    if ctx.node.kind == "WAIT":
        decision.record(Unsubscribed(*ctx.ids))
    else:
        heard = Heard(listener_name(ctx), number or decision.next_id(), signal)
        match = open_scope(
            decision, instance, ctx.scope, "match", f"{ctx.place}{run.activity}/{heard.number}/"
        )
        ctx = start(decision, instance, match, ctx.node, (run.id,))
        decision.record(SignalHeard(instance.key, run.id, match.id, heard))
        ctx.show("executing")
    decision.record(SignalTaken(*ctx.ids, signal.id))
    ctx.note({"signal": signal.name, **signal.sender.credit})
    _fired(ctx, signal.name, signal.payload)
