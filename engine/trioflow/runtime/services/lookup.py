"""Finding families in the store. A failure of the store is raised as `Unavailable`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import trio

from trioflow.core.queries.history import Past
from trioflow.core.state.facts import Fact
from trioflow.core.state.ids import instance_key, root_id
from trioflow.core.state.log import initial_family
from trioflow.errors import Conflict, Unavailable
from trioflow.store.interface import FamilyRow, Store, StoredFamily, StoreError

_PAGE = 1_000
_FACTS_BETWEEN_YIELDS = 10_000
_logger = logging.getLogger("trioflow")


@contextmanager
def store_needed() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Unavailable(str(error)) from error


async def find_log(store: Store, instance_id: str, *, whole_log: bool = False) -> StoredFamily | None:
    """Every real id is ASCII, and a database may be unable to encode other text."""
    with store_needed():
        return await store.load(root_id(instance_id), whole_log=whole_log) if instance_id.isascii() else None


async def find_row(store: Store, root: str) -> tuple[FamilyRow, int] | None:
    """The family's row and its last `seq`."""
    with store_needed():
        return await store.family(root) if root.isascii() else None


async def roots_with(store: Store, status: str, flow_id: str | None = None) -> list[str]:
    """All the families in one status, newest first."""
    roots: list[str] = []
    with store_needed():
        while True:
            before = roots[-1] if roots else None
            rows = await store.families(status=status, flow_id=flow_id, before=before, limit=_PAGE)
            roots += [row.root for row in rows]
            if len(rows) < _PAGE:
                return roots


async def replay_past(facts: Iterator[Fact], instance_id: str) -> Past:
    """Replay a whole log a part at a time, since a long one takes a second and others must go on."""
    try:
        past = Past(initial_family(facts), instance_key(instance_id))
        while part := list(islice(facts, _FACTS_BETWEEN_YIELDS)):
            past.take(part)
            await trio.lowlevel.checkpoint()
        past.put_back()
    except Exception as error:
        _logger.exception("The history of instance %s cannot be read.", instance_id)
        message = (
            f"The instance's history cannot be read ({type(error).__name__}). The server's log has the cause."
        )
        raise Conflict(message, code="history_unreadable") from error
    return past
