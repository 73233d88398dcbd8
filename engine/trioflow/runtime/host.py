"""The actors of one process, and the services that they share."""

import contextvars
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
import trio

from trioflow.activities.executor import Executor
from trioflow.core.commands import Start, Tick, Verify
from trioflow.core.decide import open_decision
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.family import Family
from trioflow.core.state.log import replay
from trioflow.errors import NotFound, Overloaded, Refused, Unavailable
from trioflow.events.encoding import decode_events
from trioflow.runtime.actor.actor import LONGEST_PAUSE_SECONDS, Actor
from trioflow.runtime.actor.generators import watch_generators
from trioflow.runtime.actor.journal import Journal
from trioflow.runtime.actor.mailbox import Envelope, Inspect, Request
from trioflow.runtime.actor.set_aside import Broken, mark_of, refusal_of, try_again
from trioflow.runtime.actor.timeouts import Timeouts
from trioflow.runtime.actor.trials import Trials
from trioflow.runtime.queries.listing import roots_with
from trioflow.runtime.seams import Seams, Subject
from trioflow.runtime.services.catalogue import Catalogue
from trioflow.runtime.services.committer import Committer
from trioflow.runtime.services.files import Files, store_needed
from trioflow.runtime.services.providers import NOTHING_PROVIDED, ProviderFailed, ask_provider
from trioflow.runtime.services.streams import IDLE_FEED_BYTES, Chunk, Feed
from trioflow.runtime.services.timers import HeartbeatScheduler, TimerService
from trioflow.runtime.settings import Settings
from trioflow.runtime.wakers import Reply
from trioflow.store.interface import StoredFamily, StoreError
from trioflow.user_code import is_shutdown

T = TypeVar("T")
_LARGE_SNAPSHOT_BYTES = 256 * 1024
_VERIFYING_SECONDS = 2
_logger = logging.getLogger("trioflow")


class Counters(msgspec.Struct):
    """Since the engine was opened."""

    instances_started: int = 0
    events: int = 0
    loop_stalls: int = 0


class Host:
    def __init__(
        self,
        nursery: trio.Nursery,
        seams: Seams,
        settings: Settings,
        services: CoreServices,
        catalogue: Catalogue,
        executor: Executor,
    ) -> None:
        self.seams = seams
        self.store = seams.store
        self.now_ms = seams.now_ms
        self.limits = settings.limits
        self.catalogue = catalogue
        self.executor = executor
        self.files = Files(
            seams.store, seams.blobs, services.vault, self.limits, seams.now_ms, seams.random_bytes
        )
        self.committer = Committer(seams.store)
        self.alarms = TimerService(seams, lambda root: self._ask(root, Envelope(Tick(), Reply())))
        self.heartbeat_ms = round(settings.heartbeat_seconds * 1000)
        self.heartbeat_scheduler = HeartbeatScheduler(settings.heartbeat_seconds)
        self.timeouts = Timeouts()
        self.stopped: dict[str, tuple[int, ...]] = {}
        """The families whose work the shutdown has interrupted, each with its jobs that had not begun."""
        self.counters = Counters()
        self.actors: dict[str, Actor] = {}
        self.trials = Trials(self.actors)
        self.feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self.waiting_starts = trio.lowlevel.ParkingLot()
        self.lingering = 0
        """How many actors stay in memory with no work under way."""
        self.is_closed = False
        self._nursery = nursery
        self._services = services
        self._admitted = 0
        self._large_loads = trio.Lock()
        self._context = contextvars.copy_context()
        watch_generators()

    async def start(self) -> None:
        for service in (self.committer, self.alarms, self.heartbeat_scheduler, self.timeouts, self.trials):
            self._nursery.start_soon(service.run)
        self._nursery.start_soon(self.recover)
        self._nursery.start_soon(self._retry_set_aside)

    def start_soon(self, task: Callable[[], Awaitable[None]]) -> None:
        """It is cancelled when the engine closes."""
        self._nursery.start_soon(task)

    def close(self) -> None:
        self.is_closed = True
        self.waiting_starts.unpark_all()
        for feed in list(self.feeds.values()):
            feed.close()

    def new_id(self) -> str:
        """Ids sort by the time of their start."""
        return f"{self.now_ms():011x}{self.seams.random_bytes(7).hex()}"

    def owns(self, root: str) -> bool:
        """Whether this process is the one to run the family."""
        return True

    async def recover(self) -> None:
        """Wake every family that had work under way. Those that only wait stay in the store."""
        while True:
            try:
                roots = await self.store.executing()
                break
            except StoreError as error:
                _logger.error("Recovery waits for the store: %s", error)
                await trio.sleep(LONGEST_PAUSE_SECONDS)
        for root in roots:
            self.wake(root)

    async def _retry_set_aside(self) -> None:
        while True:
            try:
                roots = await roots_with(self.store, "set_aside")
                break
            except Unavailable:
                await trio.sleep(LONGEST_PAUSE_SECONDS)
        for root in roots:
            await try_again(self, root)

    def wake(self, root: str, waiting: Sequence[Envelope] = ()) -> None:
        for envelope in (Envelope(Tick()), *waiting):
            if not self.is_closed:
                self._actor(root).post(envelope)
            elif envelope.reply is not None:
                envelope.reply.give(error=Unavailable("The engine has stopped."))

    async def deliver(self, request: Request, receipt_key: str | None) -> Any:
        """Replies once it is committed. If the caller is cancelled, the request still goes through."""
        root = request.instance_id.partition(".")[0]
        if type(request) is Start:
            if self.waiting_starts or len(self.actors) + self._admitted >= self.limits.executing_instances:
                await self._wait_for_room()
            self._actor(root, is_new=True)
        return await self._ask(root, Envelope(request, Reply(), receipt_key))

    async def _wait_for_room(self) -> None:
        if len(self.waiting_starts) >= self.limits.waiting_starts:
            raise Overloaded(
                f"{self.limits.executing_instances:,} instances are executing (limits.executing_instances) "
                f"and {self.limits.waiting_starts:,} starts wait (limits.waiting_starts). Try again later."
            )
        await self.waiting_starts.park()
        self._admitted -= 1

    async def _ask(self, root: str, envelope: Envelope) -> Any:
        actor = self._actor(root)
        if actor.waiting_callers >= self.limits.waiting_commands:
            limit = self.limits.waiting_commands
            raise Overloaded(f"{limit:,} requests already wait for this instance (limits.waiting_commands).")
        actor.waiting_callers += 1
        actor.post(envelope)
        assert envelope.reply is not None
        return await envelope.reply.take()

    def _actor(self, root: str, *, is_new: bool = False) -> Actor:
        if self.is_closed:
            raise Unavailable("The engine has stopped.")
        if (actor := self.actors.get(root)) is None:
            actor = self.actors[root] = Actor(self, root, is_new=is_new)
            # A task inherits context variables, and those of whoever happened to wake it are not its own.
            self._context.run(self._nursery.start_soon, actor.run)
        return actor

    def forget(self, actor: Actor) -> None:
        if self.actors.get(actor.root) is actor:
            del self.actors[actor.root]
            if not actor.feed.ended:
                actor.feed.trim(IDLE_FEED_BYTES)
            if self.waiting_starts and len(self.actors) + self._admitted < self.limits.executing_instances:
                self._admitted += len(self.waiting_starts.unpark())

    async def inspect(self, root: str, look: Callable[[Decision], T]) -> T:
        """Look at a family's committed state. This wakes nothing and changes nothing, unless it is broken."""
        try:
            if root in self.actors:
                seen: T = await self._ask(root, Envelope(Inspect(look), Reply()))
                return seen
            if (loaded := await self.load(root)) is None:
                raise NotFound(f"There is no instance {root!r:.100}.")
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

    async def load(self, root: str) -> tuple[Decision, Journal] | None:
        with store_needed():
            stored = await self.store.load(root) if root.isascii() else None
        if stored is None:
            return None
        if (mark := mark_of(stored)) is not None:
            raise refusal_of(mark)
        decision = await self.replay(stored)
        try:
            return decision, Journal(stored, decision.family)
        except Exception as error:
            raise Broken.by(error, "loaded") from error

    async def replay(self, stored: StoredFamily) -> Decision:
        if len(stored.snapshot or b"") > _LARGE_SNAPSHOT_BYTES:
            # Many callers can be here at once. The lock lets them through one to a pass of the event loop.
            async with self._large_loads:
                await trio.lowlevel.checkpoint()
        try:
            if stored.snapshot is None and len(stored.facts) != stored.number:
                raise LookupError(f"The log has {len(stored.facts)} of its {stored.number} entries.")
            return await self.decision_of(replay(stored.snapshot, stored.facts), stored.last_seq)
        except Unavailable:
            raise
        except Exception as error:
            raise Broken.by(error, "loaded") from error

    async def decision_of(self, family: Family, last_seq: int) -> Decision:
        origin = family.origin
        program = await self.catalogue.version(origin.version)
        provided = await self._provided(Subject(origin.root, family.root.flow_id, origin.user))
        try:
            return Decision(program, family, self._services, provided, last_seq)
        except Exception as error:
            if provided is NOTHING_PROVIDED:
                raise
            # If this fails too, the fault is the instance's own.
            Decision(program, family, self._services, NOTHING_PROVIDED, last_seq)
            raise ProviderFailed(f"The provided values cannot be used: {type(error).__name__}.") from error

    async def open_decision(self, start: Start) -> Decision:
        program = await self.catalogue.version(start.version)
        provided = await self._provided(Subject(start.instance_id, start.flow_id, start.caller.user))
        if start.variables:
            start.variables = await self.files.claim(
                program.root.flow.variables, start.variables, start.caller
            )
        return open_decision(program, start, self._services, provided, self.now_ms())

    async def _provided(self, subject: Subject) -> Provided:
        external, runtime_only = self.seams.external, self.seams.runtime_only
        if external is None and runtime_only is None:
            return NOTHING_PROVIDED
        return Provided(await ask_provider(external, subject), await ask_provider(runtime_only, subject))

    def feed(self, root: str) -> Feed:
        if (feed := self.feeds.get(root)) is None:
            feed = self.feeds[root] = Feed()
            feed.closed = self.is_closed
        return feed

    def publish(self, root: str, feed: Feed, chunk: Chunk, ended: bool) -> None:
        self.counters.events += chunk.last_seq - chunk.after_seq
        self.counters.instances_started += not chunk.after_seq
        feed.publish(chunk, ended)
        if self.seams.listeners:
            self._tell_listeners(chunk.lines)

    def publish_heartbeat(self, root: str, feed: Feed, line: bytes) -> None:
        feed.beat(line)
        if self.seams.listeners:
            self._tell_listeners(line)

    def _tell_listeners(self, lines: bytes) -> None:
        for event in decode_events(lines):
            for listener in self.seams.listeners:
                try:
                    listener(event)
                except BaseException as error:
                    if is_shutdown(error):
                        raise
                    _logger.exception("A listener failed on a %s event.", event.event_type)
