"""Triggers that refuse the writes of a process which opened the store while it still had format 1.

Such a process checked the version once, and may have been running or frozen ever since.
"""

from trioflow.store.sql.session import Session
from trioflow.store.sql.store import FORMAT_VERSION

# In the order in which format 1's own statements lock them, so that fencing cannot deadlock with one.
_POSTGRES_TABLES = (
    *("entries", "snapshots", "families", "tasks", "links", "receipts"),
    *("records", "blob_parts", "blobs", "mail", "nodes", "shards"),
)

_REFUSAL = f"""LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'A newer trioflow has migrated this database to format {FORMAT_VERSION}. Upgrade this one.';
END $$"""

REFUSE_OLD_COMMITS = f"CREATE FUNCTION commit_batch(JSONB, BYTEA{', JSONB' * 8}) RETURNS INTEGER[] {_REFUSAL}"
"""Format 2 commits with other parameters, so format 1 would only be told that its function does not exist."""

# Format 1 does not name itself. Its sessions are told from an operator's by a setting that they all make.
_IS_FORMAT_1 = """
coalesce(current_setting('trioflow.format', true), '') = ''
AND current_setting('plan_cache_mode') = 'force_generic_plan'
"""

# An engine holds the folder's lock, so only a tool can have an SQLite store open. These are all its writes.
_SQLITE_WRITES = (("INSERT", "records"), ("DELETE", "records"), ("DELETE", "families"))


def shut_out_format_1(session: Session) -> None:
    (_fence_sqlite if session.dialect == "sqlite" else _fence_postgres)(session)


def _fence_sqlite(session: Session) -> None:
    """A statement fails to compile on a connection that lacks the function, which is never called."""
    for verb, table in _SQLITE_WRITES:
        session.execute(
            f"CREATE TRIGGER fence_{verb.lower()}_{table} BEFORE {verb} ON {table}"
            " BEGIN SELECT trioflow_format_2() WHERE FALSE; END"
        )


def _fence_postgres(session: Session) -> None:
    """The old nodes' leases are left to run out, since those nodes may be in the middle of work."""
    session.execute(f"CREATE FUNCTION refuse_older_format() RETURNS TRIGGER {_REFUSAL}")
    for table in _POSTGRES_TABLES:
        session.execute(
            f"CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON {table}"
            f" FOR EACH STATEMENT WHEN ({_IS_FORMAT_1}) EXECUTE FUNCTION refuse_older_format()"
        )
    session.execute("DELETE FROM mail")
