"""Signals, and the subscriptions that wait for them."""

from typing import Any

from trioflow.core.state import Value
from trioflow.core.state.callers import Caller


class Subscription(Value, frozen=True):
    instance: int
    run: int
    event: str
    senders: tuple[str, ...] = ()
    """Who may send the signal, if the activity's `senders` hold a template. Otherwise empty."""


class Emitter(Value, frozen=True):
    """The EMIT that a signal came from."""

    instance_id: str
    flow_id: str
    chain: int
    """How many signals of flows, each caused by the one before, end with this one."""
    key: str = ""
    """Its idempotency key, if it was sent within the family."""
    is_repeat: bool = False
    """It is sent again for a WAIT that rework undid. A LISTEN has been given the first one back."""


class KeptSignal(Value, frozen=True):
    id: int
    instance_id: str
    name: str
    payload: Any
    sender: Caller
    was_unreadable: bool = False
    """A filter has failed on it, and so has failed its activity once."""
    emitter: Emitter | None = None


class Heard(Value, frozen=True):
    """A signal that a LISTEN's match took."""

    listener: str
    """Names the LISTEN within the family, and is the same when it subscribes again."""
    number: int
    """Names the match, and is the same when the signal is given back and taken again."""
    signal: KeptSignal
