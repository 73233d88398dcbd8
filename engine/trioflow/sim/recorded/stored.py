"""Reading instances from a data folder or a database, also while a server is using it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

import trio

from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.versions import EffectsInherited, Forked, Migrated
from trioflow.core.state.log import facts_in
from trioflow.errors import Conflict, NotFound
from trioflow.store.sql.store import SqlStore
from trioflow.store.sqlite.data_folder import require_store
from trioflow.store.sqlite.store import open_sqlite

T = TypeVar("T")
_PAGE_ROWS = 500
_PAGE_BYTES = 4 * 1024 * 1024


class StoredLog(NamedTuple):
    entries: list[bytes]
    """The facts of each commit."""
    events: bytes


def _open(data: Path, database: str | None) -> AbstractAsyncContextManager[SqlStore]:
    if database is None:
        require_store(data)
        return open_sqlite(data, exclusive=False)
    from trioflow.store.postgres.store import open_postgres

    return open_postgres(database)


def with_store(data: Path, database: str | None, read: Callable[[SqlStore], Awaitable[T]]) -> T:
    async def open_and_read() -> T:
        async with _open(data, database) as store:
            if await store.needs_migration():
                raise Conflict(
                    "The store has an earlier format. Serve it once with this version, which migrates it."
                )
            return await read(store)

    return trio.run(open_and_read)


async def read_log(store: SqlStore, root: str) -> StoredLog:
    stored = await store.load(root, whole_log=True)
    if stored is None:
        raise NotFound(f"There is no instance {root!r:.100}.")
    while_live = takewhile(lambda fact: type(fact) is not Ended or fact.instance, facts_in(stored.facts))
    if any(isinstance(fact, Migrated | EffectsInherited | Forked) for fact in while_live):
        raise Conflict(
            "The instance was migrated, is a fork or was forked while it ran, so its log is not one run of "
            "one version."
        )
    events, after = [], 0
    while after < stored.last_seq and (page := await store.read_events(root, after, _PAGE_BYTES)):
        events += [lines for _, lines in page]
        after = page[-1][0]
    return StoredLog(stored.facts, b"".join(events))


async def newest_roots(store: SqlStore, flow_id: str, limit: int) -> list[str]:
    roots: list[str] = []
    while len(roots) < limit:
        before, count = roots[-1] if roots else None, min(_PAGE_ROWS, limit - len(roots))
        if not (rows := await store.families(flow_id=flow_id, before=before, limit=count)):
            break
        roots += [row.root for row in rows]
    return roots
