"""Signals: each goes to every subscription that wants it, and one sent to an instance waits for the first."""

import re
from collections.abc import Iterator
from contextlib import suppress

from trioflow.core.commands import Signal
from trioflow.core.decision import Decision
from trioflow.core.flow.routes import EVALUATION_ERRORS
from trioflow.core.kinds import Evaluating
from trioflow.core.kinds.agent_events import deliver, is_addressed, wants
from trioflow.core.people.principals import expand_names
from trioflow.core.people.visibility import can_see
from trioflow.core.queries.views import SignalView
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.work import SignalKept
from trioflow.core.state.family import InstanceState
from trioflow.core.state.signals import KeptSignal
from trioflow.definition.expressions.compiling import SYSTEM_NAMES, is_template, names_in
from trioflow.definition.graph import Graph, Node
from trioflow.definition.spelling import unknown
from trioflow.errors import Forbidden, InvalidInput, Overloaded

_MARKUP_AND_BETWEEN = re.compile(r"\{[{%#].*\}", re.DOTALL)


def take_signal(decision: Decision, command: Signal) -> SignalView:
    family = decision.family
    if not command.broadcast:
        _require_sender(decision, command)
        _require_known_name(decision, decision.unfinished(command.instance_id), command.name)
    payload = decision.stored(command.payload)
    signal = KeptSignal(0, command.instance_id, command.name, payload, command.caller)
    steps = [RunContext.at(decision, each.instance, each.run) for each in family.subscriptions.values()]
    steps = [ctx for ctx in steps if is_addressed(ctx, signal)]
    if not command.broadcast and not _any_wants(steps, signal):
        _keep(decision, signal)
        return SignalView(delivered=0, filtered=len(steps), kept=True)
    reply = SignalView(delivered=0)
    for ctx in steps:
        with Evaluating(ctx):
            if ctx.run.id in family.subscriptions:
                _offer(ctx, signal, reply)
    return reply


def _offer(ctx: RunContext, signal: KeptSignal, reply: SignalView) -> None:
    try:
        is_wanted = wants(ctx, signal)
    except EVALUATION_ERRORS as error:
        # A broadcast cannot be refused, since other instances may already have taken it.
        reply.error = reply.error or _unsuitable(ctx, signal.sender, error)
        raise
    if is_wanted:
        deliver(ctx, signal)
        reply.delivered += 1
    else:
        reply.filtered += 1


def _any_wants(steps: list[RunContext], signal: KeptSignal) -> bool:
    is_wanted = False
    for ctx in steps:
        try:
            is_wanted |= wants(ctx, signal)
        except EVALUATION_ERRORS as error:
            raise InvalidInput(_unsuitable(ctx, signal.sender, error), code="invalid_payload") from None
    return is_wanted


def _unsuitable(ctx: RunContext, sender: Caller, error: Exception) -> str:
    """An expression's error can quote the instance's data, which a sender need not have the right to see."""
    decision, condition = ctx.decision, ctx.node.config.filter
    if not can_see(decision.family, ctx.instance.id, sender) and names_in(condition, "condition") - {
        "payload"
    }:
        return f"The payload does not suit the activity's filter, `{condition}`."
    return str(
        decision.secrets.mask(decision.message(f"The payload does not suit the activity's filter, {error}"))
    )


def _require_known_name(decision: Decision, instance: InstanceState, name: str) -> None:
    graphs = decision.program.reached_from(instance.flow_id)
    events = {node.config.event for graph in graphs for node in graph.nodes.values() if node.config.event}
    if not any(_can_come_to(event, name) for event in events):
        problem = unknown("signal", name, events) if events else "it waits for no signal at all"
        raise InvalidInput(f"This instance can never take that signal: {problem}", code="unknown_signal")


def _can_come_to(event: str | None, name: str) -> bool:
    """Of a name that is built from values, only the text around them is known before it subscribes."""
    if event is None or not is_template(event):
        return event == name
    before, after = _MARKUP_AND_BETWEEN.split(event)
    return name.startswith(before.rstrip()) and name.endswith(after.lstrip())


def _require_sender(decision: Decision, command: Signal) -> None:
    if not command.caller.is_admin and not _is_sender(decision, command.caller, command.name):
        raise Forbidden(f"You are not among the senders of the signal {command.name!r:.100}.")


def _is_sender(decision: Decision, caller: Caller, name: str) -> bool:
    """A name that no activity waits for is let through for any signal's sender, to be refused as unknown."""
    waiting = [
        (graph, node)
        for graph in decision.program.graphs.values()
        for node in graph.nodes.values()
        if node.config.event
    ]
    named = [(graph, node) for graph, node in waiting if _can_come_to(node.config.event, name)]
    subscriptions = [
        each for each in decision.family.subscriptions.values() if each.event == name or not named
    ]
    return any(caller.among(each.senders) for each in subscriptions) or any(
        caller.among(names)
        for graph, node in named or waiting
        for names in _senders_now(decision, graph, node)
    )


def _senders_now(decision: Decision, graph: Graph, node: Node) -> Iterator[tuple[str, ...]]:
    """Whom `senders` would name if the activity subscribed now. They may send a signal to be kept for it."""
    for entry in node.config.senders:
        if not is_template(entry):
            yield (entry,)
            continue
        # System values are known before a child starts. Its variables and outputs are not.
        needs_own_instance = not names_in(entry).issubset(SYSTEM_NAMES)
        for instance in decision.family.instances.values():
            if needs_own_instance and decision.graph(instance) is not graph:
                continue
            for run in instance.live_runs():
                with suppress(*EVALUATION_ERRORS):
                    yield expand_names(RunContext(decision, instance, run), "senders", (entry,))


def _keep(decision: Decision, signal: KeptSignal) -> None:
    limit = decision.services.limits.kept_signals
    if len(decision.family.signals) >= limit:
        raise Overloaded(f"This instance already keeps {limit:,} signals (limits.kept_signals).")
    kept = KeptSignal(decision.next_id(), signal.instance_id, signal.name, signal.payload, signal.sender)
    decision.record(SignalKept(0, kept))
