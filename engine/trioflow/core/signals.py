"""Signals: each goes to every subscription that wants it, and one sent to an instance waits for the first."""

from trioflow.core.behaviours import Evaluating
from trioflow.core.behaviours.waiting import deliver, wants
from trioflow.core.case import Case
from trioflow.core.commands import Signal
from trioflow.core.facts.work import SignalKept
from trioflow.core.routing import EVALUATION_ERRORS
from trioflow.core.state import KeptSignal
from trioflow.core.step import Step
from trioflow.definition.expressions import is_template
from trioflow.errors import Forbidden, InvalidInput, Overloaded


def take_signal(case: Case, command: Signal) -> int:
    """Returns how many subscriptions took it."""
    family = case.family
    if not command.broadcast:
        _require_sender(case, command)
        case.unfinished(command.instance_id)
    payload = case.stored(command.payload)
    signal = KeptSignal(0, command.instance_id, command.name, payload, command.caller)
    steps = [Step.at(case, each.instance, each.run) for each in family.subscriptions.values()]
    if not command.broadcast and not _any_wants(steps, signal):
        _keep(case, signal)
        return 0
    delivered = 0
    for step in steps:
        with Evaluating(step):
            if step.run.id in family.subscriptions and wants(step, signal):
                deliver(step, signal)
                delivered += 1
    return delivered


def _any_wants(steps: list[Step], signal: KeptSignal) -> bool:
    try:
        return any([wants(step, signal) for step in steps])  # noqa: C419 - every filter must be tried
    except EVALUATION_ERRORS as error:
        message = steps[0].case.message(f"The payload does not suit the activity's filter, {error}")
        raise InvalidInput(message, code="invalid_payload") from None


def _require_sender(case: Case, command: Signal) -> None:
    """A name that is built from values is only known once its activity subscribes, so any may be kept."""
    allowed = command.caller.is_admin or any(
        (node.config.event == command.name or is_template(node.config.event))
        and command.caller.among(node.config.senders)
        for node in case.program.nodes()
    )
    if not allowed:
        raise Forbidden(f"You are not among the senders of the signal {command.name!r:.100}.")


def _keep(case: Case, signal: KeptSignal) -> None:
    limit = case.surroundings.limits.kept_signals
    if len(case.family.signals) >= limit:
        raise Overloaded(f"This instance already keeps {limit:,} signals (limits.kept_signals).")
    kept = KeptSignal(case.next_id(), signal.instance_id, signal.name, signal.payload, signal.sender)
    case.record(SignalKept(0, kept))
