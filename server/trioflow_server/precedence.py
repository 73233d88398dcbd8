"""On a server with no CPU to spare, new instances wait, so that answers and signals do not."""

import math

import trio

_RECENT_SECONDS = 5
_MEMORY_SECONDS = 3
_PASSES_BETWEEN_STARTS = 3
_LONGEST_PASS_SECONDS = 0.025
"""A longer pass counts as this, so that one stall does not hold starts back for long."""


class Precedence:
    """An answer needs about a dozen passes of the event loop to reach its stream, so passes must be short.

    They are if starts come in a few passes apart. With CPU to spare a pass takes no time, and nothing waits.
    A start brings most of its work seconds later, so a lull must not let in all that wait: the gap follows
    the mean pass of the last few seconds. Starts cost less together, so they are spaced only while there
    are answers or signals to make way for.
    """

    def __init__(self) -> None:
        self._entrance = trio.StrictFIFOLock()
        self._spaced_until = self._entered_at = -math.inf
        self._mean_pass_seconds = 0.0

    def note_answer(self) -> None:
        self._spaced_until = trio.current_time() + _RECENT_SECONDS

    async def wait_to_start(self) -> None:
        if trio.current_time() >= self._spaced_until:
            return
        async with self._entrance:
            began = trio.current_time()
            await trio.lowlevel.checkpoint()
            this_pass = min(trio.current_time() - began, _LONGEST_PASS_SECONDS)
            due = self._entered_at + _PASSES_BETWEEN_STARTS * self._mean_pass_seconds
            if trio.current_time() < due:
                await trio.sleep_until(due)
            self._note_entry(this_pass)

    def _note_entry(self, this_pass: float) -> None:
        now = trio.current_time()
        elapsed, self._entered_at = now - self._entered_at, now
        # One pass says little about a long time in which nothing started.
        weight = min(elapsed, _PASSES_BETWEEN_STARTS * _LONGEST_PASS_SECONDS) / _MEMORY_SECONDS
        self._mean_pass_seconds *= math.exp(-elapsed / _MEMORY_SECONDS)
        self._mean_pass_seconds += this_pass * weight
