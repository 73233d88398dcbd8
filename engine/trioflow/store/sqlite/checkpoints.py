"""Moving SQLite's write-ahead log into the database, safely beside other processes that write.

Before 3.51.3, a checkpoint that starts while another connection's commit resets the log can corrupt the
database: https://sqlite.org/wal.html, "The WAL-Reset Bug". An automatic checkpoint holds no write lock, so
`connect` turns those off, and every writer checkpoints here instead, while nobody can commit.
"""

import os
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path

from trioflow.store.sqlite.data_folder import CHECKPOINT_BYTES


class Checkpoints:
    def __init__(self, path: Path, lock_holder: sqlite3.Connection) -> None:
        """`lock_holder` stays open, since connecting would wait several times for the interpreter lock."""
        self._lock_holder = lock_holder
        self._running = threading.Lock()
        self._log_path = f"{path.resolve()}-wal"

    def is_due(self) -> bool:
        """The first commit after a checkpoint cuts the log's file back to `CHECKPOINT_BYTES`."""
        try:
            return os.stat(self._log_path).st_size > CHECKPOINT_BYTES
        except FileNotFoundError:
            return False

    def run(self, connection: sqlite3.Connection, once_locked: Callable[[], None] = lambda: None) -> None:
        """A connection cannot checkpoint inside its own transaction, so a second one holds the write lock."""
        with self._running, self._lock_holder:
            self._lock_holder.execute("BEGIN IMMEDIATE")
            once_locked()
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
