"""What a connection and the application know of each other: ASGI, and two extensions of it."""

from collections.abc import Awaitable, Callable
from typing import Any

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]

RECEIVE_AT_ONCE = "trioflow.receive_at_once"
"""Every HTTP request has this. It is `receive`, but raises `trio.WouldBlock` in place of waiting."""
WRITE_AT_ONCE = "trioflow.write_at_once"
"""Where a request has this, it writes a piece of the response's body if it need not wait.

After False, the caller must `send` that same piece next.
"""
