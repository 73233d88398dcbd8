"""Times one run in any protocol, and records how it went."""

import math
import time
from collections import Counter
from collections.abc import Hashable

from trioflow_load.clients.recorder import recorder
from trioflow_load.clients.script import Script
from trioflow_load.measuring.tally import Timing


class Stopwatch:
    """It runs from when the start was due. Unless `timed`, it records only the headers."""

    def __init__(self, script: Script, subject: str, *, timed: bool = True) -> None:
        now = time.monotonic()
        self._script, self._subject, self._is_timed = script, subject, timed
        self._began = now if script.due is None else script.due
        self._log = recorder.logs[type(script).__name__, subject, timed]
        self._row = self._log.begin(self._began, now - (script.last_ended or math.nan))
        self._reached: dict[Timing, float] = {}
        self._last_tokens: dict[Hashable, float] = {}
        self._counts: Counter[Timing] = Counter()
        self._over_limit: Counter[int] = Counter()

    def reach(self, timing: Timing) -> None:
        """Only the first time counts."""
        if timing not in self._reached and (self._is_timed or timing == "headers"):
            self._reached[timing] = time.monotonic() - self._began
            self.time(timing, 1000 * self._reached[timing])

    def token(self, reply: Hashable) -> None:
        """The wait between two replies is not a time between tokens."""
        if self._is_timed:
            self.reach("firstToken")
            now = time.monotonic()
            if reply in self._last_tokens:
                self.time("betweenTokens", 1000 * (now - self._last_tokens[reply]), shown=False)
            self._last_tokens[reply] = now

    def time(self, timing: Timing, milliseconds: float, times: int = 1, *, shown: bool = True) -> None:
        """Locust's own statistics are too slow to be `shown` every token."""
        recorder.tally.time(timing, milliseconds, times)
        if shown:
            recorder.show(timing, milliseconds)
        self._counts[timing] += times
        for index, (limited, _, limit_ms) in enumerate(self._script.limits):
            if limited == timing and milliseconds > limit_ms:
                self._over_limit[index] += times

    def stop(self, failure: str | None) -> bool:
        """Whether the run went well."""
        now = self._script.last_ended = time.monotonic()
        recorder.tally.count("streams")
        if failure:
            recorder.fail(f"{self._subject}: {failure:.300}", 1000 * (now - self._began))
        else:
            self.reach("run")
            recorder.tally.count("completed")
            recorder.tally.count("good_runs", self._kept_limits())
        self._log.end(self._row, now - self._began, self._reached)
        return not failure

    def _kept_limits(self) -> bool:
        """A limit on a p95 allows one in twenty of the run's own values to be over it."""
        return all(
            self._over_limit[index] <= round((1 - share) * self._counts[timing], 6)
            for index, (timing, share, _) in enumerate(self._script.limits)
        )
