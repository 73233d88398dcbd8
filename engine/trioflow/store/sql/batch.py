"""A group of writes, packed so that a database can take it in one statement.

A driver spends Python time on every parameter, and `sqlite3` gives up the interpreter lock at every row,
after which a busy event loop may keep it for milliseconds. So a batch has a fixed number of parameters:
all its bytes joined into one payload, and for each table a JSON list of rows that point into the payload.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from trioflow.store.facets import FRAGMENT, Term
from trioflow.store.interface import Write

EVERYONE = ""
"""Each task is also filed under this name, which no digest can equal."""
ESCALATION = "!"
"""An escalation is also filed under this and its reason, to be counted. It sorts before every digest."""

_Rows = list[tuple[object, ...]]


def digest(name: str) -> str:
    """Stands for users' text in an index, where a NUL or a very long name would fail everyone's commit."""
    return blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def fragment_name(text: str) -> str:
    """Hexadecimal keeps the order of beginnings, and holds no NUL. It sorts after every digest."""
    return FRAGMENT + text.encode(errors="surrogatepass").hex()


_recurring_digest = lru_cache(maxsize=1024)(digest)
"""For names that many starts share, such as those of flows, versions and users."""


def term_name(term: Term) -> str:
    if term.field == FRAGMENT:
        return fragment_name(term.value)
    return _recurring_digest(f"{term.field}:{term.value}")


class Batch(NamedTuple):
    """`start` counts from 1, as SQL does."""

    payload: bytes
    entries: str
    """root, number, last_seq, start, facts' size, events' size"""
    families: str
    """root, flow, status, executing, wake_at_ms, ended_at_ms, start, size"""
    snapshots: str
    """root, number, start, size"""
    opened_tasks: str
    """name, opened_at_ms, confirm_id, root, start, size"""
    closed_tasks: str
    """root, confirm_id"""
    relinked: str
    """root, and the kind of its links that are replaced"""
    links: str
    """kind, name, root"""
    receipts: str
    """name, root, start, size"""
    turns: str
    """chat, number, root, owner, flow, state, head, start, size, is_new"""
    outbox: str
    """hook, id, root, at_ms, due_ms, start, size"""


def pack(writes: Sequence[Write]) -> Batch:
    parts = [b" "]  # In SQLite, any part of an empty blob is NULL.
    end = 2
    tables: list[_Rows] = [[] for _ in Batch._fields[1:]]
    entries, families, snapshots, opened_tasks, closed_tasks, relinked, links, receipts, turns, outbox = (
        tables
    )

    def place(value: bytes) -> tuple[int, int]:
        nonlocal end
        parts.append(value)
        start, end = end, end + len(value)
        return start, end - start

    for write in writes:
        root, facts_bytes, events_bytes = write.root, len(write.facts), len(write.events)
        entries.append((root, write.number, write.last_seq, end, facts_bytes, events_bytes))
        parts += write.facts, write.events
        end += facts_bytes + events_bytes
        if write.snapshot is not None:
            snapshots.append((root, write.number, *place(write.snapshot)))
        if (row := write.row) is not None:
            columns = (row.status, int(row.executing), row.wake_at_ms, row.ended_at_ms)
            families.append((root, _recurring_digest(row.flow_id), *columns, *place(json.encode(row))))
            if write.number == 1:
                links.append(("viewer", _recurring_digest(row.started_by), root))
        if (changes := write.indexes) is None:
            continue
        for task in changes.opened_tasks:
            names = [digest(name) for name in dict.fromkeys(task.assignees)]
            columns_of_task = (task.opened_at_ms, task.confirm_id, root, *place(json.encode(task)))
            opened_tasks += [(name, *columns_of_task) for name in (EVERYONE, *names)]
            opened_tasks += [(ESCALATION + task.reason, *columns_of_task)] if task.reason else []
            links += [("viewer", name, root) for name in names if not task.in_child]
        closed_tasks += [(root, confirm_id) for confirm_id in changes.closed_tasks]
        if changes.subscriptions is not None:
            relinked.append((root, "signal"))
            links += [("signal", digest(name), root) for name in changes.subscriptions]
        for name in changes.more_subscriptions:
            links.append(("signal", digest(name), root))
        for group, terms in changes.terms.items():
            relinked += [(root, group)] if write.number > 1 else []
            links += [(group, term_name(term), root) for term in terms]
        links += [("upload", digest(key), root) for key in changes.uploads]
        receipts += [(digest(key), root, *place(reply)) for key, reply in dict(changes.receipts).items()]
        for event in changes.outbox:
            outbox.append((event.hook, event.id, root, event.at_ms, event.due_ms, *place(event.event)))
        if (turn := changes.turn) is not None:
            keys = (digest(turn.chat_id), turn.number, root, digest(turn.owner), digest(turn.flow_id))
            head = json.encode(replace(turn, record=b"")).decode()
            turns.append((*keys, turn.state, head, *place(turn.record), int(write.number == 1)))
    return Batch(b"".join(parts), *[json.encode(rows).decode() if rows else "[]" for rows in tables])
