"""The data folder: creating it, claiming it for one engine, checking what is in it, and backing it up."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trioflow.errors import Conflict, InvalidInput, NotFound
from trioflow.store.blobs import finish_copy, unfinished_copy
from trioflow.store.sql.store import FORMAT_VERSION, check_format, schema

DATABASE_NAME = "store.sqlite3"
_LOCK_NAME = "engine.lock"
_APPLICATION_ID = int.from_bytes(b"trio")
_BUSY_TIMEOUT_S = 30

# Entries are a kilobyte or two. On SQLite's usual 4 KiB pages, up to half of the file would be padding.
_PAGE_BYTES = 8 * 1024
CHECKPOINT_BYTES = 4 * 1024 * 1024
_OLDEST_SQLITE = (3, 37)
"""Earlier ones cut the result of `group_concat` at a zero byte, and so misread stored data."""


def connect(path: Path) -> sqlite3.Connection:
    """Whoever writes through it runs the `Checkpoints`."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise InvalidInput(
            f"A data folder needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Use a Python that was built with a newer one, or PostgreSQL."
        )
    connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
    try:
        # A migrated store's triggers name this function, which shuts out the tools of format 1.
        connection.create_function("trioflow_format_2", 0, int)
        # `fullfsync` is for macOS, where a plain fsync leaves the data in the drive's cache.
        connection.executescript(f"""
            PRAGMA page_size = {_PAGE_BYTES};
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA temp_store = MEMORY;
            PRAGMA cache_size = -8192;
            PRAGMA wal_autocheckpoint = 0;
            PRAGMA journal_size_limit = {CHECKPOINT_BYTES};
        """)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise Conflict(
            f"Another trioflow engine is using the data folder {folder}. Stop it, choose another folder, "
            "or run both on PostgreSQL.",
            code="data_folder_in_use",
        ) from None
    except FileExistsError as error:
        raise InvalidInput(
            f"Cannot use {folder} as a data folder: {error.filename} is in the way."
        ) from error
    except OSError as error:
        raise InvalidInput(f"Cannot use {folder} as a data folder: {error.strerror or error}.") from error
    except sqlite3.Error as error:
        raise InvalidInput(f"Cannot use {folder / DATABASE_NAME} as a store: {error}.") from error


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Refuses a database that is neither blank nor a store that this version can read."""
    application_id, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application_id != _APPLICATION_ID:
        raise InvalidInput(f"{path} is another program's database, not a trioflow store.")
    check_format(version, str(path))
    return not tables


def _create_if_blank(path: Path) -> None:
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its other files the same mode.
    with closing(connect(path)) as connection:
        if _is_blank(connection, path):
            connection.executescript(f"""
                BEGIN IMMEDIATE;
                {schema(text="TEXT", binary="BLOB", clustered="WITHOUT ROWID")}
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {FORMAT_VERSION};
                COMMIT;
            """)
        connection.execute("PRAGMA journal_mode = WAL").fetchall()


@contextmanager
def claim(folder: Path, *, exclusive: bool) -> Iterator[None]:
    """Make sure that `folder` holds a store. The system drops the lock when its process dies."""
    with ExitStack() as stack:
        with explained(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if exclusive:
                stack.enter_context(FileLock(folder / _LOCK_NAME, timeout=0, mode=0o600, thread_local=False))
            _create_if_blank(folder / DATABASE_NAME)
        yield


def require_store(folder: Path) -> Path:
    """The database in a folder that must already hold one."""
    path = folder / DATABASE_NAME
    if not path.is_file():
        raise NotFound(f"There is no trioflow store in {folder}.")
    return path


def back_up(folder: Path, target: Path) -> None:
    """Copy a data folder, which may be in use, to a new one that holds the store as of one moment."""
    path = require_store(folder)
    if target.exists():
        raise Conflict(f"{target} already exists. A backup goes into a new folder.")
    if target.resolve().is_relative_to(folder.resolve()):
        raise InvalidInput(f"{target} is inside the data folder. A backup goes outside it.")
    with explained(folder), closing(connect(path)) as connection:
        _is_blank(connection, path)
        with explained(target):
            target.mkdir(mode=0o700, parents=True)
            try:
                _copy_folder(connection, folder, target)
            except BaseException:
                # Half a backup would pass for an empty store, and may have filled the disk.
                shutil.rmtree(target)
                raise


def _copy_folder(connection: sqlite3.Connection, folder: Path, target: Path) -> None:
    with unfinished_copy(target / DATABASE_NAME) as database:
        connection.execute("VACUUM INTO ?", [database.name])
        # Files come second: one is written before any entry refers to it, so none can be missing.
        ignored = shutil.ignore_patterns(f"{DATABASE_NAME}*", "*.unfinished", _LOCK_NAME)
        shutil.copytree(folder, target, ignore=ignored, copy_function=_copy_file, dirs_exist_ok=True)
        finish_copy(database, target / DATABASE_NAME)


def _copy_file(source: str, target: str) -> None:
    # A running engine may sweep an expired upload away meanwhile.
    with suppress(FileNotFoundError), open(source, "rb") as original, unfinished_copy(Path(target)) as copy:
        shutil.copyfileobj(original, copy)
        finish_copy(copy, Path(target))
