"""The order of a chat's turns: where a new one joins, and when a waiting one begins.

The store's key on a chat and a number gives the order, also among nodes. A turn that has to wait is a stored
family with no work. Whoever commits a change to a turn then looks at its chat, so of a start and an end that
race, at least one sees both. What a crash leaves undone is found from the rows alone, by `recover`.
"""

import logging
from collections.abc import Awaitable, Callable

import trio

from trioflow.core.chats.history import turns_needed
from trioflow.core.chats.records import ChatPosition, decode_record
from trioflow.core.commands import AdvanceTurn, Start
from trioflow.core.limits import Limits
from trioflow.core.state.chats import Stage
from trioflow.definition.graph import Program
from trioflow.errors import Conflict, Forbidden, InvalidInput, Overloaded, Refused, Unavailable
from trioflow.runtime.services.lookup import store_needed
from trioflow.store.interface import Store, TurnRow

MAX_CHAT_ID_CHARS = 256
EVERY_OPEN_TURN = 1_000_000
_RETRY_SECONDS = 1
_logger = logging.getLogger("trioflow")


def check_chat_id(chat_id: str) -> None:
    """A chat's id is a part of a URL's path."""
    fits = isinstance(chat_id, str) and 0 < len(chat_id) <= MAX_CHAT_ID_CHARS and chat_id.isprintable()
    if not fits or "/" in chat_id or chat_id in (".", ".."):
        raise InvalidInput(
            f"A chat's id has 1 to {MAX_CHAT_ID_CHARS} printable characters, no `/`, and is not `.` or `..`."
        )


async def earlier_records(store: Store, program: Program, chat_id: str, number: int) -> list[bytes]:
    """At least the last turn's, which holds the variables."""
    limit = max(turns_needed(program), 1)
    with store_needed():
        rows = await store.turns(chat_id, "ended", before=number, limit=limit, with_records=True)
    return [row.record for row in rows]


async def position_of(store: Store, program: Program, start: Start, limits: Limits) -> ChatPosition:
    """If another turn joins meanwhile, the store refuses this one's commit, and it is asked again."""
    chat, chat_id = program.root.flow.chat, start.chat_id
    assert chat is not None and chat_id is not None
    with store_needed():
        if not (found := await store.turns(chat_id, limit=1)):
            return ChatPosition()
        _require_own(last := found[0], start)
        ahead = await store.turns(chat_id, "open", limit=EVERY_OPEN_TURN, with_records=True)
    if ahead and chat.if_busy == "REJECT":
        raise Conflict(f"This chat is busy with the turn {ahead[0].root}.", code="chat_busy")
    if len(ahead) > limits.queued_turns:
        raise Overloaded(f"{limits.queued_turns:,} turns already wait in this chat (limits.queued_turns).")
    number = last.number + 1
    records = await earlier_records(store, program, chat_id, number)
    if not ahead:
        return ChatPosition(number, "begun", [*map(decode_record, records)])
    stage: Stage = "interrupting" if chat.if_busy == "INTERRUPT" else "waiting"
    latest = [*records[-1:], *(row.record for row in ahead)]
    return ChatPosition(number, stage, [*map(decode_record, latest)])


def _require_own(last: TurnRow, start: Start) -> None:
    if last.owner != start.caller.user:
        raise Forbidden("This chat belongs to another user.")
    if last.flow_id != start.flow_id:
        raise Conflict(f"This chat is one of the flow {last.flow_id!r}.", code="chat_of_other_flow")
    if start.histories:
        raise InvalidInput("A chat keeps its own `histories`. Only its first turn can bring some.")


class TurnQueue:
    def __init__(
        self,
        nursery: trio.Nursery,
        store: Store,
        owns: Callable[[str], bool],
        program_of: Callable[[str], Awaitable[Program]],
        ask: Callable[[str, AdvanceTurn], Awaitable[None]],
    ) -> None:
        self._nursery = nursery
        self._store = store
        self._owns = owns
        self._program_of = program_of
        self._ask = ask
        self._changed: dict[str, bool] = {}
        """The chats that are being looked at, and whether each has changed since the look began."""

    async def recover(self) -> None:
        for chat_id in await self._store.stalled_chats():
            self.look_at(chat_id)

    def look_at(self, chat_id: str) -> None:
        if chat_id not in self._changed:
            self._nursery.start_soon(self._serve, chat_id)
        self._changed[chat_id] = True

    async def _serve(self, chat_id: str) -> None:
        while self._changed[chat_id]:
            self._changed[chat_id] = False
            try:
                await self._advance(chat_id)
            except (Unavailable, Overloaded):
                self._changed[chat_id] = True
                await trio.sleep(_RETRY_SECONDS)
            except Refused as refusal:
                _logger.warning("The chat %r cannot go on to its next turn: %s", chat_id, refusal)
        del self._changed[chat_id]

    async def _advance(self, chat_id: str) -> None:
        with store_needed():
            turns = await self._store.turns(chat_id, "open", limit=EVERY_OPEN_TURN)
        if not turns or not self._owns((first := turns[0]).root):
            return
        interrupt = any(turn.state == "interrupting" for turn in turns[1:])
        if first.state != "begun":
            program = await self._program_of(first.root)
            earlier = await earlier_records(self._store, program, chat_id, first.number)
            await self._ask(first.root, AdvanceTurn(earlier, interrupt))
        elif interrupt:
            await self._ask(first.root, AdvanceTurn([], interrupt))
