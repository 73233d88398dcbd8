"""A family in memory: one task with a mailbox and a nursery.

Each turn takes all that is in the mailbox, decides it, commits the result as one entry, and only then
publishes, replies and starts work. With no work under way the actor leaves memory, and the next command makes
another.
"""

import logging
import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Protocol

import trio

from trioflow.core.commands import (
    AdvanceTurn,
    ChangeTrial,
    Migrate,
    Recover,
    Report,
    SourceSignal,
    Start,
    Tick,
    Verify,
)
from trioflow.core.decide import decide
from trioflow.core.decision import Decision
from trioflow.core.state.callers import ADMIN
from trioflow.core.versions.migrate import migrate
from trioflow.errors import Refused, Unavailable, no_such_instance
from trioflow.runtime.actor.dependencies import ActorServices
from trioflow.runtime.actor.intake import answer, carried_out, prepared, repeat_of, reply_at
from trioflow.runtime.actor.jobs.supervisor import JobSupervisor
from trioflow.runtime.actor.journal import Journal
from trioflow.runtime.actor.loader import Broken
from trioflow.runtime.actor.mailbox import Envelope, Inspect, Place, Request, write_receipt
from trioflow.runtime.actor.set_aside import SetAsideFamily, admins_operation
from trioflow.runtime.process.wakers import Future, Waker
from trioflow.runtime.services.streams import Chunk
from trioflow.store.interface import StoreError

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0
LINGER_SECONDS = 5.0
_COMMANDS_BETWEEN_YIELDS = 16
_logger = logging.getLogger("trioflow")

Outcome = tuple[Envelope, Any, Exception | None]


class ActorRegistry(Protocol):
    """What an actor needs of the registry that made it."""

    stopped: dict[str, tuple[int, ...]]

    def wake(self, root: str, waiting: Sequence[Envelope] = ()) -> None: ...

    def forget(self, actor: "Actor") -> None: ...


class Actor:
    decision: Decision
    supervisor: JobSupervisor

    def __init__(self, services: ActorServices, registry: ActorRegistry, root: str, *, is_new: bool) -> None:
        self._registry = registry
        self._services = services
        self.root = root
        self.feed = services.publisher.feed(root)
        self.mailbox: list[Envelope] = []
        self.mailbox_emptied = trio.lowlevel.ParkingLot()
        self.waiting_callers = 0
        self.is_loaded = False
        self.is_recovering = not is_new
        """The actor may yet take up work that was interrupted."""
        self._is_new = is_new
        self._is_stopped = False
        self._scope: trio.CancelScope | None = None
        self._journal = Journal()
        self._waker = Waker()
        self._turn: list[Envelope] = []
        self._last_number = 0
        self._is_committed = True
        """False from the start of a turn until all of it is committed."""
        self._worker_has_turn = False
        self._tokens_wait = False
        """The mailbox holds only tokens, and their wait is not over."""
        self._has_only_tokens = False
        self._failures = 0
        self._fault: Broken | None = None
        """Why the family is to be set aside."""
        self._export_spans: Callable[[], None] | None = None
        self._must_yield = False
        """A timer is due again at once, and other actors must have their turns first."""

    @property
    def has_unrepeatable_work(self) -> bool:
        return self.is_loaded and not all(job.idempotent for job, _ in self.supervisor.jobs.values())

    def post(self, envelope: Envelope) -> None:
        self.mailbox.append(envelope)
        self.hurry()

    def post_tokens(self, envelope: Envelope) -> None:
        """Tokens wait for more. Anything else that is posted takes them along in its turn."""
        if not self.mailbox:
            self._tokens_wait = self._has_only_tokens = True
            self._services.token_batches.add(self._release_tokens)
        self.mailbox.append(envelope)

    def hurry(self) -> None:
        """The mailbox holds something that must not wait."""
        self._tokens_wait = self._has_only_tokens = False
        if not self._worker_has_turn:
            self._waker.wake()

    def _release_tokens(self) -> None:
        if self._tokens_wait:
            self.hurry()
            self._has_only_tokens = True

    def stop(self) -> None:
        """Cancel the actor and its jobs, since another node is to run the family."""
        self._is_stopped = True
        if self._scope is not None:
            self._scope.cancel()

    async def run(self) -> None:
        not_begun = None
        try:
            async with trio.open_nursery() as nursery:
                self._scope = nursery.cancel_scope
                if self._is_stopped:
                    self._scope.cancel()
                self.supervisor = JobSupervisor(self, self._services.jobs, nursery)
                try:
                    await self._serve()
                    if self._fault is not None:
                        await self._serve_set_aside(self._fault)
                finally:
                    not_begun = self.supervisor.not_begun() if self.supervisor.jobs else None
                    self._leave()
        except Exception:
            # The jobs count this as a crash, so a job that keeps causing it is escalated to a person.
            _logger.exception("A task of instance %s failed, and its work was interrupted.", self.root)
            if not_begun is not None:
                not_begun = None
                await trio.sleep(LONGEST_PAUSE_SECONDS)
                self._registry.wake(self.root)
        finally:
            if not_begun is not None and not self._is_stopped and _is_cancelled():
                self._registry.stopped[self.root] = not_begun
        # The supervisor refers back to the actor, and that cycle would keep the family until a collection.
        del self.supervisor

    def _leave(self) -> None:
        """Leave the registry before cancelled jobs unwind, so that no command finds the actor closing."""
        self.is_recovering = False
        self._registry.forget(self)
        self.supervisor.dismiss()
        if self._turn or self.mailbox:
            error = Unavailable("The engine stopped running this instance.")
            self._refuse([*self._turn, *self.mailbox], error)

    async def _serve(self) -> None:
        if not self._is_new:
            if not await self._load(insist=False):
                return
            if self.is_loaded and self.decision.family.jobs:
                if self._services.tracing:
                    self._services.tracing.recover(self.decision)
                self.mailbox.insert(0, Envelope(Recover(list(self.decision.family.jobs))))
            else:
                self.is_recovering = False
        while self.mailbox or self.supervisor.jobs or not self._is_committed or await self._linger():
            if not self._is_committed:
                if self._fault is not None or not await self._reload():
                    return
            elif not self.mailbox or self._tokens_wait:
                await self._waker.wait()
            else:
                if self._must_yield:
                    self._must_yield = False
                    await trio.lowlevel.checkpoint()
                turn, self.mailbox, self.waiting_callers = self.mailbox, [], 0
                if self.mailbox_emptied:
                    self.mailbox_emptied.unpark_all()
                await self._take_turn(turn, self._has_only_tokens)

    async def _linger(self) -> bool:
        """Stay a little for the commands that are likely to come, so that they need not load the family."""
        # Whoever has waited for the end has just been woken, and will ask for the result.
        while self.feed.ended and self.feed.awaiting_end:
            await trio.lowlevel.checkpoint()
        if self.mailbox:
            return True
        admission = self._services.admission
        if not self._journal.is_large or self.decision.family.root.ended_at_ms is not None:
            return False
        if not admission.has_room_to_linger:
            return False
        admission.lingering += 1
        try:
            with trio.move_on_after(LINGER_SECONDS):
                await self._waker.wait()
        finally:
            admission.lingering -= 1
        return bool(self.mailbox)

    async def _serve_set_aside(self, fault: Broken) -> None:
        services, self.is_loaded = self._services, False
        self.supervisor.dismiss()
        self.mailbox[:0], self._turn = self._turn, []
        while True:
            try:
                if (
                    not services.owns(self.root)
                    or (family := await SetAsideFamily.read(services, self.root)) is None
                ):
                    return
                await family.mark(fault)
                break
            except Unavailable as error:
                self._refuse(self.mailbox, error)
                self.waiting_callers = 0
                await self._pause()
        while self.mailbox:
            self._turn = [envelope := self.mailbox.pop(0)]
            self.waiting_callers = 0
            if envelope.reply is None or envelope.reply.is_done:
                continue
            try:
                envelope.reply.set_result(await family.answer(envelope, fault))
            except (Refused, Unavailable) as error:
                self._refuse([envelope], error)
            if family.may_have_changed:
                waiting, self.mailbox = self.mailbox, []
                self._registry.forget(self)
                self._registry.wake(self.root, waiting)

    async def post_or_take_turn(self, envelope: Envelope) -> None:
        """A worker that finds the actor idle takes the turn in its place. `__init__.py` says why."""
        if self._worker_has_turn or not self._waker.is_awaited() or self.mailbox:
            self.post(envelope)
            return
        self._worker_has_turn = True
        await self._take_turn([envelope])
        self._worker_has_turn = False
        if self.mailbox or not self.supervisor.jobs or not self._is_committed:
            self._waker.wake()

    async def _take_turn(self, turn: list[Envelope], only_tokens: bool = False) -> None:
        self._turn, self._is_committed, self._last_number = turn, False, self._journal.number
        services = self._services
        outcomes: list[Outcome] = []
        receipts: dict[str, bytes] = {}
        after_seq = self.decision.seq if self.is_loaded else 0
        envelope: Envelope | None = None
        count = 0
        try:
            for envelope in turn:
                # In a large family, a turn of many would hold up all other instances.
                if (count := count + 1) % _COMMANDS_BETWEEN_YIELDS == 0:
                    await trio.lowlevel.checkpoint()
                if envelope.reply is not None:
                    outcomes.append(await self._decide_request(envelope, receipts))
                elif self.is_loaded:
                    decide(self.decision, envelope.command, services.now_ms())  # type: ignore[arg-type]
            envelope = None
            if self.is_loaded and ((decision := self.decision).facts or decision.events or receipts):
                if services.tracing is not None:
                    self._export_spans = services.tracing.prepare(decision, carried_out(outcomes, receipts))
                write = self._journal.next_write(decision, receipts)
                if not await services.committer.commit(write, only_tokens):
                    return
                if self._export_spans or decision.charges:
                    self._report_commit(decision)
                if write.events:
                    ended = decision.family.instances[0].ended_at_ms is not None
                    services.publisher.publish(
                        self.root, self.feed, Chunk(after_seq, write.last_seq, write.events), ended
                    )
        except StoreError as error:
            self._refuse(turn, Unavailable(str(error)))
            return
        except Exception as error:
            self._drop(turn if envelope is None else [envelope], error)
            return
        for envelope, value, refusal in outcomes:
            self._reply(envelope, value, refusal)
        self._turn = []
        if not self.is_loaded or self._match_state():
            self._is_committed, self._failures = True, 0

    def _report_commit(self, decision: Decision) -> None:
        """Tell the traces and the metrics what the decision's last entry held."""
        if self._export_spans is not None:
            self._export_spans()
        self._services.publisher.count_charges(decision.charges)
        self._export_spans, decision.charges = None, []

    def _drop(self, culprits: list[Envelope], error: Exception) -> None:
        """Refuse the requests at fault, or set the family aside if it cannot do without them."""
        if self.is_loaded and self._last_number and not all(map(self._can_refuse, culprits)):
            self._fault = Broken.by(error, "decided")
            return
        _logger.error(
            "The engine failed on instance %s, and dropped what caused it.", self.root, exc_info=error
        )
        self._refuse(culprits, Unavailable("The engine failed on this request. Its log has the cause."))
        self._turn = [each for each in self._turn if not any(each is culprit for culprit in culprits)]
        if self._last_number:
            self.mailbox.append(Envelope(Verify(ADMIN, self.root), Future()))

    def _can_refuse(self, envelope: Envelope) -> bool:
        command = envelope.command
        is_a_callers = isinstance(command, Request | Inspect) and not isinstance(command, Verify)
        return is_a_callers and admins_operation(command, self.root) != "TERMINATE"

    async def _decide_request(self, envelope: Envelope, receipts: dict[str, bytes]) -> Outcome:
        """Decide a caller's command. Even a refusal waits for the commit, since it may rest on the others."""
        services, command, key = self._services, envelope.command, envelope.receipt_key
        if isinstance(command, Inspect):
            return envelope, None, None
        if not self.is_loaded and not isinstance(command, Start):
            return envelope, None, no_such_instance(self.root)
        if isinstance(command, Tick | ChangeTrial | SourceSignal | AdvanceTurn):
            return envelope, decide(self.decision, command, services.now_ms()), None
        assert isinstance(command, Request)
        delivered: Any
        asked, recorded = command, len(self.decision.facts) if self.is_loaded else 0
        try:
            if key is not None and (first := await repeat_of(services, command, key, receipts)) is not None:
                if isinstance(first, Place):
                    first = await reply_at(services, self.decision, command, first)
                return envelope, first, None
            if isinstance(command, Start):
                self.decision = await services.loader.create(command)
                self.is_loaded, delivered = True, None
            elif isinstance(command, Migrate):
                program = await services.loader.program(command.version)
                delivered = migrate(self.decision, command, program, services.now_ms())
            else:
                command = await prepared(services, self.decision, command)
                delivered = decide(self.decision, command, services.now_ms())
        except (Refused, Unavailable) as refusal:
            if self.is_loaded and len(self.decision.facts) > recorded:
                raise
            return envelope, None, refusal
        value = answer(self.decision, command, delivered)
        if key is not None:
            place = Place(
                self._journal.number + 1, len(self.decision.facts), self.decision.seq, command.instance_id
            )
            receipts[key] = write_receipt(asked, value, place)
        return envelope, value, None

    def _reply(self, envelope: Envelope, value: Any, refusal: Exception | None) -> None:
        assert envelope.reply is not None
        if isinstance(envelope.command, Inspect):
            try:
                if not self.is_loaded:
                    raise no_such_instance(self.root)
                value = envelope.command.look(self.decision)
            except Exception as error:
                refusal = error
        if refusal is None:
            envelope.reply.set_result(value)
        else:
            envelope.reply.set_exception(refusal)

    def _match_state(self) -> bool:
        try:
            self.supervisor.match()
        except Exception as error:
            self._fault = Broken.by(error, "run")
            return False
        self.is_recovering, row = False, self._journal.row
        if row is not None and row.wake_at_ms is not None:
            if row.wake_at_ms <= self._services.now_ms():
                self.post(Envelope(Tick()))
                self._must_yield = True
            else:
                self._services.timers.set(row.wake_at_ms)
        return True

    async def _reload(self) -> bool:
        """Read the state again after a failed turn. Jobs go on, and whatever was lost is decided again."""
        dropped = self.decision if self.is_loaded else None
        last_number, self.is_loaded, self._journal = self._last_number, False, Journal()
        await self._pause()
        if not await self._load(insist=True) or self._journal.number > last_number + 1:
            return False
        landed = self._journal.number > last_number
        if landed and dropped is not None:
            self._report_commit(dropped)
        self._export_spans = None
        undecided = [each for each in self._turn if each.reply is None or not each.reply.is_done]
        self.mailbox[:0] = [each for each in undecided if not (landed and isinstance(each.command, Report))]
        self._turn, self._is_committed = [], True
        self.hurry()
        is_recovering = any(isinstance(each.command, Recover) for each in undecided)
        return not self.is_loaded or is_recovering or self._match_state()

    async def _load(self, *, insist: bool) -> bool:
        """False if the actor gives up. While the store is down, it does so only if no work depends on it."""
        while self._services.owns(self.root):
            try:
                loaded = await self._services.loader.load(self.root)
            except Broken as fault:
                self._fault = fault
                return False
            except Unavailable as error:
                self._refuse([*self._turn, *self.mailbox], error)
                self.mailbox[:] = [each for each in self.mailbox if each.reply is None]
                self.waiting_callers = 0
                if not insist and not self.mailbox:
                    return False
                await self._pause()
                continue
            if loaded is not None:
                self.decision, self._journal = loaded
                self.is_loaded = True
                self.feed.advance(self.decision.seq, self.decision.family.root.ended_at_ms is not None)
            return True
        return False

    async def _pause(self) -> None:
        await trio.sleep(min(FIRST_PAUSE_SECONDS * 2 ** min(self._failures, 10), LONGEST_PAUSE_SECONDS))
        self._failures += 1

    def _refuse(self, envelopes: list[Envelope], error: Exception) -> None:
        for envelope in envelopes:
            if envelope.reply is not None and not envelope.reply.is_done:
                envelope.reply.set_exception(copy(error))


def _is_cancelled() -> bool:
    return trio.current_effective_deadline() == -math.inf
