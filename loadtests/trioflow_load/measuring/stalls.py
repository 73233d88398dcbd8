"""Telling a stalled server from one whose runs merely have nothing to say."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress

import gevent

from trioflow_load.api import Api, Broken, Rejected
from trioflow_load.measuring.run_log import Stall

_SILENCE_SECONDS = 0.25


class StallWatch:
    """When every stream is silent, it asks the server something harmless. A stall leaves that unanswered."""

    def __init__(self) -> None:
        self.stalls: list[Stall] = []
        self._last_heard = time.monotonic()
        self._asked_at: float | None = None

    def hear(self) -> None:
        """The server has sent something, which ends any stall."""
        now = time.monotonic()
        if self._asked_at is not None and now - self._asked_at > _SILENCE_SECONDS:
            self.stalls.append((self._last_heard, now))
        self._last_heard, self._asked_at = now, None

    def watch(self, urls: Sequence[str]) -> None:
        """Until it is killed."""
        with closing(Api(urls, token_variable=None)) as api:
            try:
                while True:
                    gevent.sleep(_SILENCE_SECONDS)
                    if time.monotonic() - self._last_heard > _SILENCE_SECONDS:
                        self._ask(api)
            finally:
                self.hear()

    def _ask(self, api: Api) -> None:
        self._asked_at = self._asked_at or time.monotonic()
        with suppress(Broken):
            with suppress(Rejected):
                api.ask("OPTIONS", "")
            self.hear()
