"""Ties the tally to a Locust test: its start, its strain, its end, and the workers' shares.

Locust's own `--stop-timeout` is not used. A master that quits waits only half a second for its workers, and
so would miss the runs that were still under way, which are the ones most likely to fail.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import gevent
import msgspec
from locust import events
from locust.runners import STATE_MISSING, MasterRunner, WorkerRunner

from trioflow_load.measuring import histograms
from trioflow_load.measuring.run_log import RunLog
from trioflow_load.measuring.stalls import StallWatch
from trioflow_load.measuring.tally import TIMINGS, Strain, Tally, Timing

_FINISH, _TALLY = "trioflow_finish", "trioflow_tally"
_TICK_SECONDS = 0.1
_STRAIN_SECONDS = 0.5
_POLL_SECONDS = 0.05
_CORRECTIONS_AT_ONCE = 2_000
_logger = logging.getLogger("trioflow.load")


class Recorder:
    def __init__(self) -> None:
        self.live_runs = 0
        self._environment: Any = None
        self._awaited_workers: set[str] = set()
        self._reset()

    def _reset(self) -> None:
        self.tally = Tally(time.time())
        self.is_finishing = False
        self.logs: defaultdict[Hashable, RunLog] = defaultdict(RunLog)
        """By the kind of run."""
        self.stall_watch = StallWatch()
        self.scheduled_users: list[Any] = []
        self.schedule: Any = None
        """The greenlet that starts the runs, in a test at a fixed rate."""
        self._watchers: dict[str, Any] = {}

    def place(self) -> tuple[int, int]:
        """This generator's position among those of the test, and their number."""
        if not isinstance(runner := self._environment.runner, WorkerRunner):
            return 0, 1
        workers = self._environment.parsed_options.trioflow_workers
        return workers.index(runner.client_id), len(workers)

    def watch_for_stalls(self, urls: Sequence[str]) -> None:
        if "stalls" not in self._watchers:
            self._watchers["stalls"] = gevent.spawn(self.stall_watch.watch, urls)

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
        self._reset()
        if isinstance(environment.runner, MasterRunner):
            self._awaited_workers = set(environment.runner.clients)
            # Locust sends its options to the workers along with their users.
            environment.parsed_options.trioflow_workers = sorted(self._awaited_workers)
        else:
            self._watchers["strain"] = gevent.spawn(self._watch_strain)
        if not isinstance(environment.runner, WorkerRunner) and (path := _tally_path(environment)):
            path.with_suffix(".began").write_text(str(self.tally.began))

    def on_stopping(self, environment: Any, **_: Any) -> None:
        if self.is_finishing or isinstance(environment.runner, WorkerRunner):
            return
        if isinstance(environment.runner, MasterRunner):
            self._gather_shares(environment.runner)
            self.tally.ended = time.time()
        else:
            self._finish_runs()
        if self.tally.reasons:
            environment.process_exit_code = 1
        if path := _tally_path(environment):
            path.write_bytes(msgspec.json.encode(self.tally))

    def on_user_error(self, exception: BaseException, **_: Any) -> None:
        self.tally.fail(f"a user class raised {exception!r:.200}")

    def _finish_runs(self) -> None:
        """Each run has a time limit, so this ends."""
        self.is_finishing, last_start = True, time.monotonic()
        if self.schedule is not None:
            self.schedule.get()
        while self.live_runs:
            gevent.sleep(_POLL_SECONDS)
        self.tally.ended = time.time()
        gevent.killall(list(self._watchers.values()))
        self.tally.flush()
        to_unix_time = time.time() - time.monotonic()
        for log in self.logs.values():
            self.tally.healthy_starts += (start + to_unix_time for start in log.healthy_starts())
        if self.schedule is None:
            self._add_missed_starts(last_start)
        else:
            self.tally.latency_growth = max((log.latency_growth() for log in self.logs.values()), default=0)

    def _add_missed_starts(self, until: float) -> None:
        missed: defaultdict[Timing, histograms.Histogram] = defaultdict(histograms.empty)
        starts = (
            each for log in self.logs.values() for each in log.missed_starts(self.stall_watch.stalls, until)
        )
        for count, timings in enumerate(starts, 1):
            self.tally.missed.counts["missed_starts"] = count
            for timing, seconds in timings.items():
                histograms.record(missed[timing], 1000 * seconds)
            if not count % _CORRECTIONS_AT_ONCE:
                # A worker that sends no heartbeats is taken for dead.
                gevent.sleep(0.001)
        self.tally.missed.keep(missed)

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
            users = self._environment.runner.user_count if self.schedule is None else self.live_runs
            strains.append(Strain(time.time(), users, cpu_percent, late_ms))


def _tally_path(environment: Any) -> Path | None:
    path = getattr(environment.parsed_options, "trioflow_tally", None)
    return Path(path) if path else None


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
