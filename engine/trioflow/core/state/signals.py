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


class KeptSignal(Value, frozen=True):
    id: int
    instance_id: str
    name: str
    payload: Any
    sender: Caller
    was_unreadable: bool = False
    """A filter has failed on it, and so has failed its activity once."""


class Heard(Value, frozen=True):
    """A signal that a LISTEN's match took."""

    listener: str
    """Names the LISTEN within the family, and is the same when it subscribes again."""
    number: int
    """Names the match, and is the same when the signal is given back and taken again."""
    signal: KeptSignal
