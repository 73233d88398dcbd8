"""The parts of one engine, wired together, and the way from a request to its family's actor.

Nothing below this module knows the host: each part is given only what it uses.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import trio

from trioflow.activities.executor import Executor
from trioflow.core.commands import AdvanceTurn, Operate, Operation, Start, Tick, Verify
from trioflow.core.decision import CoreServices, Decision
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.family import Trace
from trioflow.core.state.ids import root_id
from trioflow.definition.graph import Program
from trioflow.errors import Refused, Unavailable, no_such_instance
from trioflow.runtime.actor.actor import LONGEST_PAUSE_SECONDS, Actor
from trioflow.runtime.actor.admission import Admission
from trioflow.runtime.actor.dependencies import ActorServices
from trioflow.runtime.actor.jobs.dependencies import JobServices
from trioflow.runtime.actor.jobs.generators import watch_generators
from trioflow.runtime.actor.jobs.heartbeats import HeartbeatScheduler
from trioflow.runtime.actor.jobs.timeouts import Timeouts
from trioflow.runtime.actor.jobs.trials import Trials
from trioflow.runtime.actor.loader import Broken, Loader
from trioflow.runtime.actor.mailbox import Envelope, Inspect, Request
from trioflow.runtime.actor.registry import Registry
from trioflow.runtime.actor.token_batches import TokenBatches
from trioflow.runtime.flows.catalogue import Catalogue
from trioflow.runtime.process.wakers import Future
from trioflow.runtime.seams import Seams
from trioflow.runtime.services.chat_turns import TurnQueue
from trioflow.runtime.services.committer import Committer
from trioflow.runtime.services.files import Files
from trioflow.runtime.services.lookup import roots_with
from trioflow.runtime.services.publisher import Publisher
from trioflow.runtime.services.task_changes import TaskChanges
from trioflow.runtime.services.timers import TimerService
from trioflow.runtime.settings import Settings
from trioflow.runtime.signals import Signals
from trioflow.store.interface import StoreError, TurnRow
from trioflow.store.sql.batch import digest

T = TypeVar("T")
_VERIFYING_SECONDS = 2
_logger = logging.getLogger("trioflow")


class Host:
    is_shared = False
    """Whether other nodes use the same store."""

    def __init__(
        self,
        nursery: trio.Nursery,
        seams: Seams,
        settings: Settings,
        services: CoreServices,
        catalogue: Catalogue,
        executor: Executor,
    ) -> None:
        store, limits, now_ms = seams.store, settings.limits, seams.now_ms
        self._nursery = nursery
        self._seams = seams
        self.store = store
        self.now_ms = now_ms
        self.catalogue = catalogue
        self.executor = executor
        self.loop_stalls = 0
        self.actors: dict[str, Actor] = {}
        """By root. Only the registry changes it."""
        self.files = Files(store, seams.blobs, services.vault, limits, now_ms, seams.random_bytes)
        self.loader = Loader(seams, catalogue, self.files, services)
        self.admission = Admission(self.actors, limits)
        self.vault = services.vault
        self.turn_queue = TurnQueue(nursery, store, self.owns, self._program_of, self._advance_turn)
        self._chat_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self.fork_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self.plans_in_hand: set[tuple[str, str]] = set()
        """The kind and key of each stored plan that a task is to carry out."""
        self.committer = Committer(store, self._turn_written)
        self.publisher = Publisher(seams)
        self.task_changes = TaskChanges()
        self.committer.observers.append(self.task_changes.committed)
        self.timers = TimerService(seams, self._tick)
        self.signals = Signals(store, self.deliver, now_ms)
        executor.send_signal = self.signals.emit
        self.tracing, execute = seams.tracing, seams.execute or executor.execute
        jobs = JobServices(
            execute=self.tracing.around_jobs(execute) if self.tracing else execute,
            files=self.files,
            limits=limits,
            tokens_may_wait=settings.token_wait_seconds > 0,
            timeouts=Timeouts(),
            heartbeats=HeartbeatScheduler(settings.heartbeat_seconds, self.publisher, now_ms),
            trials=Trials(self.actors, self.owns),
            owns=self.owns,
        )
        self.actor_services = ActorServices(
            store=store,
            loader=self.loader,
            committer=self.committer,
            token_batches=TokenBatches(settings.token_wait_seconds),
            publisher=self.publisher,
            timers=self.timers,
            files=self.files,
            admission=self.admission,
            limits=limits,
            now_ms=now_ms,
            owns=self.owns,
            jobs=jobs,
            tracing=self.tracing,
        )
        self.registry = Registry(nursery, self.actors, self.actor_services)

    async def start(self) -> None:
        watch_generators()
        jobs = self.actor_services.jobs
        for service in (self.committer, self.timers, jobs.heartbeats, jobs.timeouts, jobs.trials):
            self._nursery.start_soon(service.run)
        self._nursery.start_soon(self.actor_services.token_batches.run)
        self._nursery.start_soon(self.recover)
        self._nursery.start_soon(self._retry_set_aside)

    def start_soon(self, task: Callable[[], Awaitable[None]]) -> None:
        """The task is cancelled when the engine closes."""
        self._nursery.start_soon(task)

    def close(self) -> None:
        self.registry.is_closed = True
        self.admission.close()
        self.publisher.close()
        self.task_changes.close()

    def new_id(self) -> str:
        """Ids sort by the time of their start."""
        return f"{self.now_ms():011x}{self._seams.random_bytes(7).hex()}"

    def traced(self, start: Start) -> Start:
        """Call this in the caller's own task, where its span is current."""
        if self.tracing is not None:
            start.trace = self.tracing.begin(start)
        return start

    def callers_span(self) -> Trace | None:
        """As with `traced`, call this in the caller's own task."""
        return None if self.tracing is None else self.tracing.current()

    def new_turn_id(self, chat_id: str) -> str:
        return self.new_id()

    def chat_feed_key(self, chat_id: str) -> str:
        return digest(chat_id)

    def chat_lock(self, chat_id: str) -> trio.Lock:
        """It keeps messages in the order of their arrival, and spares them a race for the next number."""
        return self._chat_locks.setdefault(chat_id, trio.Lock())

    def _turn_written(self, turn: TurnRow, is_new: bool) -> None:
        if is_new:
            self.publisher.announce_turn(self.chat_feed_key(turn.chat_id), turn.number)
        if not is_new or turn.state != "begun":
            self.turn_queue.look_at(turn.chat_id)

    async def _program_of(self, root: str) -> Program:
        return await self.inspect(root, lambda decision: decision.program)

    async def _advance_turn(self, root: str, command: AdvanceTurn) -> None:
        await self.registry.ask(root, Envelope(command, Future()))

    def owns(self, root: str) -> bool:
        """Whether this process is the one to run the family."""
        return True

    async def executing_activities(self) -> dict[str, list[str]]:
        """By root, where work is under way. An index of it would cost each step a row."""
        families = {root: actor.decision.family for root, actor in self.actors.items() if actor.is_loaded}
        return {
            root: sorted(
                {family.instances[job.instance].runs[job.run].activity for job in family.jobs.values()}
            )
            for root, family in families.items()
            if family.jobs
        }

    async def recover(self) -> None:
        """Wake every family that had work under way. Those that only wait stay in the store."""
        while True:
            try:
                roots = await self.store.executing()
                await self.turn_queue.recover()
                break
            except StoreError as error:
                _logger.error("Recovery waits for the store: %s", error)
                await trio.sleep(LONGEST_PAUSE_SECONDS)
        for root in roots:
            self.registry.wake(root)

    async def _retry_set_aside(self) -> None:
        """Whatever had a family set aside may have been mended since, as by an upgrade or a key."""
        while True:
            try:
                roots = await roots_with(self.store, "set_aside")
                break
            except Unavailable:
                await trio.sleep(LONGEST_PAUSE_SECONDS)
        for root in roots:
            try:
                await self.deliver(Operate(ADMIN, root, Operation(operation="RESUME")), None)
            except (Refused, Unavailable) as error:
                _logger.error("The instance %s is still set aside: %s", root, error)

    async def _tick(self, root: str) -> None:
        await self.registry.ask(root, Envelope(Tick(), Future()))

    async def deliver(self, request: Request, receipt_key: str | None) -> Any:
        """Replies once the request is committed. If the caller is cancelled, it still goes through."""
        root = root_id(request.instance_id)
        if type(request) is Start:
            await self.admission.admit()
            self.registry.actor(root, is_new=True)
        return await self.registry.ask(root, Envelope(request, Future(), receipt_key))

    async def inspect(self, root: str, look: Callable[[Decision], T]) -> T:
        """Look at a family's committed state. This wakes nothing and changes nothing, unless it is broken."""
        try:
            if root in self.actors:
                seen: T = await self.registry.ask(root, Envelope(Inspect(look), Future()))
                return seen
            if (loaded := await self.loader.load(root)) is None:
                raise no_such_instance(root)
            return look(loaded[0])
        except Exception as error:
            if isinstance(error, Broken) and error.__cause__ is not None:
                fault = error
            elif isinstance(error, Refused | Unavailable):
                raise
            else:
                fault = Broken.by(error, "read")
        # Only the node that runs the family can set it aside.
        with trio.move_on_after(_VERIFYING_SECONDS), suppress(Refused, Unavailable):
            await self.deliver(Verify(ADMIN, root), None)
            _logger.error("A reading of instance %s failed.", root, exc_info=fault.__cause__)
        raise fault
