"""Who may see which instance.

An admin and whoever started the root see the whole family. An assignee sees the instance that gave them a
task, and its descendants, but not its parent or siblings.
"""

from trioflow.core.state.callers import Caller
from trioflow.core.state.family import Family
from trioflow.core.state.ids import ids_from_root, instance_key
from trioflow.errors import Forbidden


def can_see(family: Family, instance_id: str, caller: Caller) -> bool:
    """False alike for a hidden instance and for one that does not exist beside it."""
    if caller.is_admin or caller.user == family.origin.user:
        return True
    # From the root down, so that an id of a million parts is given up at the first that names nothing.
    names = caller.names
    for ancestor in ids_from_root(instance_id):
        key = instance_key(ancestor)
        known = family.instances.get(key) or family.ended.get(key)
        if known is None or known.id != ancestor:
            return False
        if any(name in family.viewers.get(ancestor, ()) for name in names):
            return True
    return False


def require_viewer(family: Family, instance_id: str, caller: Caller) -> None:
    if not can_see(family, instance_id, caller):
        raise Forbidden("Only an admin, whoever started an instance and its assignees can see it.")
