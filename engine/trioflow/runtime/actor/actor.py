"""A family in memory: one task with a mailbox and a nursery.

Each turn takes all that is in the mailbox, decides it, commits the result as one entry, and only then
publishes, replies and starts work. With no work under way the actor leaves. The next command
makes another.
"""

import logging
import math
from copy import copy
from typing import TYPE_CHECKING, Any

import trio

from trioflow.core.commands import ChangeTrial, Recover, Report, Start, Tick, Verify
from trioflow.core.decide import decide
from trioflow.core.decision import Decision
from trioflow.core.state.callers import ADMIN
from trioflow.errors import NotFound, Refused, Unavailable
from trioflow.runtime.actor.intake import answer, prepared, repeat_of, reply_at
from trioflow.runtime.actor.journal import Journal
from trioflow.runtime.actor.mailbox import Envelope, Inspect, Place, Request, write_receipt
from trioflow.runtime.actor.set_aside import Broken, SetAsideFamily, admins_operation
from trioflow.runtime.actor.supervisor import JobSupervisor
from trioflow.runtime.services.streams import Chunk
from trioflow.runtime.wakers import Reply, Waker
from trioflow.store.interface import StoreError

if TYPE_CHECKING:
    from trioflow.runtime.host import Host

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0
LINGER_SECONDS = 5.0
MAX_LINGERING = 64
_HEARD_BETWEEN_YIELDS = 16
_logger = logging.getLogger("trioflow")

Outcome = tuple[Envelope, Any, Exception | None]


class Actor:
    decision: Decision
    supervisor: JobSupervisor

    def __init__(self, host: "Host", root: str, *, is_new: bool) -> None:
        self.host = host
        self.root = root
        self.feed = host.feed(root)
        self.mailbox: list[Envelope] = []
        self.mailbox_emptied = trio.lowlevel.ParkingLot()
        self.waiting_callers = 0
        self.scope = trio.CancelScope()
        self.is_loaded = False
        self.is_recovering = not is_new
        """It may yet take up work that was interrupted."""
        self._is_new = is_new
        self._journal = Journal()
        self._waker = Waker()
        self._turn: list[Envelope] = []
        self._last_number = 0
        self._is_trusted = True
        """False from the start of a turn until all of it is committed."""
        self._is_lent = False
        self._failures = 0
        self._fault: Broken | None = None
        """Why the family is to be set aside."""
        self._is_busy = False
        """It has asked itself for another turn, and must let others have theirs first."""

    @property
    def has_unrepeatable_work(self) -> bool:
        return self.is_loaded and not all(job.idempotent for job, _ in self.supervisor.jobs.values())

    def post(self, envelope: Envelope) -> None:
        self.mailbox.append(envelope)
        if not self._is_lent:
            self._waker.ring()

    async def run(self) -> None:
        not_begun = None
        try:
            with self.scope:
                async with trio.open_nursery() as nursery:
                    self.supervisor = JobSupervisor(self, nursery)
                    try:
                        await self._serve()
                        if self._fault is not None:
                            await self._serve_set_aside(self._fault)
                    finally:
                        not_begun = self.supervisor.not_begun() if self.supervisor.jobs else None
                        self._leave()
        except Exception:
            # To its jobs this is a crash, and so one that keeps causing it ends up at the guard.
            _logger.exception("A task of instance %s failed, and its work was interrupted.", self.root)
            if not_begun is not None:
                not_begun = None
                await trio.sleep(LONGEST_PAUSE_SECONDS)
                self.host.wake(self.root)
        finally:
            if not_begun is not None and not self.scope.cancel_called and _is_cancelled():
                self.host.stopped[self.root] = not_begun
        # The crew refers back to it. Left in a cycle, the whole family would stay until the next collection.
        del self.supervisor

    def _leave(self) -> None:
        """It leaves before its cancelled jobs have unwound, so that no command finds it closing."""
        self.is_recovering = False
        self.host.forget(self)
        self.supervisor.dismiss()
        if self._turn or self.mailbox:
            error = Unavailable("The engine stopped running this instance.")
            self._turn_away([*self._turn, *self.mailbox], error)

    async def _serve(self) -> None:
        if not self._is_new:
            if not await self._load(insist=False):
                return
            if self.is_loaded and self.decision.family.jobs:
                self.mailbox.insert(0, Envelope(Recover(list(self.decision.family.jobs))))
            else:
                self.is_recovering = False
        while self.mailbox or self.supervisor.jobs or not self._is_trusted or await self._linger():
            if not self._is_trusted:
                if self._fault is not None or not await self._start_over():
                    return
            elif not self.mailbox:
                await self._waker.wait()
            else:
                if self._is_busy:
                    self._is_busy = False
                    await trio.lowlevel.checkpoint()
                turn, self.mailbox, self.waiting_callers = self.mailbox, [], 0
                if self.mailbox_emptied:
                    self.mailbox_emptied.unpark_all()
                await self._take_turn(turn)

    async def _linger(self) -> bool:
        """Wait briefly for more commands if the family is large, so that each does not read it all again."""
        host = self.host
        if not self._journal.is_large or self.decision.family.root.ended_at_ms is not None:
            return False
        if host.lingering >= MAX_LINGERING or host.waiting_starts:
            return False
        host.lingering += 1
        try:
            with trio.move_on_after(LINGER_SECONDS):
                await self._waker.wait()
        finally:
            host.lingering -= 1
        return bool(self.mailbox)

    async def _serve_set_aside(self, fault: Broken) -> None:
        host, self.is_loaded = self.host, False
        self.supervisor.dismiss()
        self.mailbox[:0], self._turn = self._turn, []
        while True:
            try:
                if not host.owns(self.root) or (family := await SetAsideFamily.read(host, self.root)) is None:
                    return
                await family.mark(fault)
                break
            except Unavailable as error:
                self._turn_away(self.mailbox, error)
                self.waiting_callers = 0
                await self._pause()
        while self.mailbox:
            self._turn = [envelope := self.mailbox.pop(0)]
            self.waiting_callers = 0
            if envelope.reply is None or envelope.reply.is_given:
                continue
            try:
                envelope.reply.give(await family.answer(envelope, fault))
            except (Refused, Unavailable) as error:
                self._turn_away([envelope], error)
            if family.may_have_changed:
                waiting, self.mailbox = self.mailbox, []
                host.forget(self)
                host.wake(self.root, waiting)

    async def hand_in(self, envelope: Envelope) -> None:
        """A worker that finds the actor idle takes the turn in its place, which saves two task switches."""
        if self._is_lent or not self._waker.is_awaited:
            self.post(envelope)
            return
        self._is_lent = True
        await self._take_turn([envelope])
        self._is_lent = False
        if self.mailbox or not self.supervisor.jobs or not self._is_trusted:
            self._waker.ring()

    async def _take_turn(self, turn: list[Envelope]) -> None:
        self._turn, self._is_trusted, self._last_number = turn, False, self._journal.number
        host = self.host
        outcomes: list[Outcome] = []
        receipts: dict[str, bytes] = {}
        after_seq = self.decision.seq if self.is_loaded else 0
        envelope: Envelope | None = None
        heard = 0
        try:
            for envelope in turn:
                # In a large family, a turn of many would hold up all other instances.
                if (heard := heard + 1) % _HEARD_BETWEEN_YIELDS == 0:
                    await trio.lowlevel.checkpoint()
                if envelope.reply is not None:
                    outcomes.append(await self._hear(envelope, receipts))
                elif self.is_loaded:
                    decide(self.decision, envelope.command, host.now_ms())  # type: ignore[arg-type]
            envelope = None
            if self.is_loaded and ((decision := self.decision).facts or decision.events or receipts):
                write = self._journal.next_write(decision, receipts)
                if not await host.committer.commit(write):
                    return
                if write.events:
                    ended = decision.family.instances[0].ended_at_ms is not None
                    host.publish(self.root, self.feed, Chunk(after_seq, write.last_seq, write.events), ended)
        except StoreError as error:
            self._turn_away(turn, Unavailable(str(error)))
            return
        except Exception as error:
            self._drop(turn if envelope is None else [envelope], error)
            return
        for envelope, value, refusal in outcomes:
            self._reply(envelope, value, refusal)
        self._turn = []
        if not self.is_loaded or self._follow_state():
            self._is_trusted, self._failures = True, 0

    def _drop(self, culprits: list[Envelope], error: Exception) -> None:
        """A caller's request can be refused. Without any other, the family cannot go on."""
        if self.is_loaded and self._last_number and not all(map(self._can_refuse, culprits)):
            self._fault = Broken.by(error, "decided")
            return
        _logger.error(
            "The engine failed on instance %s, and dropped what caused it.", self.root, exc_info=error
        )
        self._turn_away(culprits, Unavailable("The engine failed on this request. Its log has the cause."))
        self._turn = [each for each in self._turn if not any(each is culprit for culprit in culprits)]
        if self._last_number:
            self.mailbox.append(Envelope(Verify(ADMIN, self.root), Reply()))

    def _can_refuse(self, envelope: Envelope) -> bool:
        command = envelope.command
        is_a_callers = isinstance(command, Request | Inspect) and not isinstance(command, Verify)
        return is_a_callers and admins_operation(command, self.root) != "TERMINATE"

    async def _hear(self, envelope: Envelope, receipts: dict[str, bytes]) -> Outcome:
        """Decide a caller's command. Even a refusal waits for the commit, since it may rest on the others."""
        host, command, key = self.host, envelope.command, envelope.receipt_key
        if isinstance(command, Inspect):
            return envelope, None, None
        if not self.is_loaded and not isinstance(command, Start):
            return envelope, None, NotFound(f"There is no instance {self.root!r:.100}.")
        if isinstance(command, Tick | ChangeTrial):
            return envelope, decide(self.decision, command, host.now_ms()), None
        assert isinstance(command, Request)
        asked, recorded = command, len(self.decision.facts) if self.is_loaded else 0
        try:
            if key is not None and (first := await repeat_of(host, command, key, receipts)) is not None:
                if isinstance(first, Place):
                    first = await reply_at(host, self.decision, command, first)
                return envelope, first, None
            if isinstance(command, Start):
                self.decision = await host.open_decision(command)
                self.is_loaded, delivered = True, None
            else:
                command = await prepared(host, self.decision, command)
                delivered = decide(self.decision, command, host.now_ms())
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
                    raise NotFound(f"There is no instance {self.root!r:.100}.")
                value = envelope.command.look(self.decision)
            except Exception as error:
                refusal = error
        envelope.reply.give(value, refusal)

    def _follow_state(self) -> bool:
        try:
            self.supervisor.match()
        except Exception as error:
            self._fault = Broken.by(error, "run")
            return False
        self.is_recovering, row = False, self._journal.row
        if row is not None and row.wake_at_ms is not None:
            if row.wake_at_ms <= self.host.now_ms():
                self.post(Envelope(Tick()))
                self._is_busy = True
            else:
                self.host.alarms.set(row.wake_at_ms)
        return True

    async def _start_over(self) -> bool:
        """Read the state again. Jobs go on meanwhile, and what they said is heard again if it was lost."""
        last_number, self.is_loaded, self._journal = self._last_number, False, Journal()
        await self._pause()
        if not await self._load(insist=True) or self._journal.number > last_number + 1:
            return False
        landed = self._journal.number > last_number
        unheard = [each for each in self._turn if each.reply is None or not each.reply.is_given]
        self.mailbox[:0] = [each for each in unheard if not (landed and isinstance(each.command, Report))]
        self._turn, self._is_trusted = [], True
        is_recovering = any(isinstance(each.command, Recover) for each in unheard)
        return not self.is_loaded or is_recovering or self._follow_state()

    async def _load(self, *, insist: bool) -> bool:
        """False if it gives up. Only an actor with no more than callers to serve gives up on the store."""
        while self.host.owns(self.root):
            try:
                loaded = await self.host.load(self.root)
            except Broken as fault:
                self._fault = fault
                return False
            except Unavailable as error:
                self._turn_away([*self._turn, *self.mailbox], error)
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

    def _turn_away(self, envelopes: list[Envelope], error: Exception) -> None:
        for envelope in envelopes:
            if envelope.reply is not None and not envelope.reply.is_given:
                envelope.reply.give(error=copy(error))


def _is_cancelled() -> bool:
    return trio.current_effective_deadline() == -math.inf
