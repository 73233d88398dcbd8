"""Blocking statements and transactions, which only a migration needs, and the queue that it works through."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

UNMIGRATED = "unmigrated"
"""The kind of the records that name what still has format 1: a family's root, or `SHARED_ROWS`."""
SHARED_ROWS = ""


class Session(ABC):
    """Parameters are written `?`."""

    dialect: Literal["sqlite", "postgres"]
    errors: type[Exception]
    """What the driver raises when the database fails."""

    @abstractmethod
    def execute(self, statement: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def execute_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """It waits for any other session's, and for pruning."""

    @abstractmethod
    def raise_format(self) -> bool:
        """Mark the store as one of the present format. False if it already is."""


def queue_migration(session: Session) -> None:
    session.execute("INSERT INTO records VALUES (?, ?, ?)", UNMIGRATED, SHARED_ROWS, b"")
    session.execute("INSERT INTO records SELECT ?, root, ? FROM families", UNMIGRATED, b"")
