"""What format 2 changes in tables and rows, apart from the families' logs."""

from collections.abc import Callable

from trioflow.store.sql.session import Session

STEPS: list[Callable[[Session], None]] = []
"""They run once, in order and in one transaction, before any log is translated.

`copy-store` puts format-1 rows into tables that are already new, so a change to a table needs IF NOT EXISTS.
"""
