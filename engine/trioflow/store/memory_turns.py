"""The chats' turns of the memory store."""

from bisect import bisect_left, bisect_right, insort
from itertools import islice
from operator import attrgetter

from trioflow.store.interface import OPEN_STATES, TurnRow, TurnSelection

_number = attrgetter("number")


class MemoryTurns:
    def __init__(self) -> None:
        self._turns: dict[str, TurnRow] = {}
        """By root."""
        self._chats: dict[str, list[TurnRow]] = {}
        self._busy_chats: dict[str, list[TurnRow]] = {}
        """Only the open turns."""

    def _is_out_of_turn(self, turn: TurnRow) -> bool:
        if (turns := self._chats.get(turn.chat_id)) is None:
            return turn.number > 1
        return (turns[-1].number, turns[-1].owner) != (turn.number - 1, turn.owner)

    def _put_turn(self, turn: TurnRow) -> None:
        self._remove_turn(turn.root)
        self._turns[turn.root] = turn
        for chats in self._holding(turn):
            insort(chats.setdefault(turn.chat_id, []), turn, key=_number)

    def _remove_turn(self, root: str) -> None:
        if (turn := self._turns.pop(root, None)) is not None:
            for chats in self._holding(turn):
                turns = chats[turn.chat_id]
                del turns[bisect_left(turns, turn.number, key=_number)]
                if not turns:
                    del chats[turn.chat_id]

    def _holding(self, turn: TurnRow) -> list[dict[str, list[TurnRow]]]:
        return [self._chats, self._busy_chats] if turn.state in OPEN_STATES else [self._chats]

    def _is_kept_for_chat(self, root: str) -> bool:
        if (turn := self._turns.get(root)) is None:
            return False
        is_first = self._chats[turn.chat_id][0] is turn
        return turn.chat_id in self._busy_chats or (turn.state == "dropped" and not is_first)

    async def turns(
        self,
        chat_id: str,
        which: TurnSelection = "all",
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int,
        with_records: bool = False,
    ) -> list[TurnRow]:
        turns = (self._busy_chats if which == "open" else self._chats).get(chat_id, [])
        end = len(turns) if before is None else bisect_left(turns, before, key=_number)
        places = range(bisect_right(turns, after or 0, key=_number), end)
        in_order = map(turns.__getitem__, reversed(places) if after is None else places)
        wanted = (turn for turn in in_order if which != "ended" or turn.state == "ended")
        return sorted(islice(wanted, limit), key=_number)

    async def turn(self, root: str) -> TurnRow | None:
        return self._turns.get(root)

    async def last_turns(
        self, *, owner: str | None = None, flow_id: str | None = None, before: str | None = None, limit: int
    ) -> list[TurnRow]:
        wanted = [
            turn
            for turn in (turns[-1] for turns in self._chats.values())
            if owner in (None, turn.owner)
            and flow_id in (None, turn.flow_id)
            and (before is None or turn.root < before)
        ]
        return sorted(wanted, key=attrgetter("root"), reverse=True)[:limit]

    async def stalled_chats(self) -> list[str]:
        return sorted(
            chat_id
            for chat_id, turns in self._busy_chats.items()
            if turns[0].state != "begun" or any(turn.state == "interrupting" for turn in turns)
        )
