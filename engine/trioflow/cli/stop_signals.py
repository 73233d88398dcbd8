"""How a command that serves learns that it should stop."""

import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from trioflow.user_code import STOP_SIGNALS


@contextmanager
def receive_stop() -> Iterator[Callable[[], Awaitable[object]]]:
    """Gives a function that waits for SIGINT or SIGTERM. After the block, the process ignores both.

    `timeout` and some supervisors signal a process and then its group. trio passes an unread signal to the
    handler that it replaced, and the default one would kill the process while it closes its store.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
        yield signals.__anext__
