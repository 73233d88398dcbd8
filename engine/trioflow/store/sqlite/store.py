"""The default store: one SQLite file in the data folder, used by one engine at a time.

A thread that calls `sqlite3` gives up the interpreter lock at every row, and may then wait milliseconds
for a busy event loop to hand it back. So a whole commit is one statement, whose triggers spread the batch
over the tables, and a query's rows are joined into one before they leave SQLite.
"""

import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import trio
from msgspec import json

from trioflow.store.interface import StoreError, Write
from trioflow.store.sql.batch import Batch, pack
from trioflow.store.sql.session import Session
from trioflow.store.sql.store import FAMILY_TABLES, FORMAT_VERSION, SqlStore, added_tables
from trioflow.store.sql.threads import run_at_once
from trioflow.store.sqlite.checkpoints import Checkpoints
from trioflow.store.sqlite.data_folder import DATABASE_NAME, claim, connect

T = TypeVar("T")

# `{0}` is the first item of a row in the batch, and so on. A statement with no rows still takes time, so
# those that most commits do not need are in triggers with a condition. No trigger depends on another's order.
_TRIGGERS = """
CREATE TEMP VIEW batches ({fields}) AS SELECT {nulls};
CREATE TEMP TRIGGER spread_log INSTEAD OF INSERT ON batches BEGIN
    SELECT RAISE(ABORT, 'pruned') FROM json_each(new.entries)
        WHERE {1} > 1 AND NOT EXISTS (SELECT 1 FROM families WHERE families.root = {0});
    INSERT INTO entries
        SELECT {0}, {1}, {2}, substr(new.payload, {3}, {4}), substr(new.payload, {3} + {4}, {5})
        FROM json_each(new.entries);
    INSERT INTO families
        SELECT {0}, {1}, {2}, {3}, {4}, {5}, substr(new.payload, {6}, {7}) FROM json_each(new.families)
        WHERE TRUE ON CONFLICT (root) DO UPDATE SET status = excluded.status, executing = excluded.executing,
            wake_at_ms = excluded.wake_at_ms, ended_at_ms = excluded.ended_at_ms, body = excluded.body;
END;
CREATE TEMP TRIGGER spread_snapshots INSTEAD OF INSERT ON batches WHEN new.snapshots <> '[]' BEGIN
    INSERT OR REPLACE INTO snapshots
        SELECT {0}, {1}, substr(new.payload, {2}, {3}) FROM json_each(new.snapshots);
END;
CREATE TEMP TRIGGER spread_tasks INSTEAD OF INSERT ON batches
WHEN new.opened_tasks <> '[]' OR new.closed_tasks <> '[]' BEGIN
    INSERT OR REPLACE INTO tasks
        SELECT {0}, {1}, {2}, {3}, substr(new.payload, {4}, {5}) FROM json_each(new.opened_tasks);
    DELETE FROM tasks WHERE (root, confirm_id) IN (SELECT {0}, {1} FROM json_each(new.closed_tasks));
END;
CREATE TEMP TRIGGER spread_links INSTEAD OF INSERT ON batches
WHEN new.relinked <> '[]' OR new.links <> '[]' BEGIN
    DELETE FROM links WHERE (root, kind) IN (SELECT {0}, {1} FROM json_each(new.relinked));
    INSERT OR IGNORE INTO links SELECT {0}, {1}, {2} FROM json_each(new.links);
END;
CREATE TEMP TRIGGER spread_receipts INSTEAD OF INSERT ON batches WHEN new.receipts <> '[]' BEGIN
    INSERT INTO receipts SELECT {0}, {1}, substr(new.payload, {2}, {3}) FROM json_each(new.receipts);
END;
CREATE TEMP TRIGGER spread_turns INSTEAD OF INSERT ON batches WHEN new.turns <> '[]' BEGIN
    SELECT RAISE(ABORT, 'out of turn') FROM json_each(new.turns) WHERE {9} AND {1} > 1
        AND NOT EXISTS (SELECT 1 FROM turns WHERE chat = {0} AND number = {1} - 1 AND owner = {3});
    UPDATE turns SET is_last = 0
        WHERE (chat, number) IN (SELECT {0}, {1} - 1 FROM json_each(new.turns) WHERE {9});
    INSERT INTO turns SELECT {0}, {1}, {2}, {3}, {4}, {5}, 1, {6}, substr(new.payload, {7}, {8})
        FROM json_each(new.turns) WHERE {9};
    UPDATE turns SET (state, head, record) = (
            SELECT {5}, {6}, substr(new.payload, {7}, {8}) FROM json_each(new.turns) WHERE {2} = turns.root)
        WHERE root IN (SELECT {2} FROM json_each(new.turns) WHERE NOT {9});
END;
CREATE TEMP TRIGGER spread_outbox INSTEAD OF INSERT ON batches WHEN new.outbox <> '[]' BEGIN
    INSERT INTO outbox SELECT {0}, {1}, {2}, {3}, {4}, 0, '', substr(new.payload, {5}, {6})
        FROM json_each(new.outbox);
END;
CREATE TEMP VIEW pruned (root) AS SELECT NULL;
CREATE TEMP TRIGGER sweep INSTEAD OF INSERT ON pruned BEGIN {deletions} END;
""".format(
    *(f"json_extract(value, '$[{index}]')" for index in range(10)),
    fields=", ".join(Batch._fields),
    nulls=", ".join("NULL" for _ in Batch._fields),
    deletions=" ".join(f"DELETE FROM {table} WHERE root = new.root;" for table in FAMILY_TABLES),
)
_COMMIT = f"INSERT INTO batches VALUES ({', '.join('?' for _ in Batch._fields)})"


class SqliteSession(Session):
    dialect = "sqlite"
    errors = sqlite3.Error

    def __init__(self, connection: sqlite3.Connection, checkpoints: Checkpoints) -> None:
        self._connection = connection
        self._checkpoints = checkpoints

    def execute(self, statement: str, *values: object) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def execute_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        self._connection.executemany(statement, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._checkpoints.is_due():
            self._checkpoints.run(self._connection)
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def raise_format(self) -> bool:
        if self.execute("PRAGMA user_version") == [(FORMAT_VERSION,)]:
            return False
        self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return True


class SqliteStore(SqlStore):
    _binary_type = "BLOB"
    _elements = "json_each({})"
    _format_query = "PRAGMA user_version"

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path = path
        self._writer, self._scanner, self._finder, lock_holder = (
            stack.enter_context(closing(connect(path))) for _ in range(4)
        )
        self._writer.executescript(added_tables(text="TEXT", binary="BLOB", clustered="WITHOUT ROWID"))
        self._writer.executescript(_TRIGGERS)
        self._checkpoints = Checkpoints(path, lock_holder)
        self._writing = threading.Lock()
        self._scanning = trio.CapacityLimiter(1)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"The store {self._path} failed: {error}.") from error

    async def in_session(self, work: Callable[[Session], T]) -> T:
        with self._failures(), closing(connect(self._path)) as connection:
            return await trio.to_thread.run_sync(work, SqliteSession(connection, self._checkpoints))

    async def _execute(self, statement: str, values: Any) -> list[Any]:
        # Asked here, since on the thread the call would cost another wait for the interpreter lock.
        needs_checkpoint = self._checkpoints.is_due()

        def execute(begin: Callable[[], None]) -> list[Any]:
            if not needs_checkpoint:
                begin()
            with self._writing:
                if needs_checkpoint:
                    self._checkpoints.run(self._writer, once_locked=begin)
                return self._writer.execute(statement, values).fetchall()

        return await run_at_once(execute)

    async def _write(self, writes: Sequence[Write]) -> bool:
        with self._failures():
            try:
                await self._execute(_COMMIT, pack(writes))
            except sqlite3.IntegrityError:
                return False
        return True

    async def _change(self, statement: str, **values: object) -> list[Any]:
        with self._failures():
            return await self._execute(statement, values)

    async def delete_families(self, roots: list[str]) -> None:
        statement = "INSERT INTO pruned SELECT value FROM json_each(:roots)"
        await self._change(statement, roots=json.encode(roots).decode())

    async def _row(self, query: str, **values: object) -> Any:
        # In WAL mode a reader waits for nobody, and one look-up costs a tenth of a trip to a thread.
        await trio.lowlevel.checkpoint()
        with self._failures():
            return self._finder.execute(query, values).fetchone()

    async def _few_rows(self, query: str, columns: int, **values: object) -> list[Any]:
        await trio.lowlevel.checkpoint()
        with self._failures():
            return _read_joined(self._finder, query, columns, values)

    async def _rows(self, query: str, columns: int, **values: object) -> list[Any]:
        with self._failures():
            return await trio.to_thread.run_sync(
                _read_joined, self._scanner, query, columns, values, limiter=self._scanning
            )


def _read_joined(connection: sqlite3.Connection, query: str, columns: int, values: Any) -> list[Any]:
    labels = ", ".join(f"label{index}" for index in range(columns - 1))
    joined = (
        f"WITH found ({labels}, body) AS ({query}) SELECT json_group_array(json_array({labels},"
        " coalesce(length(body), 0))), CAST(group_concat(body, '') AS BLOB) FROM found"
    )
    [(heads, bodies)] = connection.execute(joined, values).fetchall()
    rows, start, bodies = [], 0, bodies or b""
    for *head, size in json.decode(heads):
        rows.append((*head, bodies[start : start + size]))
        start += size
    return rows


@asynccontextmanager
async def open_sqlite(folder: Path, *, exclusive: bool = True) -> AsyncIterator[SqliteStore]:
    """Open the store in `folder`, creating both if need be.

    An engine must be `exclusive`. A tool that only reads, or changes records, may run beside one.
    """
    with ExitStack() as stack:
        stack.enter_context(claim(folder, exclusive=exclusive))
        yield SqliteStore(folder / DATABASE_NAME, stack)
