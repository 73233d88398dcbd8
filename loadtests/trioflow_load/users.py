"""Locust users to subclass in a locustfile. `Script` lists the attributes that they take."""

import random
from functools import cache
from typing import Any, ClassVar

import gevent
import msgspec
from gevent.event import AsyncResult
from locust import User, between, constant, task

from trioflow_load.api import Api
from trioflow_load.recorder import recorder
from trioflow_load.runs import Run
from trioflow_load.script import Script


@cache
def _api(hosts: str) -> Api:
    return Api([url.strip().rstrip("/") for url in hosts.split(",")])


class FlowUser(Script, User):
    """Starts an instance, reads its stream to the end, and sends each answer and signal that it waits for."""

    abstract = True
    wait_time = between(0.1, 0.5)

    def __init__(self, environment: Any) -> None:
        super().__init__(environment)
        vars(self).update(msgspec.json.decode(environment.parsed_options.trioflow_script))
        self.api = _api(self.host or "")

    @task
    def run_flow(self) -> None:
        if recorder.is_finishing:
            gevent.sleep(1)
        else:
            self.run_once()

    def run_once(self) -> bool:
        """Whether the run went well. Override this to vary the attributes from one run to the next."""
        return Run(self.api, self).complete()


class SlowUser(FlowUser):
    """Reads slowly. Its streams are checked, but only their headers are timed."""

    abstract = True
    read_bytes = 1024
    bytes_per_second: float = 8192

    def run_once(self) -> bool:
        return Run(self.api, self, timed=False).complete()

    def after_read(self, size_bytes: int) -> bool:
        gevent.sleep(size_bytes / self.bytes_per_second)
        return False


class ReconnectingUser(FlowUser):
    """Drops its connection at random, in mid-event too, and resumes with `Last-Event-ID`."""

    abstract = True
    read_bytes = 1024
    drop_chance: float = 0.1

    def after_read(self, size_bytes: int) -> bool:
        return random.random() < self.drop_chance


class SharedInstanceUser(FlowUser):
    """All users of a flow in one process read the same instance. The first to finish starts the next."""

    abstract = True
    wait_time = constant(0)
    _latest: ClassVar[dict[str, Any]] = {}
    _last_read: Any = None

    def run_once(self) -> bool:
        latest = self._latest.get(self.flow_id)
        if latest is not None and latest is not self._last_read:
            self._last_read = latest
            instance_id = latest.get()
            return instance_id is not None and Run(self.api, self, instance_id).complete()
        self._last_read = self._latest[self.flow_id] = started = AsyncResult()
        run = Run(self.api, self)
        run.on_started = started.set
        try:
            return run.complete()
        finally:
            started.set(run.instance_id)
