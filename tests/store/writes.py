"""Short ways to build what a store is given."""

from msgspec.structs import replace

from trioflow.store.interface import FamilyRow, IndexChanges, TaskRow, Write


def row(root, **changes):
    return replace(FamilyRow(root, "flow", "running", None, "starter", 1000, None, False, None), **changes)


def first(root, indexes=None, **changes):
    return Write(root, 1, 1, b"facts 1", b"event 1\n", row(root, **changes), indexes)


def entry(root, number, **fields):
    return Write(root, number, number, b"facts %d" % number, b"event %d\n" % number, **fields)


def opening(root, confirm_id, *assignees, at=0):
    return IndexChanges(opened_tasks=[TaskRow(confirm_id, root, assignees, at)])
