"""AGENT_EVENT: waiting for a time, for one signal, or for every signal of a name."""

from typing import Any

from trioflow.core.behaviours.base import Behaviour
from trioflow.core.effects import place_of
from trioflow.core.facts.signals import GivenBackTaken, SignalHeard
from trioflow.core.facts.work import SignalTaken, Subscribed, Unsubscribed
from trioflow.core.flow.start import open_scope, start
from trioflow.core.principals import expand_names
from trioflow.core.routing import complete
from trioflow.core.state import Heard, KeptSignal
from trioflow.core.step import Step
from trioflow.definition.expressions import ExpressionError, is_template
from trioflow.definition.graph import milliseconds
from trioflow.definition.values import as_text
from trioflow.events.contract import FlowHook

_TIMER = "timer"


def _registered(step: Step, name: str) -> None:
    step.show("paused")
    step.emit(FlowHook(stage="onRegistered", event=name, state="EVENT_WAITING"))


def _fired(step: Step, name: str, payload: Any) -> None:
    step.emit(FlowHook(stage="onMatched", event=name, pending_event_inst_id=step.run.inst_id))
    step.emit(FlowHook(stage="onEvent", event=name))
    step.emit(FlowHook(stage="onComplete", event=name))
    complete(step, payload)


class Timer(Behaviour):
    has_deadline = True

    def begin(self, step: Step) -> None:
        step.set_timer("advance", milliseconds(step.render("duration")))
        _registered(step, _TIMER)

    def advance(self, step: Step) -> None:
        _fired(step, _TIMER, None)


class Subscriber(Behaviour):
    """WAIT and LISTEN."""

    has_deadline = True

    def begin(self, step: Step) -> None:
        case, name = step.case, as_text(step.render("event"))
        if not name or case.stored(name) != name:
            raise ExpressionError("`event` must be a name that is not empty and holds no password")
        written = step.node.config.senders
        senders = expand_names(step, "senders", written) if any(map(is_template, written)) else ()
        case.record(Subscribed(*step.ids, name, senders))
        _registered(step, name)
        case.touch(step.instance, step.scope)
        for _, heard in sorted(case.family.given_back.get(listener_name(step), {}).items()):
            if step.is_listening and heard.signal.name == name and _passes_filter(step, heard.signal):
                case.record(GivenBackTaken(0, heard.listener, heard.number))
                deliver(step, heard.signal, heard.number)
        _take_kept(step)


def _take_kept(step: Step) -> None:
    """A signal that the filter cannot read fails the activity, unless a WAIT finds a later one to take."""
    family, unreadable = step.case.family, None
    for signal in list(family.signals.values()):
        if step.run.id not in family.subscriptions:
            return
        try:
            is_wanted = wants(step, signal)
        except ExpressionError as error:
            if step.node.kind != "WAIT":
                raise
            unreadable = unreadable or error
            continue
        if is_wanted:
            deliver(step, signal)
    if unreadable and step.run.id in family.subscriptions:
        raise unreadable


def listener_name(step: Step) -> str:
    return step.instance.scope + place_of(step)


def is_addressed(step: Step, signal: KeptSignal) -> bool:
    subscription = step.case.family.subscriptions[step.run.id]
    return (
        subscription.event == signal.name
        and step.instance.within(signal.instance_id)
        and signal.sender.among(subscription.senders or step.node.config.senders)
    )


def _passes_filter(step: Step, signal: KeptSignal) -> bool:
    return step.node.config.filter is None or step.node.condition("filter")(
        step.names(payload=signal.payload)
    )


def wants(step: Step, signal: KeptSignal) -> bool:
    return is_addressed(step, signal) and _passes_filter(step, signal)


def deliver(step: Step, signal: KeptSignal, number: int = 0) -> None:
    """A signal that was given back has the `number` of the match that first took it."""
    case, instance, run = step.case, step.instance, step.run
    if step.node.kind == "WAIT":
        case.record(Unsubscribed(*step.ids))
    else:
        heard = Heard(listener_name(step), number or case.next_id(), signal)
        match = open_scope(case, instance, step.scope, "match", f"{step.place}{run.activity}/{heard.number}/")
        step = start(case, instance, match, step.node, (run.id,))
        case.record(SignalHeard(instance.key, run.id, match.id, heard))
        step.show("executing")
    case.record(SignalTaken(*step.ids, signal.id))
    step.note({"signal": signal.name, **signal.sender.credit})
    _fired(step, signal.name, signal.payload)
