"""One user's time with one instance: starting it, following its stream to the end, and answering it."""

import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import gevent
import msgspec
from gevent.pool import Group
from urllib3 import BaseHTTPResponse

from trioflow_load.api import Api, Broken, Rejected, network_errors
from trioflow_load.clients.checking import BadStream, Event, StreamCheck
from trioflow_load.clients.recorder import recorder
from trioflow_load.clients.script import Script
from trioflow_load.clients.stopwatch import Stopwatch
from trioflow_load.measuring.tally import Timing

_EVENT_STREAM = "text/event-stream"
_TIMER = "timer"
"""A TIMER registers under this name, and needs no signal."""
_RETRY_SECONDS = (0.1, 1.0)
_STEADY_SECONDS = 5
"""A connection that has lasted this long has recovered, even if it had nothing to say."""


class _Failed(Exception):
    pass


class _Patience:
    """Spaces out further tries, and gives up on an outage that lasts too long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = None

    def recover(self) -> None:
        self._deadline = None

    def wait(self, reason: str) -> None:
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline:
            raise _Failed(reason)
        recorder.tally.count("retries")
        gevent.sleep(random.uniform(*_RETRY_SECONDS))


class Run:
    """Given an `instance_id` it only reads. Otherwise it starts an instance, and gives it all it asks for."""

    def __init__(self, api: Api, script: Script, instance_id: str | None = None, *, timed: bool = True):
        self.instance_id = instance_id
        self.on_started: Callable[[str], None] = lambda _: None
        self._api = api
        self._script = script
        self._is_driver = instance_id is None
        self._is_timed = timed
        self._start_key = uuid4().hex
        self._check = StreamCheck()
        self._commands = Group()
        self._sent: dict[str, float] = {}
        """When each answer or signal went out whose effect the stream has yet to show."""
        self._acknowledged_answers: set[str] = set()
        self._failure: str | None = None

    def complete(self) -> bool:
        """Whether all went well. It records its own outcome."""
        # One who joins late did not wait for the whole run, or for its first token.
        is_timed = self._is_timed and self._is_driver
        self._stopwatch = Stopwatch(self._script, self._script.flow_id, timed=is_timed)
        recorder.live_runs += 1
        self._reader = gevent.getcurrent()
        limit = self._script.timeout_seconds
        try:
            with gevent.Timeout(limit, _Failed(f"the run did not end within {limit:g} s")):
                self._follow()
                self._commands.join()
        except (_Failed, BadStream) as error:
            self._failure = self._failure or str(error)
        finally:
            self._commands.kill()
            recorder.live_runs -= 1
        return self._judge()

    def _judge(self) -> bool:
        check, tally = self._check, recorder.tally
        lost = len(self._acknowledged_answers & self._sent.keys()) if check.final else 0
        for name, amount in (("gaps", check.gaps), ("duplicates", check.duplicates), ("lost", lost)):
            tally.count(name, amount)
        faults = (
            check.gaps and "the stream had a gap",
            check.duplicates and "the stream repeated an event",
            self._failure,
            lost and "an acknowledged answer was lost",
            check.final is None and "the stream ended without its final event",
            check.final and check.final.reason_code and f"the instance failed: {check.final.reason_code}",
        )
        reason = str(next(filter(None, faults), ""))
        return self._stopwatch.stop(reason.replace(self.instance_id, "ID") if self.instance_id else reason)

    def _follow(self) -> None:
        patience = _Patience(self._script.resume_seconds)
        while self._check.final is None:
            try:
                response = self._connect()
            except Broken as error:
                patience.wait(f"no stream: {error}")
                continue
            if response.status == 204:
                response.drain_conn()
                return
            connected_at, seq_before = time.monotonic(), self._check.last_seq
            try:
                self._read(response)
            except Broken as error:
                if self._check.final is None:
                    recorder.tally.count("cuts")
                    if self._check.last_seq > seq_before or time.monotonic() - connected_at > _STEADY_SECONDS:
                        patience.recover()
                    patience.wait(f"the stream was cut: {error}")
            finally:
                response.close()

    def _connect(self) -> BaseHTTPResponse:
        script, headers = self._script, {"Accept": _EVENT_STREAM}
        try:
            if self.instance_id is None:
                body = msgspec.json.encode({"flowId": script.flow_id, "variables": dict(script.variables)})
                headers["Idempotency-Key"] = self._start_key
                response = self._api.open("POST", "/v1/instances", body, headers)
                self.instance_id = response.headers.get("Location", "").rpartition("/")[2]
                if not self.instance_id:
                    raise _Failed("the reply to a start had no Location")
                recorder.tally.count("instances")
                self.on_started(self.instance_id)
            else:
                headers["Last-Event-ID"] = str(self._check.last_seq)
                response = self._api.open("GET", f"/v1/instances/{self.instance_id}/events", None, headers)
        except Rejected as error:
            if self.instance_id is None or error.status != 404:
                raise _Failed(f"refused: {error}") from None
            recorder.tally.count("lost", self._is_driver)
            raise _Failed("an acknowledged start was lost") from None
        self._stopwatch.reach("headers")
        return response

    def _read(self, response: BaseHTTPResponse) -> None:
        self._check.reconnect()
        # What a reader catches up on is old for reasons of its own, so it has no lag.
        live_from_ms = 0 if self._is_driver and not self._check.last_seq else time.time() * 1000
        while True:
            with network_errors():
                data = response.read1(self._script.read_bytes)
            if not data:
                raise Broken("the server closed it")
            recorder.stall_watch.hear()
            if events := self._check.feed(data):
                self._measure(events, live_from_ms)
                if self._is_driver:
                    self._react(events)
            if self._check.final is None and self._script.after_read(len(data)):
                recorder.tally.count("reconnects")
                return

    def _measure(self, events: list[Event], live_from_ms: float) -> None:
        recorder.tally.count("events", len(events))
        self._stopwatch.reach("firstEvent")
        for each in events:
            if each.event_type == "flow_token":
                self._stopwatch.token((each.activity_inst_id, each.turn, each.attempt))
        now_ms = time.time() * 1000
        stamps = Counter(each.timestamp for each in events if each.timestamp >= live_from_ms)
        if self._is_timed and stamps:
            for timestamp, times in stamps.items():
                self._stopwatch.time("eventLag", now_ms - timestamp, times, shown=False)
            recorder.show("eventLag", now_ms - min(stamps))

    def _react(self, events: list[Event]) -> None:
        for event in events:
            match event.event_type, event.stage:
                case "human_confirm" | "guard_escalation", _:
                    self._commands.spawn(self._command, self._answer, event)
                case "flow_hook", "onRegistered" if event.event != _TIMER:
                    self._commands.spawn(self._command, self._signal, event)
                case "human_operation", _:
                    self._resumed("answerToResume", event.confirm_id or "")
                case "flow_hook", "onMatched":
                    self._resumed("signalToResume", event.process_inst_id + event.activity_id)

    def _resumed(self, timing: Timing, subject: str) -> None:
        if (sent_at := self._sent.pop(subject, None)) is not None and self._is_timed:
            self._stopwatch.time(timing, (time.monotonic() - sent_at) * 1000)

    def _command(self, send: Callable[[Event], None], event: Event) -> None:
        """In a greenlet of its own, so that the stream is read and timed meanwhile."""
        gevent.sleep(self._script.think_seconds)
        try:
            if self._check.final is None:
                send(event)
        except (_Failed, Rejected, Broken) as error:
            reason = str(error).replace(event.confirm_id, "ID") if event.confirm_id else error
            self._reader.kill(_Failed(f"{event.failed_activity_id or event.activity_id}: {reason}"))

    def _answer(self, event: Event) -> None:
        confirm_id, answers = event.confirm_id or "", self._script.answers
        if event.event_type == "human_confirm":
            actions = (event.config or {}).get("actions") or [None]
            answer = answers.get(event.activity_id, {"action": actions[0]})
        else:
            recorder.tally.count("escalations")
            if event.reason_code not in answers:
                self._failure = f"{event.failed_activity_id} escalated with {event.reason_code}"
            answer = answers.get(event.reason_code or "", "TERMINATE")
            answer = {"operation": answer} if isinstance(answer, str) else answer
        given = {"action": answer} if isinstance(answer, str) else answer
        path = f"/v1/instances/{self.instance_id}"
        self._sent[confirm_id] = time.monotonic()
        try:
            self._post(f"{path}/operations", {"operation": "SEND", **given, "confirmId": confirm_id})
        except Rejected as error:
            # Another branch may have cancelled the task, and then nothing is wrong.
            if error.status != 409 or self._is_open(path, confirm_id):
                raise
        else:
            self._acknowledged_answers.add(confirm_id)
            recorder.tally.count("answers")

    def _is_open(self, path: str, confirm_id: str) -> bool:
        tasks = msgspec.json.decode(self._api.ask("GET", path))["tasks"]
        return any(task["confirmId"] == confirm_id for task in tasks)

    def _signal(self, event: Event) -> None:
        payload = self._script.signals.get(event.event, {})
        self._sent[event.process_inst_id + event.activity_id] = time.monotonic()
        try:
            body = {"name": event.event, "payload": payload, "processInstId": event.process_inst_id}
            self._post("/v1/signals", body)
            recorder.tally.count("signals")
        except Rejected as error:
            # A LISTEN does not keep its instance alive.
            if error.status != 409:
                raise

    def _post(self, path: str, body: dict[str, Any]) -> None:
        patience, headers = _Patience(self._script.resume_seconds), {"Idempotency-Key": uuid4().hex}
        while True:
            try:
                self._api.ask("POST", path, msgspec.json.encode(body), headers)
                return
            except Broken as error:
                patience.wait(f"no reply: {error}")
