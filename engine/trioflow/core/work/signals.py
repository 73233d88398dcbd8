"""Signals: each goes to every subscription that wants it, and one sent to an instance waits for the first."""

import hashlib

from trioflow.core.commands import Signal, SourceSignal
from trioflow.core.decision import Decision
from trioflow.core.flow.routes import EVALUATION_ERRORS
from trioflow.core.kinds import Evaluating
from trioflow.core.kinds.agent_events import (
    addressed,
    deliver,
    keep,
    listener_name,
    passes_filter,
    stop_at_step_limit,
    takers,
    unsuitable,
    wants,
)
from trioflow.core.people.senders import Sender, awaited_events, can_come_to, require_sender
from trioflow.core.queries.views import SignalView
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.signals import SourceHeard
from trioflow.core.state.family import InstanceState
from trioflow.core.state.signals import KeptSignal
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput

_CLOSED = SignalView(delivered=0, error="The source's subscription has closed.")


def take_signal(decision: Decision, command: Signal) -> SignalView:
    if not command.broadcast:
        require_sender(decision, Sender.of(decision, command.caller, command.emitter), command.name)
        _require_known_name(decision, decision.unfinished(command.instance_id), command.name)
    payload = decision.stored(command.payload)
    signal = KeptSignal(
        0, command.instance_id, command.name, payload, command.caller, emitter=command.emitter
    )
    steps = addressed(decision, signal)
    if not command.broadcast and not takers(steps, signal):
        keep(decision, signal)
        return SignalView(delivered=0, filtered=len(steps), kept=True)
    reply = SignalView(delivered=0)
    for ctx in steps:
        with Evaluating(ctx):
            if ctx.run.id in decision.family.subscriptions:
                _offer(ctx, signal, reply)
    return reply


def _offer(ctx: RunContext, signal: KeptSignal, reply: SignalView) -> None:
    try:
        is_wanted = wants(ctx, signal)
    except EVALUATION_ERRORS as error:
        # A broadcast cannot be refused, since other instances may already have taken it.
        reply.error = reply.error or unsuitable(ctx, signal.sender, error)
        raise
    if is_wanted:
        deliver(ctx, signal)
        reply.delivered += 1
    else:
        reply.filtered += 1


def _require_known_name(decision: Decision, instance: InstanceState, name: str) -> None:
    events = awaited_events(decision.program.reached_from(instance.flow_id))
    if not any(can_come_to(event, name) for event in events):
        problem = unknown("signal", name, events) if events else "it waits for no signal at all"
        raise InvalidInput(f"This instance can never take that signal: {problem}", code="unknown_signal")


def take_from_source(decision: Decision, command: SourceSignal) -> SignalView:
    """It is for the source's own subscription alone, and is never kept. A refusal is the reply's `error`."""
    family = decision.family
    if (job := family.jobs.get(command.job)) is None:
        return _CLOSED
    if stop_at_step_limit(ctx := RunContext.at(decision, job.instance, job.run)):
        return _CLOSED
    listener = listener_name(ctx)
    key = None if command.key is None else hashlib.sha256(command.key.encode()).hexdigest()[:32]
    if key in family.source_keys.get(listener, ()):
        return SignalView(delivered=0)
    try:
        name, payload = family.subscriptions[job.run].event, decision.stored(command.payload)
        signal = KeptSignal(0, ctx.instance.id, name, payload, Caller(f"skill:{job.name}"))
        if not passes_filter(ctx, signal):
            return SignalView(delivered=0, filtered=1)
    except EVALUATION_ERRORS as error:
        return SignalView(delivered=0, error=f"The payload does not suit the activity, {error}")
    decision.record(SourceHeard(job.instance, job.id, listener, key))
    with Evaluating(ctx):
        deliver(ctx, signal)
    return SignalView(delivered=1)
