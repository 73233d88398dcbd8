"""What the servers say of themselves while the test runs."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import psutil

from trioflow.charts import Point
from trioflow_load.api import Api, Broken, Rejected

_PLAIN_SAMPLE = re.compile(r"^((?:process|trioflow)_\w+) ([-+.\de]+)$", re.MULTILINE)
_TIMEOUT_SECONDS = 5


class Monitor:
    """Points are at Unix times."""

    def __init__(self, urls: Sequence[str], model_pid: int | None = None) -> None:
        self._apis = {url: Api([url], _TIMEOUT_SECONDS) for url in urls}
        self.has_servers = bool(urls)
        self._model = None if model_pid is None else psutil.Process(model_pid)
        self.readings: dict[str, dict[str, list[Point]]] = {}
        """By metric, and then by server."""
        self.model_cpu_percent: list[Point] = []
        self.problem: str | None = None

    def sample(self) -> None:
        for url, api in self._apis.items():
            try:
                text = api.ask("GET", "/metrics").decode(errors="replace")
            except (Broken, Rejected) as error:
                self.problem = f"/metrics gave {error}"
                continue
            for name, value in _PLAIN_SAMPLE.findall(text):
                self.readings.setdefault(name, {}).setdefault(url, []).append((time.time(), float(value)))
        if self._model is not None:
            with suppress(psutil.NoSuchProcess):
                self.model_cpu_percent.append((time.time(), self._model.cpu_percent()))

    def every_reading(self, metric: str) -> Iterator[Point]:
        for points in self.readings.get(metric, {}).values():
            yield from points

    def close(self) -> None:
        for api in self._apis.values():
            api.close()
