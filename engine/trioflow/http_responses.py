"""What HTTP activities and model endpoints both do with a response."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

T = TypeVar("T")
MAX_RETRY_AFTER_SECONDS = 3600


def retry_after_seconds(headers: Mapping[str, str]) -> float:
    """`Retry-After` holds seconds or a date, and `retry-after-ms` is finer. With neither, the wait is 0."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "")
        with suppress(ValueError, OverflowError):
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) / per_second
            return min(max(0.0, seconds), MAX_RETRY_AFTER_SECONDS)
    return 0


def never_connected(error: BaseException | None) -> bool:
    """Whether httpx2 failed before it sent any of a request. A `ProxyError` is a tunnel that did not open."""
    import httpx2

    return isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)


@asynccontextmanager
async def unwinding(pieces: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """httpx2 nests generators that do not close each other. Cancelling the innermost read ends them all."""
    import anyio  # The client also reads responses, and may run on asyncio.
    import httpx2

    try:
        yield pieces
    finally:
        with anyio.move_on_after(0), suppress(httpx2.RequestError):
            async for _ in pieces:
                pass
