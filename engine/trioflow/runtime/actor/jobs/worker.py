"""The task that does a job, and that turns whatever comes of it into a command for the actor."""

import logging
import traceback
from contextlib import suppress

import trio
from msgspec.structs import replace

from trioflow.activities.failures import failure_of
from trioflow.core.commands import FinishJob
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.work.results import timed_out
from trioflow.runtime.actor.jobs.dependencies import JobServices
from trioflow.runtime.actor.jobs.generators import Generators
from trioflow.runtime.actor.jobs.owner import Owner
from trioflow.runtime.actor.jobs.running_job import RunningJob
from trioflow.runtime.actor.mailbox import Envelope
from trioflow.runtime.process.wakers import Waker
from trioflow.user_code import causes_of, is_shutdown, text_of

_logger = logging.getLogger("trioflow")


class Worker:
    __slots__ = ("_actor", "_scope", "_services", "_waker", "is_free", "task", "work")

    def __init__(self, actor: Owner, services: JobServices) -> None:
        self._services = services
        self._actor = actor
        self._scope = trio.CancelScope()
        self._waker = Waker()
        self.work: RunningJob | None = None
        self.task: trio.lowlevel.Task | None = None
        self.is_free = False

    def assign(self, job: Job) -> None:
        self.work, self.is_free = RunningJob(self._actor, self._services, job, self._scope), False
        self._waker.wake()

    def dismiss(self) -> None:
        if self.work is None:
            self.is_free = False
            self._waker.wake()
        else:
            self.work = None
            self._scope.cancel()

    async def run(self) -> None:
        task = self.task = trio.lowlevel.current_task()
        generators = Generators()
        try:
            with self._scope:
                await self._do_jobs(task, generators)
        except RuntimeError as error:
            # trio says so here if a skill left a cancel scope or a nursery open, as a generator can.
            _logger.error("A job of instance %s did not end cleanly: %s", self._actor.root, error)
            if self.work is not None and not self._scope.cancel_called:
                self.work.abort(_failure(error))
        finally:
            self.task = None
            generators.release()
        if (work := self.work) is not None and self._scope.cancel_called:
            failure = work.failure or timed_out(work.job.timeout_ms)
            self._actor.post(Envelope(FinishJob(work.job.id, None, failure, None, work.charge)))

    async def _do_jobs(self, task: trio.lowlevel.Task, generators: Generators) -> None:
        actor, scope = self._actor, self._scope
        services, untouched = self._services, task.context.copy()
        # Private to trio, this shows a scope that a skill left open. `actor/__init__.py` says why it is read.
        own_scopes = task._cancel_status
        while (work := self.work) is not None and services.owns(actor.root):
            job = work.job
            if job.interruptions is not None and job.interruptions.stage == "waiting":
                await services.trials.wait_for_turn(actor, job)
                if self.work is None or not services.owns(actor.root):
                    return
            work.start_timeout()
            try:
                try:
                    result = FinishJob(job.id, await services.execute(work))
                finally:
                    if generators.ids:
                        await generators.close_dropped(task)
            except BaseException as error:
                if is_shutdown(error):
                    raise
                # Only trio can tell its own cancellation from a `Cancelled` that a skill raised.
                await trio.lowlevel.checkpoint_if_cancelled()
                result = FinishJob(job.id, None, _failure(error))
                if job.kind in ("skill", "source"):
                    result.causes = causes_of(error)
                    _log_failure(work, error)
            finally:
                services.timeouts.stop(scope)
            if self.work is None or work.failure is not None:
                return
            self.work, result.charge = None, work.charge
            if task._cancel_status is not own_scopes or own_scopes.effectively_cancelled:
                # A task that may be cancelled, by its time-out or a scope left open, must not take a turn.
                actor.post(Envelope(result))
                return
            self.is_free = True
            await actor.post_or_take_turn(Envelope(result))
            # The next job must not see the context variables that this one set.
            if task.context != untouched:
                task.context = untouched.copy()
                await trio.lowlevel.cancel_shielded_checkpoint()  # trio enters the new context on resuming.
            if self.is_free:
                await self._waker.wait()


def _failure(error: BaseException) -> Failure:
    try:
        failure = failure_of(error)
        return replace(failure, message=str.encode(failure.message, errors="replace").decode())
    except BaseException:
        kind = type(error).__name__
        return Failure(f"{kind}: {text_of(error)}", kind, outcome_unknown=True)


def _log_failure(work: RunningJob, error: BaseException) -> None:
    """The frames alone: an exception's text may hold a password, and history has it masked."""
    if _logger.isEnabledFor(logging.INFO):
        with suppress(Exception):  # Reading a frame's source can call a module's own loader.
            frames = "".join(traceback.format_tb(error.__traceback__)[2:]).rstrip()
            message = "The skill %s of instance %s raised %s:\n%s"
            _logger.info(message, work.job.name, work.instance_id, type(error).__name__, frames)
