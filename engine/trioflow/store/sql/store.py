"""All that the SQLite and PostgreSQL stores have in common: the same tables, read by the same queries."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import trio
from msgspec import DecodeError, json

from trioflow.errors import Conflict
from trioflow.store.facets import Term
from trioflow.store.interface import FamilyRow, StoredFamily, StoreError, TaskRow, TurnRow, Write
from trioflow.store.sql.batch import ESCALATION, EVERYONE, digest, fragment_name, term_name
from trioflow.store.sql.listing import Filter, families_among, families_page
from trioflow.store.sql.outbox import OUTBOX_SCHEMA, SqlOutbox
from trioflow.store.sql.session import UNMIGRATED, Session
from trioflow.store.sql.turns import IS_KEPT_FOR_CHAT, TURNS_SCHEMA, SqlTurns

FORMAT_VERSION = 2
T = TypeVar("T")

_SCHEMA = """
CREATE TABLE entries (
    root {text} NOT NULL, number BIGINT NOT NULL, last_seq BIGINT NOT NULL,
    facts {bytes} NOT NULL, events {bytes} NOT NULL, PRIMARY KEY (root, number));
CREATE INDEX entries_by_seq ON entries (root, last_seq) WHERE length(events) > 0;

CREATE TABLE snapshots (root {text} PRIMARY KEY, number BIGINT NOT NULL, body {bytes} NOT NULL);

CREATE TABLE families (
    root {text} PRIMARY KEY, flow {text} NOT NULL, status {text} NOT NULL, executing INTEGER NOT NULL,
    wake_at_ms BIGINT, ended_at_ms BIGINT, body {bytes} NOT NULL) {clustered};
CREATE INDEX families_by_flow ON families (flow, root);
CREATE INDEX families_by_status ON families (status, root);
CREATE INDEX families_executing ON families (root) WHERE executing = 1;
CREATE INDEX families_by_alarm ON families (wake_at_ms, root) WHERE wake_at_ms IS NOT NULL;
CREATE INDEX families_by_end ON families (ended_at_ms, root) WHERE ended_at_ms IS NOT NULL;

CREATE TABLE tasks (
    name {text}, opened_at_ms BIGINT, confirm_id {text}, root {text} NOT NULL, body {bytes} NOT NULL,
    PRIMARY KEY (name, opened_at_ms, confirm_id)) {clustered};
CREATE INDEX tasks_by_root ON tasks (root, confirm_id);

CREATE TABLE links (kind {text}, name {text}, root {text}, PRIMARY KEY (name, kind, root)) {clustered};
CREATE INDEX links_by_root ON links (root, kind);

CREATE TABLE receipts (name {text} PRIMARY KEY, root {text} NOT NULL, body {bytes} NOT NULL);
CREATE INDEX receipts_by_root ON receipts (root);

CREATE TABLE records (kind {text}, name {text}, body {bytes} NOT NULL, PRIMARY KEY (kind, name));
"""

FAMILY_TABLES = ("entries", "snapshots", "families", "tasks", "links", "receipts", "turns")

_LARGEST_INTEGER = 2**63 - 1
_PAST_EVERY_ROOT = "\U0010ffff"
_COMMIT_ATTEMPTS = 10

# Walks from entry to entry, so that a page costs the same however much of the log lies beyond it.
_EVENTS_PAGE = """
WITH RECURSIVE page (last_seq, events, total_bytes) AS (
    SELECT CAST(:after_seq AS BIGINT), CAST(NULL AS {bytes}), CAST(0 AS BIGINT)
    UNION ALL
    SELECT entry.last_seq, entry.events, total_bytes + length(entry.events)
    FROM page JOIN entries entry ON entry.root = :root AND length(entry.events) > 0 AND entry.last_seq = (
        SELECT last_seq FROM entries WHERE root = :root AND length(events) > 0 AND last_seq > page.last_seq
        ORDER BY last_seq LIMIT 1)
    WHERE total_bytes <= :max_bytes)
SELECT last_seq, events FROM page WHERE events IS NOT NULL
"""

_WHOLE_LOG = "SELECT number, last_seq, facts FROM entries WHERE root = :root"

# The snapshot comes as entry 0, followed by the entry that it was taken at, whose facts it already holds.
_SNAPSHOT_AND_TAIL = f"""
SELECT 0, 0, body FROM snapshots WHERE root = :root
UNION ALL {_WHOLE_LOG} AND number >= coalesce((SELECT number FROM snapshots WHERE root = :root), 0)
"""

_logger = logging.getLogger("trioflow")
_decode_family = json.Decoder(FamilyRow).decode
_decode_task = json.Decoder(TaskRow).decode


def added_tables(*, text: str, binary: str, clustered: str = "") -> str:
    """The tables that format 1 lacks. Opening makes them, since `prune` needs them and does not migrate."""
    return (TURNS_SCHEMA + OUTBOX_SCHEMA).format(text=text, bytes=binary, clustered=clustered)


def schema(*, text: str, binary: str, clustered: str = "") -> str:
    added = added_tables(text=text, binary=binary, clustered=clustered)
    return _SCHEMA.format(text=text, bytes=binary, clustered=clustered) + added


def check_format(version: int, place: str) -> None:
    if version > FORMAT_VERSION:
        raise Conflict(
            f"{place} was written by a newer trioflow (format {version}; this one reads up to "
            f"{FORMAT_VERSION}). Upgrade trioflow to open it.",
            code="newer_format",
        )


def _readable(bodies: dict[str, bytes], decode: Callable[[bytes], T]) -> list[T]:
    """One damaged row must not take everyone's list with it."""
    rows = []
    for key, body in bodies.items():
        try:
            rows.append(decode(body))
        except (DecodeError, UnicodeError):
            _logger.error("The index row of %s is damaged, and is left out.", key)
    return rows


def _receipt_keys(write: Write) -> list[str]:
    return [key for key, _ in write.indexes.receipts] if write.indexes else []


def _new_turn(write: Write) -> TurnRow | None:
    return write.indexes.turn if write.indexes and write.number == 1 else None


def _unique_keys(write: Write) -> list[object]:
    turn = _new_turn(write)
    return [*_receipt_keys(write), *([(turn.chat_id, turn.number)] if turn else [])]


class SqlStore(SqlTurns, SqlOutbox):
    _binary_type: str
    _format_query: str
    _elements: str
    """Makes a table, with the column `value`, of a JSON list of texts."""

    @abstractmethod
    async def in_session(self, work: Callable[[Session], T]) -> T:
        """Run `work` on a thread, with a connection of its own."""

    @abstractmethod
    async def _write(self, writes: Sequence[Write]) -> bool:
        """All the writes, or none and False if one of them must be left out."""

    @abstractmethod
    async def _change(self, statement: str, **values: object) -> list[Any]:
        """The rows of a statement that writes."""

    @abstractmethod
    async def _row(self, query: str, **values: object) -> Any:
        """The one row that a look-up by key finds, or None."""

    @abstractmethod
    async def _rows(self, query: str, columns: int, **values: object) -> list[Any]:
        """Rows whose last column is bytes or NULL, and whose others are text or numbers."""

    @abstractmethod
    async def _few_rows(self, query: str, columns: int, **values: object) -> list[Any]:
        """The same, for a short read that an instance or a stream waits for. Thousands may come at once."""

    @abstractmethod
    async def delete_families(self, roots: list[str]) -> None: ...

    def _own_families(self) -> tuple[str, dict[str, Any]]:
        """A condition, with its values, for the families that this engine is to run."""
        return "TRUE", {}

    async def needs_migration(self) -> bool:
        [version] = await self._row(self._format_query)
        queued = "SELECT 1 FROM records WHERE kind = :kind LIMIT 1"
        return version < FORMAT_VERSION or await self._row(queued, kind=UNMIGRATED) is not None

    async def commit(self, writes: Sequence[Write]) -> Sequence[str]:
        # A taken key is rare, so the unique indexes find it and only then is it looked for.
        left_out: list[str] = []
        for _ in range(_COMMIT_ATTEMPTS):
            if not writes or await self._write(writes):
                return left_out
            refused, free = await self._refused_roots(writes), []
            claimed_keys: set[object] = set()
            for write in writes:
                keys = _unique_keys(write)
                if claimed_keys.isdisjoint(keys) and write.root not in refused:
                    claimed_keys.update(keys)
                    free.append(write)
                else:
                    left_out.append(write.root)
            writes = free
        raise StoreError(f"Other writers took this commit's keys {_COMMIT_ATTEMPTS} times in a row.")

    async def _refused_roots(self, writes: Sequence[Write]) -> set[str]:
        """Looked up all at once, since every commit of the engine waits meanwhile."""
        refused = set()

        async def check(write: Write) -> None:
            if await self._is_refused(write):
                refused.add(write.root)

        try:
            async with trio.open_nursery() as nursery:
                for write in writes:
                    nursery.start_soon(check, write)
        except* StoreError as failures:
            raise failures.exceptions[0] from None
        return refused

    async def _is_refused(self, write: Write) -> bool:
        query = "SELECT 1 FROM entries WHERE root = :root AND number = :number"
        if await self._row(query, root=write.root, number=write.number):
            return True
        if write.number > 1 and await self.family(write.root) is None:
            return True
        if (turn := _new_turn(write)) and await self._is_out_of_turn(turn):
            return True
        for key in _receipt_keys(write):
            if await self.receipt(key) is not None:
                return True
        return False

    async def load(self, root: str, *, whole_log: bool = False) -> StoredFamily | None:
        read, query = (self._rows, _WHOLE_LOG) if whole_log else (self._few_rows, _SNAPSHOT_AND_TAIL)
        rows = sorted(await read(query, 3, root=root))
        if not rows:
            return None
        number, last_seq, _ = rows[-1]
        bodies = [body for _, _, body in rows]
        if rows[0][0] == 0:
            return StoredFamily(bodies[0], bodies[2:], number, last_seq)
        return StoredFamily(None, bodies, number, last_seq)

    async def read_events(self, root: str, after_seq: int, max_bytes: int) -> list[tuple[int, bytes]]:
        query = _EVENTS_PAGE.format(bytes=self._binary_type)
        after_seq = min(after_seq, _LARGEST_INTEGER)
        return sorted(await self._few_rows(query, 2, root=root, after_seq=after_seq, max_bytes=max_bytes))

    async def family(self, root: str) -> tuple[FamilyRow, int] | None:
        found = await self._row(
            "SELECT body, (SELECT last_seq FROM entries WHERE root = :root ORDER BY number DESC LIMIT 1)"
            " FROM families WHERE root = :root",
            root=root,
        )
        if found is None:
            return None
        if not (rows := _readable({root: found[0]}, _decode_family)):
            raise StoreError(f"The row of instance {root} is damaged.")
        return rows[0], found[1]

    async def families(
        self,
        *,
        status: str | None = None,
        flow_id: str | None = None,
        visible_to: Sequence[str] | None = None,
        terms: Sequence[Term] = (),
        among: Sequence[str] | None = None,
        before: str | None = None,
        limit: int,
    ) -> list[FamilyRow]:
        filters = {
            Filter("links", "name, kind", ":name, 'viewer'"): visible_to,
            Filter("families", "status", ":status"): status,
            Filter("families", "flow", ":flow"): flow_id,
        }
        used = [Filter("links", "name, kind", f":term{n}, '{term.group}'") for n, term in enumerate(terms)]
        used += [each for each, value in filters.items() if value is not None]
        query = (
            families_page(used) if among is None else families_among(used, self._elements.format(":among"))
        )
        before = _PAST_EVERY_ROOT if before is None else before
        values = {"status": status, "flow": digest(flow_id or ""), "before": before, "limit": limit}
        values |= {f"term{n}": term_name(term) for n, term in enumerate(terms)}
        values["among"] = json.encode(among).decode()
        rows = await self._page(query, visible_to, values, _decode_family)
        return sorted(rows, key=attrgetter("root"), reverse=True)[:limit]

    async def roots_by_fragment(self, beginnings: Sequence[str], limit: int) -> list[str]:
        query = " UNION ALL ".join(
            f"SELECT root, NULL FROM (SELECT root FROM links WHERE name >= :low{n} AND name < :high{n}"
            f" ORDER BY name LIMIT :limit) found{n}"
            for n in range(len(beginnings))
        )
        values: dict[str, str] = {}
        for n, name in enumerate(map(fragment_name, beginnings)):
            values |= {f"low{n}": name, f"high{n}": name + "g"}
        return [root for root, _ in await self._rows(query, 2, limit=limit, **values)][:limit]

    async def _page(
        self, query: str, names: Sequence[str] | None, values: dict[str, Any], decode: Callable[[bytes], T]
    ) -> list[T]:
        """It reads on past damaged rows, since a short page would be taken for the last."""
        damaged = 0
        while True:
            bodies = await self._for_names(query, names, values | {"limit": values["limit"] + damaged})
            if len(bodies) - len(rows := _readable(bodies, decode)) <= damaged:
                return rows
            damaged = len(bodies) - len(rows)

    async def _for_names(
        self, query: str, names: Sequence[str] | None, values: dict[str, Any]
    ) -> dict[str, bytes]:
        # One query for each name reads a page from the index; one for all would sort all that they can see.
        bodies: dict[str, bytes] = {}
        for name in [EVERYONE] if names is None else map(digest, names):
            bodies.update(await self._rows(query, 2, name=name, **values))
        return bodies

    async def executing(self) -> list[str]:
        own, values = self._own_families()
        rows = await self._rows(f"SELECT root, NULL FROM families WHERE executing = 1 AND {own}", 2, **values)
        return sorted(root for root, _ in rows)

    async def alarms(self, limit: int) -> list[tuple[int, str]]:
        own, values = self._own_families()
        query = (
            f"SELECT wake_at_ms, root, NULL FROM families WHERE wake_at_ms IS NOT NULL AND {own}"
            " ORDER BY wake_at_ms, root LIMIT :limit"
        )
        rows = await self._rows(query, 3, limit=limit, **values)
        return sorted((wake_at_ms, root) for wake_at_ms, root, _ in rows)

    async def tasks(
        self,
        *,
        assigned_to: Sequence[str] | None = None,
        among: Sequence[str] | None = None,
        after: tuple[int, str] | None = None,
        limit: int,
    ) -> list[TaskRow]:
        opened_at_ms, confirm_id = after or (-1, "")
        prelude, source = "", "tasks"
        if among is not None:
            # Read apart from the rest, or the database would walk all of a name's tasks for their order.
            roots = f"SELECT value FROM {self._elements.format(':among')}"
            prelude, source = (
                f"WITH own AS MATERIALIZED (SELECT * FROM tasks WHERE root IN ({roots})) ",
                "own",
            )
        query = (
            f"{prelude}SELECT confirm_id, body FROM {source}"
            " WHERE name = :name AND (opened_at_ms, confirm_id) > (:opened_at_ms, :confirm_id)"
            " ORDER BY opened_at_ms, confirm_id LIMIT :limit"
        )
        opened_at_ms = max(-1, min(opened_at_ms, _LARGEST_INTEGER))
        values = {"opened_at_ms": opened_at_ms, "confirm_id": confirm_id, "limit": limit}
        values["among"] = json.encode(among).decode()
        rows = await self._page(query, assigned_to, values, _decode_task)
        return sorted(rows, key=attrgetter("opened_at_ms", "confirm_id"))[:limit]

    async def count_open_tasks(self) -> tuple[int, dict[str, int]]:
        query = "SELECT name, count(*), NULL FROM tasks WHERE name < :end GROUP BY name"
        rows = await self._rows(query, 3, end=chr(ord(ESCALATION) + 1))
        counts = {name.removeprefix(ESCALATION): count for name, count, _ in rows}
        return counts.pop(EVERYONE, 0), counts

    async def task_ids(self, root: str) -> list[str]:
        query = "SELECT confirm_id, NULL FROM tasks WHERE root = :root"
        return sorted({confirm_id for confirm_id, _ in await self._rows(query, 2, root=root)})

    async def subscribers(self, signal_name: str) -> list[str]:
        query = "SELECT root, NULL FROM links WHERE kind = 'signal' AND name = :name"
        return sorted(root for root, _ in await self._rows(query, 2, name=digest(signal_name)))

    async def receipt(self, key: str) -> bytes | None:
        found = await self._row("SELECT body FROM receipts WHERE name = :name", name=digest(key))
        return None if found is None else bytes(found[0])

    async def record(self, kind: str, key: str) -> bytes | None:
        found = await self._row(
            "SELECT body FROM records WHERE kind = :kind AND name = :key", kind=kind, key=key
        )
        return None if found is None else bytes(found[0])

    async def records(self, kind: str) -> dict[str, bytes]:
        return dict(
            sorted(await self._rows("SELECT name, body FROM records WHERE kind = :kind", 2, kind=kind))
        )

    async def record_keys(self, kind: str) -> list[str]:
        rows = await self._rows("SELECT name, NULL FROM records WHERE kind = :kind", 2, kind=kind)
        return sorted(name for name, _ in rows)

    async def put_record(self, kind: str, key: str, value: bytes, *, replace: bool = True) -> bytes:
        winner = "excluded" if replace else "records"
        statement = (
            "INSERT INTO records VALUES (:kind, :key, :value)"
            f" ON CONFLICT (kind, name) DO UPDATE SET body = {winner}.body RETURNING body"
        )
        [(stored,)] = await self._change(statement, kind=kind, key=key, value=value)
        return bytes(stored)

    async def swap_record(self, kind: str, key: str, expected: bytes | None, value: bytes) -> bool:
        if expected is None:
            insert = "INSERT INTO records VALUES (:kind, :key, :value) ON CONFLICT DO NOTHING RETURNING name"
            return bool(await self._change(insert, kind=kind, key=key, value=value))
        update = (
            "UPDATE records SET body = :value WHERE kind = :kind AND name = :key AND body = :expected"
            " RETURNING name"
        )
        return bool(await self._change(update, kind=kind, key=key, value=value, expected=expected))

    async def delete_record(self, kind: str, key: str) -> None:
        await self._change("DELETE FROM records WHERE kind = :kind AND name = :key", kind=kind, key=key)

    async def kept_uploads(self, keys: Sequence[str]) -> list[str]:
        query = "SELECT 1 FROM links WHERE kind = 'upload' AND name = :name LIMIT 1"
        return [key for key in keys if await self._row(query, name=digest(key))]

    async def prune(self, ended_before_ms: int, limit: int) -> list[str]:
        query = (
            f"SELECT root, NULL FROM families WHERE ended_at_ms < :ended_before_ms AND NOT {IS_KEPT_FOR_CHAT}"
            " ORDER BY ended_at_ms, root LIMIT :limit"
        )
        roots = [root for root, _ in await self._rows(query, 2, ended_before_ms=ended_before_ms, limit=limit)]
        if roots:
            await self.delete_families(roots)
        return roots
