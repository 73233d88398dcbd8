"""All the families in one status, for the engine's own checks."""

from trioflow.runtime.services.files import store_needed
from trioflow.store.interface import Store

_PAGE = 1_000


async def roots_with(store: Store, status: str, flow_id: str | None = None) -> list[str]:
    """Newest first."""
    roots: list[str] = []
    with store_needed():
        while True:
            before = roots[-1] if roots else None
            rows = await store.families(status=status, flow_id=flow_id, before=before, limit=_PAGE)
            roots += [row.root for row in rows]
            if len(rows) < _PAGE:
                return roots
