"""Working through the queue of families. Several engines may do so at once, and each log is written once."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial

import trio
from msgspec import DecodeError, json
from msgspec.structs import replace

from trioflow.definition.graph import Program
from trioflow.migrations.fences import shut_out_format_1
from trioflow.migrations.format_1.translation import Log, Translation, translate
from trioflow.migrations.steps import STEPS
from trioflow.store.facets import changed_terms
from trioflow.store.interface import FamilyRow
from trioflow.store.sql.batch import ESCALATION, digest, term_name
from trioflow.store.sql.session import SHARED_ROWS, UNMIGRATED, Session, queue_migration
from trioflow.store.sql.store import FORMAT_VERSION, SqlStore

_FAMILIES_PER_BATCH = 200
_BYTES_PER_BATCH = 4 * 1024 * 1024
_SECONDS_BETWEEN_REPORTS = 10
_logger = logging.getLogger("trioflow")

_QUEUED = "SELECT name FROM records WHERE kind = ? AND name > ? ORDER BY name LIMIT ?"
_CLAIM = "DELETE FROM records WHERE kind = ? AND name = ? RETURNING 1"


async def run_migration(store: SqlStore, keys: Sequence[bytes]) -> None:
    if await store.in_session(_begin):
        _logger.warning(
            "Migrating the store to format %d. Earlier versions of trioflow can no longer use it.",
            FORMAT_VERSION,
        )
    await store.in_session(_run_steps)
    counts: Counter[str] = Counter()
    after: str | None = SHARED_ROWS
    reported_at = trio.current_time()
    while after is not None:
        after = await store.in_session(partial(_migrate_batch, after, keys, counts))
        if trio.current_time() - reported_at > _SECONDS_BETWEEN_REPORTS:
            reported_at = trio.current_time()
            _logger.info("Instances migrated so far: %d.", counts["migrated"])
    _logger.info("Instances migrated: %d. Left as they are: %d.", counts["migrated"], counts["unreadable"])


def _begin(session: Session) -> bool:
    """False if another engine, or an earlier start of this one, has begun."""
    with session.transaction():
        if not session.raise_format():
            return False
        shut_out_format_1(session)
        queue_migration(session)
    return True


def _run_steps(session: Session) -> None:
    with session.transaction():
        if session.execute(_CLAIM, UNMIGRATED, SHARED_ROWS):
            for step in STEPS:
                step(session)


def _migrate_batch(after: str, keys: Sequence[bytes], counts: Counter[str], session: Session) -> str | None:
    """Returns the last root that it looked at. Translating takes long, so it holds no lock."""
    program = lru_cache(maxsize=16)(partial(_program, session))
    translated: dict[str, Translation | None] = {}
    problems: dict[str, Exception] = {}
    root, size = None, 0
    for (root,) in session.execute(_QUEUED, UNMIGRATED, after, _FAMILIES_PER_BATCH):
        log = _read(session, root)
        try:
            translated[root] = translate(log, program, keys) if log.entries else None
        except session.errors:
            raise
        except Exception as error:
            problems[root] = error
        if (size := size + sum(map(len, log.entries.values()))) > _BYTES_PER_BATCH:
            break
    # What was read counts only if the family is still queued: another engine may have rewritten it since.
    with session.transaction():
        for each, translation in translated.items():
            if session.execute(_CLAIM, UNMIGRATED, each) and translation is not None:
                _write(session, each, translation)
                counts["migrated"] += 1
                for activity in translation.doubled:
                    _logger.warning("Instance %s had started %r twice. Both runs go on.", each, activity)
        for each, problem in problems.items():
            if _leave_unreadable(session, each):
                counts["unreadable"] += 1
                _logger.error(
                    "The log of instance %s cannot be migrated, and is left as it is: %s: %s",
                    each,
                    type(problem).__name__,
                    problem,
                )
    return root


def _program(session: Session, version: str) -> Program:
    found = session.execute("SELECT body FROM records WHERE kind = 'program' AND name = ?", version)
    if not found:
        raise LookupError(f"The store has lost the definition with version {version}.")
    return Program.decode(found[0][0])


def _read(session: Session, root: str) -> Log:
    entries = session.execute("SELECT number, facts FROM entries WHERE root = ? ORDER BY number", root)
    receipts = session.execute("SELECT name, body FROM receipts WHERE root = ?", root)
    ended = session.execute("SELECT 1 FROM families WHERE root = ? AND ended_at_ms IS NOT NULL", root)
    return Log(dict(entries), dict(receipts), bool(ended))


def _write(session: Session, root: str, translation: Translation) -> None:
    session.execute_many(
        "UPDATE entries SET facts = ? WHERE root = ? AND number = ?",
        [(facts, root, number) for number, facts in translation.entries.items()],
    )
    session.execute_many(
        "UPDATE receipts SET body = ? WHERE name = ?",
        [(body, name) for name, body in translation.receipts.items()],
    )
    session.execute_many(
        "DELETE FROM links WHERE name = ? AND kind = 'viewer' AND root = ?",
        [(digest(name), root) for name in translation.child_viewers],
    )
    statement = "UPDATE snapshots SET number = ?, body = ? WHERE root = ?"
    session.execute(statement, len(translation.entries), translation.snapshot, root)
    _index(session, root, translation)


def _index(session: Session, root: str, translation: Translation) -> None:
    """Format 1 could not be searched."""
    for (body,) in session.execute("SELECT body FROM families WHERE root = ?", root):
        try:
            row = replace(json.decode(body, type=FamilyRow), facets=translation.facets)
        except (DecodeError, UnicodeError):
            continue  # Lists report a damaged row, and it must not stop the others' migration.
        session.execute("UPDATE families SET body = ? WHERE root = ?", json.encode(row), root)
        groups = changed_terms(root, row.started_by, None, row.facets).values()
        session.execute_many(
            "INSERT INTO links VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(term.group, term_name(term), root) for terms in groups for term in terms],
        )
    session.execute_many(
        "UPDATE tasks SET body = ? WHERE root = ? AND confirm_id = ?",
        [(json.encode(task), root, task.confirm_id) for task in translation.tasks],
    )
    session.execute_many(
        "INSERT INTO tasks SELECT ?, opened_at_ms, confirm_id, root, body FROM tasks"
        " WHERE root = ? AND confirm_id = ? LIMIT 1 ON CONFLICT DO NOTHING",
        [(ESCALATION + task.reason, root, task.confirm_id) for task in translation.tasks if task.reason],
    )


def _leave_unreadable(session: Session, root: str) -> bool:
    """It stays queued, so every start tries again.

    Its snapshot would be misread as one of the present format, but may be the only sound copy of its state.
    So the queue's record keeps it.
    """
    if not session.execute("SELECT 1 FROM records WHERE kind = ? AND name = ?", UNMIGRATED, root):
        return False
    for (snapshot,) in session.execute("DELETE FROM snapshots WHERE root = ? RETURNING body", root):
        session.execute("UPDATE records SET body = ? WHERE kind = ? AND name = ?", snapshot, UNMIGRATED, root)
    return True
