"""A thread that says who holds the event loop, since nothing on the loop can while it is held."""

import inspect
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import trio

from trioflow.activities.skills.loops import Loop
from trioflow.runtime.host import Host
from trioflow.user_code import users_frames

LIMIT_SECONDS = 1
_TICK_SECONDS = 0.1
_logger = logging.getLogger("trioflow")


@contextmanager
def watching_the_loop(host: Host, loop: Loop = "trio") -> Iterator[None]:
    watchdog = _Watchdog(host) if loop == "trio" else _AsyncioWatchdog(host)
    threading.Thread(target=watchdog.run, name="trioflow watchdog", daemon=True).start()
    try:
        yield
    finally:
        watchdog.stop.set()


class _Watchdog:
    _HELD = "the event loop for over %d s, and all else waits"

    def __init__(self, host: Host) -> None:
        self.stop = threading.Event()
        self._host = host
        self._call_soon: Callable[[Callable[[], None]], object] = (
            trio.lowlevel.current_trio_token().run_sync_soon
        )
        self._loop_thread = threading.get_ident()

    def run(self) -> None:
        answered = threading.Event()
        answered.set()
        holder, is_reported = None, False
        held_since = now = time.monotonic()
        while not self.stop.wait(_TICK_SECONDS):
            before, now = now, time.monotonic()
            if answered.is_set():
                answered.clear()
                with suppress(trio.RunFinishedError):
                    self._call_soon(answered.set)
                holder, is_reported, held_since = None, False, now
                # Code that keeps the interpreter's lock holds this thread up too, and is seen as it ends.
                if now - before < LIMIT_SECONDS:
                    continue
                held_since = before
            stack = list(traceback.walk_stack(sys._current_frames()[self._loop_thread]))[::-1]
            task_frame = next(
                (each for each, _ in stack if each.f_code.co_flags & inspect.CO_COROUTINE), None
            )
            if task_frame is None or holder not in (None, task_frame):
                is_reported, held_since = False, now
            holder = task_frame
            if holder is not None and not is_reported and now - held_since >= LIMIT_SECONDS:
                is_reported = True
                self._report(holder, stack)

    def _report(self, task_frame: FrameType, stack: list[tuple[FrameType, int]]) -> None:
        self._host.loop_stalls += 1
        place = " > ".join(users_frames(stack[[each for each, _ in stack].index(task_frame) :]))
        _logger.warning(
            f"%s has held {self._HELD}. It is at %s.",
            self._name(task_frame),
            LIMIT_SECONDS,
            place or f"{stack[-1][0].f_code.co_filename}:{stack[-1][1]}",
        )

    def _name(self, task_frame: FrameType) -> str:
        # The loop may go on at any moment, so each collection is copied before it is walked.
        for actor in list(self._host.actors.values()):
            supervisor = getattr(actor, "supervisor", None)  # An actor has one only while its task runs.
            for job, worker in list(supervisor.jobs.values()) if supervisor else ():
                task, work = worker.task, worker.work
                if task is not None and work is not None and _runs_within(task, task_frame):
                    kind = "skill" if job.kind in ("skill", "source") else f"{job.kind} call"
                    return f"The {kind} {job.name} of instance {work.instance_id}"
        return "Code outside any skill"


class _AsyncioWatchdog(_Watchdog):
    _HELD = "the asyncio loop for over %d s, and all asyncio skills wait"

    def __init__(self, host: Host) -> None:
        from trioflow.activities.skills.asyncio_loop import shared_loop

        super().__init__(host)
        self._shared = shared_loop()
        self._call_soon, self._loop_thread = self._shared.post, self._shared.thread.ident or 0

    def _name(self, task_frame: FrameType) -> str:
        for task in list(self._shared.tasks):
            if getattr(task.get_coro(), "cr_frame", None) is task_frame:
                return task.get_name()
        return "A task that a skill or a lifespan started"


def _runs_within(task: trio.lowlevel.Task, task_frame: FrameType) -> bool:
    return getattr(task.coro, "cr_frame", None) is task_frame or any(
        _runs_within(child, task_frame) for nursery in task.child_nurseries for child in nursery.child_tasks
    )
