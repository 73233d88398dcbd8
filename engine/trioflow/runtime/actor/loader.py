"""Bringing a family into memory: a stored one from its log, and a new one from its start."""

import msgspec
import trio

from trioflow.core.chats.records import FIRST_TURN, decode_record, recall_messages
from trioflow.core.commands import ForkPoint, Start
from trioflow.core.decide import open_decision
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.state.facts.instances import SetAside
from trioflow.core.state.family import Family
from trioflow.core.state.log import encode_facts, facts_in, replay
from trioflow.core.versions.fork import Original, Relative, open_fork, read_original, read_relative
from trioflow.definition.graph import Program
from trioflow.errors import Conflict, Unavailable, no_such_instance
from trioflow.runtime.actor.journal import Journal
from trioflow.runtime.flows.catalogue import Catalogue
from trioflow.runtime.seams import Seams, Subject
from trioflow.runtime.services.chat_turns import earlier_records, position_of
from trioflow.runtime.services.files import Files
from trioflow.runtime.services.lookup import find_log
from trioflow.runtime.services.providers import NOTHING_PROVIDED, ProviderFailed, ask_provider
from trioflow.store.interface import StoredFamily
from trioflow.variables.secrets.vault import Undecryptable

_LARGE_SNAPSHOT_BYTES = 256 * 1024
_MARK = encode_facts([SetAside(0, 0, "")]).partition(b",")[0]
"""How the log entry that sets a family aside begins."""


class Broken(Conflict):
    """A family cannot be loaded or decided. If the error has a `__cause__`, that has just been found out.

    It names only the type of its cause, whose message may quote data.
    """

    code = "instance_set_aside"

    @classmethod
    def by(cls, error: BaseException, verb: str) -> "Broken":
        if isinstance(error, Undecryptable):
            broken = cls(f"The instance cannot be {verb}: {error}.")
        else:
            kind = type(error).__name__
            broken = cls(f"The instance cannot be {verb} ({kind}). The server's log has the cause.")
        broken.__cause__ = error
        return broken


def mark_of(stored: StoredFamily) -> SetAside | None:
    if not stored.facts or not stored.facts[-1].startswith(_MARK):
        return None
    try:
        mark = next(facts_in(stored.facts[-1:]))
    except (ValueError, msgspec.DecodeError):
        return None
    assert isinstance(mark, SetAside)
    return mark


def refusal_of(mark: SetAside) -> Broken:
    if mark.terminated_by is not None:
        return Broken(f"The instance was set aside, and then terminated. {mark.cause}")
    return Broken(f"The instance is set aside, until an admin resumes or terminates it. {mark.cause}")


class Loader:
    def __init__(self, seams: Seams, catalogue: Catalogue, files: Files, services: CoreServices) -> None:
        self._seams = seams
        self._catalogue = catalogue
        self._files = files
        self._services = services
        self._large_loads = trio.Lock()

    async def load(self, root: str) -> tuple[Decision, Journal] | None:
        if (stored := await find_log(self._seams.store, root)) is None:
            return None
        if (mark := mark_of(stored)) is not None:
            raise refusal_of(mark)
        decision = await self.replay(stored)
        try:
            return decision, Journal(stored, decision)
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
            decision = await self.decision_of(replay(stored.snapshot, stored.facts), stored.last_seq)
            if decision.family.turn is not None:
                await self._recall_chat(decision)
            return decision
        except Unavailable:
            raise
        except Exception as error:
            raise Broken.by(error, "loaded") from error

    async def _recall_chat(self, decision: Decision) -> None:
        family = decision.family
        turn, chat_id = family.turn, family.origin.chat_id
        if turn and chat_id and turn.stage == "begun" and family.root.ended_at_ms is None:
            records = await earlier_records(self._seams.store, decision.program, chat_id, turn.number)
            recall_messages(decision, [*map(decode_record, records)])

    async def decision_of(self, family: Family, last_seq: int) -> Decision:
        origin = family.origin
        program = await self._catalogue.version(origin.version)
        provided = await self._provided(Subject(origin.root, family.root.flow_id, origin.user))
        try:
            return Decision(program, family, self._services, provided, last_seq)
        except Exception as error:
            if provided is NOTHING_PROVIDED:
                raise
            # If the family cannot be loaded without the provided values either, it is itself at fault.
            Decision(program, family, self._services, NOTHING_PROVIDED, last_seq)
            raise ProviderFailed(f"The provided values cannot be used: {type(error).__name__}.") from error

    async def program(self, version: str) -> Program:
        return await self._catalogue.version(version)

    async def create(self, start: Start) -> Decision:
        program = await self._catalogue.version(start.version)
        if start.fork is not None:
            return (await self.fork(start, start.fork))[0]
        provided = await self._provided(Subject(start.instance_id, start.flow_id, start.caller.user))
        if start.variables:
            start.variables = await self._files.claim(
                program.root.flow.variables, start.variables, start.caller
            )
        position = FIRST_TURN
        if program.root.flow.chat is not None:
            position = await position_of(self._seams.store, program, start, self._services.limits)
        return open_decision(program, start, self._services, provided, self._seams.now_ms(), position)

    async def fork(self, start: Start, point: ForkPoint) -> tuple[Decision, list[str]]:
        """The fork, of which nothing is stored yet, and the instances from whose logs it was made."""
        program = await self._catalogue.version(start.version)
        if (stored := await find_log(self._seams.store, point.instance_id, whole_log=True)) is None:
            raise no_such_instance(point.instance_id)
        original = read_original(stored.facts, program.root, point.activity)
        origin = original.relative.family.origin
        if origin.version != program.version:
            raise Unavailable("The instance was migrated meanwhile. Try again.")
        provided = await self._provided(Subject(start.instance_id, start.flow_id, origin.user))
        if start.variables:
            declared = program.root.flow.variables
            start.variables = await self._files.claim(declared, start.variables, start.caller)
        others, now_ms = await self._relatives_of(original, point), self._seams.now_ms()
        fork = open_fork(program, start, stored.facts, original, others, self._services, provided, now_ms)
        return fork, [origin.root, *(each.family.origin.root for each in others)]

    async def _relatives_of(self, original: Original, point: ForkPoint) -> list[Relative]:
        found, seen = [original.relative], {point.instance_id}
        for relative in found:
            for root in [each for each in relative.family.ledger.relatives if each not in seen]:
                seen.add(root)
                stored = await find_log(self._seams.store, root, whole_log=True)
                if stored is not None and mark_of(stored) is None:
                    found.append(
                        read_relative(stored.facts, is_told=point.told is None or root in point.told)
                    )
        return found[1:]

    async def _provided(self, subject: Subject) -> Provided:
        external, runtime_only = self._seams.external, self._seams.runtime_only
        if external is None and runtime_only is None:
            return NOTHING_PROVIDED
        return Provided(await ask_provider(external, subject), await ask_provider(runtime_only, subject))
