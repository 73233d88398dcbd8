"""Copying a data folder into an empty database, in one transaction."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from trioflow.errors import Conflict
from trioflow.store.blobs import FolderBlobs
from trioflow.store.postgres.blobs import PART_BYTES
from trioflow.store.postgres.database import Driver
from trioflow.store.postgres.session import PostgresSession
from trioflow.store.sql.session import queue_migration
from trioflow.store.sql.store import FAMILY_TABLES, FORMAT_VERSION
from trioflow.store.sqlite.data_folder import claim, connect, explained, require_store

_TABLES = (*FAMILY_TABLES, "records", "outbox")
_VERSION = "copied"


class Copied(NamedTuple):
    instances: int
    unfinished: int
    files: int


def copy_folder(folder: Path, target: Driver) -> Copied:
    """Both stores have the same tables. The folder is claimed meanwhile, so that no engine changes it."""
    path = require_store(folder)
    with claim(folder, exclusive=True), explained(folder), closing(connect(path)) as source:
        source.execute("BEGIN")
        with target.transaction():
            target.execute("SET LOCAL statement_timeout = 0")
            target.execute(f"LOCK nodes, {', '.join(_TABLES)}")
            _require_unused(target)
            # A folder of format 1 lacks the newer tables.
            present = {name for (name,) in source.execute("SELECT name FROM sqlite_master")}
            for table in filter(present.__contains__, _TABLES):
                _copy_table(source, target, table)
            # The folder stays as it is, so the first node migrates the copy.
            if source.execute("PRAGMA user_version").fetchall() != [(FORMAT_VERSION,)]:
                queue_migration(PostgresSession(target))
            files = _copy_files(FolderBlobs(folder), target)
        counts = source.execute("SELECT count(*), count(*) - count(ended_at_ms) FROM families").fetchone()
    return Copied(counts[0], counts[1], files)


def _require_unused(target: Driver) -> None:
    for traces in ("nodes", "families", "records", f"format WHERE version < {FORMAT_VERSION}"):
        if target.execute(f"SELECT FROM {traces} LIMIT 1").rowcount:
            raise Conflict(
                f"trioflow has already used the database {target.info.dbname}, and two stores cannot be "
                "merged. Nothing was copied. Give a new database."
            )


def _copy_table(source: sqlite3.Connection, target: Driver, table: str) -> None:
    cursor = target.execute(f"SELECT * FROM {table} LIMIT 0")
    columns = cursor.description or []
    names = ", ".join(column.name for column in columns)
    with cursor.copy(f"COPY {table} ({names}) FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types([column.type_code for column in columns])
        for row in source.execute(f"SELECT {names} FROM {table}"):
            copy.write_row(row)


def _copy_files(blobs: FolderBlobs, target: Driver) -> int:
    paths = blobs.paths()
    with target.cursor().copy("COPY blob_parts FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["text", "text", "bigint", "bytea"])
        for path in paths:
            with path.open("rb") as file:
                for start in range(0, path.stat().st_size, PART_BYTES):
                    copy.write_row((path.name, _VERSION, start, file.read(PART_BYTES)))
    target.execute(
        "INSERT INTO blobs SELECT unnest(%s::text[]), %s", [[path.name for path in paths], _VERSION]
    )
    return len(paths)
