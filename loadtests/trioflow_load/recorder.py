"""Ties the tally to a Locust test: its start, its strain, its end, and the workers' shares.

Locust's own `--stop-timeout` is not used. A master that quits waits only half a second for its workers, and
so would miss the runs that were still under way, which are the ones most likely to fail.
"""

import logging
import time
from pathlib import Path
from typing import Any

import gevent
import msgspec
from locust import events
from locust.runners import STATE_MISSING, MasterRunner, WorkerRunner

from trioflow_load.tally import TIMINGS, Strain, Tally, Timing

_FINISH, _TALLY = "trioflow_finish", "trioflow_tally"
_TICK_SECONDS = 0.1
_STRAIN_SECONDS = 0.5
_POLL_SECONDS = 0.05
_logger = logging.getLogger("trioflow.load")


class Recorder:
    def __init__(self) -> None:
        self.tally = Tally(time.time())
        self.is_finishing = False
        self.live_runs = 0
        self._environment: Any = None
        self._watcher: Any = None
        self._awaited_workers: set[str] = set()

    def time(self, timing: Timing, milliseconds: float) -> None:
        self.tally.time(timing, milliseconds)
        self.show(timing, milliseconds)

    def fail(self, reason: str, milliseconds: float) -> None:
        self.tally.fail(reason)
        self.show("run", milliseconds, reason)

    def show(self, timing: Timing, milliseconds: float, failure: str | None = None) -> None:
        """In Locust's own statistics and web UI."""
        self._environment.events.request.fire(
            request_type="flow",
            name=TIMINGS[timing],
            response_time=max(0, milliseconds),
            response_length=0,
            exception=failure,
            context={},
        )

    def on_init(self, environment: Any, **_: Any) -> None:
        self._environment = environment
        if isinstance(environment.runner, MasterRunner):
            environment.runner.register_message(_TALLY, self._take_share)
        elif isinstance(environment.runner, WorkerRunner):
            environment.runner.register_message(_FINISH, self._send_share, concurrent=True)

    def on_start(self, environment: Any, **_: Any) -> None:
        self.tally, self.is_finishing = Tally(time.time()), False
        if isinstance(environment.runner, MasterRunner):
            self._awaited_workers = set(environment.runner.clients)
        else:
            self._watcher = gevent.spawn(self._watch_strain)

    def on_stopping(self, environment: Any, **_: Any) -> None:
        if self.is_finishing or isinstance(environment.runner, WorkerRunner):
            return
        if isinstance(environment.runner, MasterRunner):
            self._gather_shares(environment.runner)
        else:
            self._finish_runs()
        self.tally.ended = time.time()
        if self.tally.reasons:
            environment.process_exit_code = 1
        if path := getattr(environment.parsed_options, "trioflow_tally", None):
            Path(path).write_bytes(msgspec.json.encode(self.tally))

    def on_user_error(self, exception: BaseException, **_: Any) -> None:
        self.tally.fail(f"a user class raised {exception!r:.200}")

    def _finish_runs(self) -> None:
        """Each run has a time limit, so this ends."""
        self.is_finishing = True
        while self.live_runs:
            gevent.sleep(_POLL_SECONDS)
        if self._watcher is not None:
            self._watcher.kill()

    def _send_share(self, environment: Any, **_: Any) -> None:
        self._finish_runs()
        environment.runner.send_message(_TALLY, msgspec.json.encode(self.tally))

    def _take_share(self, msg: Any, **_: Any) -> None:
        self.tally.merge(msgspec.json.decode(msg.data, type=Tally))
        self._awaited_workers.discard(msg.node_id)

    def _gather_shares(self, master: Any) -> None:
        self.is_finishing = True
        self._awaited_workers.update(master.clients)
        master.send_message(_FINISH)
        while any(
            worker.id in self._awaited_workers and worker.state != STATE_MISSING
            for worker in master.clients.all
        ):
            gevent.sleep(_POLL_SECONDS)
        for worker_id in self._awaited_workers:
            _logger.error("The worker %s left without its figures.", worker_id)
            self.tally.fail("a worker left without its figures")

    def _watch_strain(self) -> None:
        strains: list[Strain] = []
        self.tally.generators.append(strains)
        while True:
            began, cpu_began, ticks = time.monotonic(), time.process_time(), 0
            while (elapsed := time.monotonic() - began) < _STRAIN_SECONDS:
                gevent.sleep(_TICK_SECONDS)
                ticks += 1
            cpu_percent = 100 * (time.process_time() - cpu_began) / elapsed
            late_ms = 1000 * (elapsed / max(1, ticks) - _TICK_SECONDS)
            users = self._environment.runner.user_count
            strains.append(Strain(time.time(), users, cpu_percent, late_ms))


def _add_options(parser: Any) -> None:
    parser.add_argument(
        "--trioflow-script",
        env_var="LOCUST_TRIOFLOW_SCRIPT",
        default="{}",
        include_in_web_ui=False,
        help="A JSON object that replaces attributes of every trioflow user",
    )
    parser.add_argument("--trioflow-tally", include_in_web_ui=False, help="Where to save what was measured")


recorder = Recorder()
_hooks: Any = events
_hooks.init_command_line_parser.add_listener(_add_options)
_hooks.init.add_listener(recorder.on_init)
_hooks.test_start.add_listener(recorder.on_start)
_hooks.test_stopping.add_listener(recorder.on_stopping)
_hooks.user_error.add_listener(recorder.on_user_error)
