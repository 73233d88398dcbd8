"""The table of events that wait for a webhook, and the queries that read and change it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec import json

from trioflow.store.interface import Backlog, OutboxRow

OUTBOX_SCHEMA = """
CREATE TABLE IF NOT EXISTS outbox (
    hook {text} NOT NULL, id {text} NOT NULL, root {text} NOT NULL, at_ms BIGINT NOT NULL, due_ms BIGINT,
    attempts INTEGER NOT NULL, error {text} NOT NULL, event {bytes} NOT NULL, PRIMARY KEY (hook, id));
CREATE INDEX IF NOT EXISTS outbox_by_due ON outbox (hook, due_ms, at_ms);
CREATE INDEX IF NOT EXISTS outbox_by_age ON outbox (hook, at_ms, id);
"""

_HEAD = "hook, id, root, at_ms, due_ms, attempts, error"


class SqlOutbox(ABC):
    """A part of `SqlStore`, which says what the abstract methods do."""

    _elements: str

    @abstractmethod
    async def _rows(self, query: str, columns: int, **values: object) -> list[Any]: ...

    @abstractmethod
    async def _change(self, statement: str, **values: object) -> list[Any]: ...

    @abstractmethod
    def _own_families(self) -> tuple[str, dict[str, Any]]: ...

    @property
    def _given_ids(self) -> str:
        return f"(SELECT value FROM {self._elements.format(':ids')})"

    async def next_in_outbox(self, hook: str, without: Sequence[str], limit: int) -> list[OutboxRow]:
        own, values = self._own_families()
        query = (
            f"SELECT {_HEAD}, event FROM outbox WHERE hook = :hook AND due_ms IS NOT NULL AND {own}"
            f" AND id NOT IN {self._given_ids} ORDER BY due_ms LIMIT :limit"
        )
        rows = await self._rows(query, 8, hook=hook, ids=json.encode(without).decode(), limit=limit, **values)
        return [OutboxRow(*row) for row in sorted(rows, key=lambda row: row[4])]

    async def oldest_in_outbox(self, hook: str, limit: int) -> list[OutboxRow]:
        query = f"SELECT {_HEAD}, NULL FROM outbox WHERE hook = :hook ORDER BY at_ms, id LIMIT :limit"
        rows = [OutboxRow(*row[:-1]) for row in await self._rows(query, 8, hook=hook, limit=limit)]
        return sorted(rows, key=lambda row: (row.at_ms, row.id))

    async def backlogs(self) -> dict[str, Backlog]:
        query = (
            "SELECT hook, count(due_ms), count(*) - count(due_ms),"
            " min(CASE WHEN due_ms IS NOT NULL THEN at_ms END), NULL FROM outbox GROUP BY hook"
        )
        return {row[0]: Backlog(*row[1:4]) for row in await self._rows(query, 5)}

    async def note_attempt(self, row: OutboxRow) -> None:
        await self._change(
            "UPDATE outbox SET due_ms = :due_ms, attempts = :attempts, error = :error"
            " WHERE hook = :hook AND id = :id",
            **{name: getattr(row, name) for name in ("hook", "id", "due_ms", "attempts", "error")},
        )

    async def restart_outbox(self, hook: str, due_ms: int) -> None:
        statement = "UPDATE outbox SET due_ms = :due_ms, attempts = 0 WHERE hook = :hook AND attempts > 0"
        await self._change(statement, hook=hook, due_ms=due_ms)

    async def remove_from_outbox(self, hook: str, ids: Sequence[str]) -> None:
        statement = f"DELETE FROM outbox WHERE hook = :hook AND id IN {self._given_ids}"
        await self._change(statement, hook=hook, ids=json.encode(ids).decode())

    async def remove_given_up(self, hook: str, before_ms: int) -> None:
        statement = "DELETE FROM outbox WHERE hook = :hook AND due_ms IS NULL AND at_ms < :before_ms"
        await self._change(statement, hook=hook, before_ms=before_ms)
