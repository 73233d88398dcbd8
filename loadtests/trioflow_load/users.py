"""Locust users to subclass in a locustfile. `Script` lists the attributes that they take."""

import random
from functools import cache
from typing import Any, ClassVar
from uuid import uuid4

import gevent
import msgspec
from gevent.event import AsyncResult
from locust import User, between, constant, task

from trioflow_load.api import TOKEN_VARIABLE, Api
from trioflow_load.clients.arrivals import Schedule
from trioflow_load.clients.open_loop import follow_schedule
from trioflow_load.clients.protocol_checks import AguiCheck, ChatCheck
from trioflow_load.clients.protocol_runs import complete_request
from trioflow_load.clients.recorder import recorder
from trioflow_load.clients.runs import Run
from trioflow_load.clients.script import Script


@cache
def _api(urls: tuple[str, ...], token_variable: str | None) -> Api:
    return Api(urls, token_variable=token_variable)


class _Runner(Script, User):
    """Makes one run after another or, given a schedule, serves as the pattern for the runs that are due."""

    abstract = True
    wait_time = between(0.1, 0.5)
    schedule: Any = None
    token_variable: str | None = TOKEN_VARIABLE

    def __init__(self, environment: Any) -> None:
        super().__init__(environment)
        vars(self).update(msgspec.json.decode(environment.parsed_options.trioflow_script))
        self.api = _api(self.urls(), self.token_variable)
        if self.schedule:
            recorder.scheduled_users.append(self)

    def urls(self) -> tuple[str, ...]:
        return tuple(url.strip() for url in (self.host or "").split(","))

    @task
    def run_flow(self) -> None:
        if recorder.is_finishing or recorder.schedule is not None:
            gevent.sleep(1)
        elif self.schedule:
            schedule = msgspec.convert(self.schedule, Schedule)
            recorder.schedule = gevent.spawn(follow_schedule, schedule, recorder.scheduled_users)
        else:
            recorder.watch_for_stalls(self.urls())
            self.run_once()

    def run_once(self) -> bool:
        """Whether the run went well. Override this to vary the attributes from one run to the next."""
        raise NotImplementedError


class FlowUser(_Runner):
    """Starts an instance, reads its stream to the end, and sends each answer and signal that it waits for."""

    abstract = True

    def urls(self) -> tuple[str, ...]:
        return tuple(url.rstrip("/") for url in super().urls())

    def run_once(self) -> bool:
        return Run(self.api, self).complete()


class _PromptUser(_Runner):
    abstract = True
    token_variable: str | None = None
    prompt = "Describe a river in two sentences."
    """The prompt of the bundled flow that calls a model."""


class AguiUser(_PromptUser):
    """Runs the AG-UI agent whose URL is the host, in a new thread each time. The variables are its state."""

    abstract = True

    def run_once(self) -> bool:
        body = {
            "threadId": str(uuid4()),
            "runId": str(uuid4()),
            "state": dict(self.variables),
            "messages": [{"id": str(uuid4()), "role": "user", "content": self.prompt}],
            "tools": [],
            "context": [],
            "forwardedProps": {},
        }
        return complete_request(self.api, self, "agui", body, AguiCheck())


class ChatUser(_PromptUser):
    """Streams a chat completion from the URL that is the host. The variables are further parameters."""

    abstract = True
    model = "default"

    def run_once(self) -> bool:
        messages = [{"role": "user", "content": self.prompt}]
        body = {"model": self.model, "messages": messages, **self.variables, "stream": True}
        return complete_request(self.api, self, "openai", body, ChatCheck())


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
    """All users of a flow in one process read the same instance. The first to finish starts the next.

    At a fixed rate every run is a start, so nothing is shared.
    """

    abstract = True
    wait_time = constant(0)
    _latest: ClassVar[dict[str, Any]] = {}
    _last_read: Any = None

    def run_once(self) -> bool:
        latest = self._latest.get(self.flow_id)
        if self.due is None and latest is not None and latest is not self._last_read:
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
