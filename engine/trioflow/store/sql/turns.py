"""The table of chats' turns, and the queries that read it."""

from abc import ABC, abstractmethod
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import replace

from trioflow.store.interface import OPEN_STATES, StoreError, TurnRow, TurnSelection
from trioflow.store.sql.batch import digest

_IS_OPEN = f"state IN {OPEN_STATES}"

TURNS_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS turns (
    chat {{text}} NOT NULL, number BIGINT NOT NULL, root {{text}} NOT NULL, owner {{text}} NOT NULL,
    flow {{text}} NOT NULL, state {{text}} NOT NULL, is_last INTEGER NOT NULL, head {{text}} NOT NULL,
    record {{bytes}} NOT NULL, PRIMARY KEY (chat, number));
CREATE INDEX IF NOT EXISTS turns_by_root ON turns (root);
CREATE INDEX IF NOT EXISTS turns_open ON turns (chat, number) WHERE {_IS_OPEN};
CREATE INDEX IF NOT EXISTS turns_last ON turns (root) WHERE is_last = 1;
CREATE INDEX IF NOT EXISTS turns_last_by_owner ON turns (owner, root) WHERE is_last = 1;
CREATE INDEX IF NOT EXISTS turns_last_by_flow ON turns (flow, root) WHERE is_last = 1;
"""

IS_KEPT_FOR_CHAT = f"""EXISTS (SELECT 1 FROM turns own WHERE own.root = families.root AND (
    EXISTS (SELECT 1 FROM turns WHERE chat = own.chat AND {_IS_OPEN})
    OR own.state = 'dropped'
        AND EXISTS (SELECT 1 FROM turns WHERE chat = own.chat AND number < own.number)))"""
"""A condition on a row of `families`."""

_CONDITIONS: dict[TurnSelection, str] = {"all": "TRUE", "open": _IS_OPEN, "ended": "state = 'ended'"}
_LARGEST_NUMBER = 2**63 - 1


def _turn(head: str, record: bytes | None) -> TurnRow:
    try:
        return replace(json.decode(head, type=TurnRow), record=bytes(record or b""))
    except DecodeError as error:
        raise StoreError("The row of a chat's turn is damaged.") from error


class SqlTurns(ABC):
    """A part of `SqlStore`, which says what the abstract methods do."""

    @abstractmethod
    async def _row(self, query: str, **values: object) -> Any: ...

    @abstractmethod
    async def _rows(self, query: str, columns: int, **values: object) -> list[Any]: ...

    @abstractmethod
    async def _few_rows(self, query: str, columns: int, **values: object) -> list[Any]: ...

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
        query = (
            f"SELECT head, {'record' if with_records else 'NULL'} FROM turns"
            f" WHERE chat = :chat AND number > :after AND number < :before AND {_CONDITIONS[which]}"
            f" ORDER BY number {'DESC' if after is None else ''} LIMIT :limit"
        )
        bounds = {"after": after or 0, "before": _LARGEST_NUMBER if before is None else before}
        rows = await self._few_rows(query, 2, chat=digest(chat_id), limit=limit, **bounds)
        return sorted((_turn(*row) for row in rows), key=lambda turn: turn.number)

    async def turn(self, root: str) -> TurnRow | None:
        found = await self._row("SELECT head, record FROM turns WHERE root = :root", root=root)
        return None if found is None else _turn(*found)

    async def last_turns(
        self, *, owner: str | None = None, flow_id: str | None = None, before: str | None = None, limit: int
    ) -> list[TurnRow]:
        filters = {
            "owner = :owner": owner,
            "flow = :flow": flow_id,
            "root < :before": before,
        }
        conditions = "".join(f" AND {each}" for each, value in filters.items() if value is not None)
        query = f"SELECT head, NULL FROM turns WHERE is_last = 1{conditions} ORDER BY root DESC LIMIT :limit"
        values = {"owner": digest(owner or ""), "flow": digest(flow_id or ""), "before": before or ""}
        rows = await self._rows(query, 2, limit=limit, **values)
        return sorted((_turn(*row) for row in rows), key=lambda turn: turn.root, reverse=True)

    async def stalled_chats(self) -> list[str]:
        query = (
            f"SELECT head, NULL FROM turns waiting WHERE {_IS_OPEN} AND state <> 'begun'"
            " AND (state = 'interrupting' OR NOT EXISTS ("
            f"SELECT 1 FROM turns WHERE {_IS_OPEN} AND chat = waiting.chat AND number < waiting.number))"
        )
        return sorted({_turn(*row).chat_id for row in await self._rows(query, 2)})

    async def _is_out_of_turn(self, turn: TurnRow) -> bool:
        """Whether a new turn's number is taken, or the turn before it is gone."""
        near = await self.turns(turn.chat_id, before=turn.number + 1, limit=1)
        if not near:
            return turn.number > 1
        return (near[0].number, near[0].owner) != (turn.number - 1, turn.owner)
