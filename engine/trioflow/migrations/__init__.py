"""Bringing a store of an earlier format up to date, in steps that a kill can only interrupt.

One transaction raises the store's version, shuts the earlier trioflow out, and queues every family. Each
later one rewrites some families and takes them off the queue, so any engine can go on from any point.
"""

from collections.abc import Sequence

from trioflow.store.sql.store import SqlStore


async def migrate(store: SqlStore, keys: Sequence[bytes]) -> None:
    """Only an engine calls this, after its keys are checked. A tool leaves a store in the format it finds."""
    if await store.needs_migration():
        from trioflow.migrations.runner import run_migration

        await run_migration(store, keys)
