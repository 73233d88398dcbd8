"""What format 2 changes in tables and rows, apart from the families' logs."""

from collections.abc import Callable

from trioflow.migrations.fences import REFUSE_OLD_COMMITS
from trioflow.store.sql.session import Session


def _replace_functions(session: Session) -> None:
    if session.dialect == "postgres":
        # The driver is an extra, which an SQLite store does without.
        from trioflow.store.postgres.schema import WRITING_FUNCTIONS

        session.execute("DROP FUNCTION commit_batch, delete_families")
        for function in (*WRITING_FUNCTIONS, REFUSE_OLD_COMMITS):
            session.execute(function)


STEPS: list[Callable[[Session], None]] = [_replace_functions]
"""They run once, in order and in one transaction, before any log is translated.

`copy-store` puts format-1 rows into tables that are already new, so a change to a table needs IF NOT EXISTS.
"""
