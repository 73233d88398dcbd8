"""On a server with no CPU to spare, new instances wait, so that answers and signals do not."""

import math

import trio

_RECENT_SECONDS = 5


class Precedence:
    """An answer needs about a dozen passes of the event loop to reach its stream, so passes must be short.

    They are if each lets in only one start. With CPU to spare a pass takes no time, and nothing waits.
    Starts cost less together, so they are spaced only while there are answers or signals to make way for.
    """

    def __init__(self) -> None:
        self._entrance = trio.StrictFIFOLock()
        self._spaced_until = -math.inf

    def note_answer(self) -> None:
        self._spaced_until = trio.current_time() + _RECENT_SECONDS

    async def wait_to_start(self) -> None:
        if trio.current_time() < self._spaced_until:
            async with self._entrance:
                pass
