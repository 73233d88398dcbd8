"""The schema `trioflow`, which the first node to arrive creates."""

from trioflow.errors import InvalidInput
from trioflow.store.postgres.database import Connection
from trioflow.store.sql import FORMAT_VERSION, check_format, schema

SHARD_COUNT = 64
"""Part of the stored format, and the most nodes that can share the work."""

_CREATION_LOCK = int.from_bytes(b"trioflow")
_TEXT = 'TEXT COLLATE "C"'

_TABLES = f"""
{schema(text=_TEXT, binary="BYTEA")}
-- Compressing an ordinary entry would cost the database more than all else that it does with it.
ALTER TABLE entries SET (toast_tuple_target = 8160);

CREATE TABLE format (version INTEGER NOT NULL);
INSERT INTO format VALUES ({FORMAT_VERSION});

CREATE TABLE nodes (node {_TEXT} PRIMARY KEY, expires_at TIMESTAMPTZ NOT NULL);
CREATE TABLE shards (shard INTEGER PRIMARY KEY, node {_TEXT}, epoch BIGINT NOT NULL DEFAULT 0);
INSERT INTO shards SELECT generate_series(0, {SHARD_COUNT - 1});

CREATE FUNCTION shard_of(root TEXT) RETURNS INTEGER LANGUAGE sql STABLE
    AS $$ SELECT get_byte(sha256(convert_to(root, 'UTF8')), 0) % {SHARD_COUNT} $$;
"""

# Returns the shards whose epoch has moved on, and writes only if there is none. The lock on the others
# lasts until the commit ends, so whoever takes one of them over sees all that was written before.
_COMMIT = """
CREATE FUNCTION commit_batch(
    leases JSONB, payload BYTEA, new_entries JSONB, new_families JSONB, new_snapshots JSONB,
    opened_tasks JSONB, closed_tasks JSONB, resubscribed JSONB, new_links JSONB, new_receipts JSONB
) RETURNS INTEGER[] LANGUAGE plpgsql AS $$
DECLARE
    lost INTEGER[] := ARRAY(
        SELECT (r->0)::int FROM jsonb_array_elements(leases) r
        EXCEPT SELECT shard FROM (
            SELECT shard FROM jsonb_array_elements(leases) r
            JOIN shards ON shard = (r->0)::int AND epoch = (r->1)::bigint FOR SHARE OF shards) held);
BEGIN
    IF lost <> '{}' THEN RETURN lost; END IF;
    INSERT INTO entries
        SELECT r->>0, (r->1)::bigint, (r->2)::bigint, substr(payload, (r->3)::int, (r->4)::int),
            substr(payload, (r->3)::int + (r->4)::int, (r->5)::int)
        FROM jsonb_array_elements(new_entries) r;
    INSERT INTO families
        SELECT r->>0, r->>1, r->>2, (r->3)::int, (r->>4)::bigint, (r->>5)::bigint,
            substr(payload, (r->6)::int, (r->7)::int)
        FROM jsonb_array_elements(new_families) r
        ON CONFLICT (root) DO UPDATE SET status = excluded.status, executing = excluded.executing,
            wake_at_ms = excluded.wake_at_ms, ended_at_ms = excluded.ended_at_ms, body = excluded.body;
    INSERT INTO snapshots
        SELECT r->>0, (r->1)::bigint, substr(payload, (r->2)::int, (r->3)::int)
        FROM jsonb_array_elements(new_snapshots) r
        ON CONFLICT (root) DO UPDATE SET number = excluded.number, body = excluded.body;
    INSERT INTO tasks
        SELECT r->>0, (r->1)::bigint, r->>2, r->>3, substr(payload, (r->4)::int, (r->5)::int)
        FROM jsonb_array_elements(opened_tasks) r ON CONFLICT DO NOTHING;
    DELETE FROM tasks USING jsonb_array_elements(closed_tasks) r WHERE root = r->>0 AND confirm_id = r->>1;
    DELETE FROM links WHERE kind = 'signal'
        AND root = ANY (ARRAY(SELECT r->>0 FROM jsonb_array_elements(resubscribed) r));
    INSERT INTO links
        SELECT r->>0, r->>1, r->>2 FROM jsonb_array_elements(new_links) r ON CONFLICT DO NOTHING;
    -- In one order on every node, so that two commits with the same keys cannot deadlock.
    INSERT INTO receipts
        SELECT r->>0, r->>1, substr(payload, (r->2)::int, (r->3)::int)
        FROM jsonb_array_elements(new_receipts) r ORDER BY 1;
    RETURN lost;
END $$;
"""


def prepare(connection: Connection) -> None:
    """Create the schema unless it is there, and refuse one that this version cannot use."""
    place = f"The database {connection.info.dbname}"
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise InvalidInput(f"{place} has the encoding {encoding}. Create one with ENCODING 'UTF8'.")
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
        tables = connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'trioflow'"
        ).fetchall()
        if ("format",) in tables:
            [(version,)] = connection.execute("SELECT version FROM trioflow.format")
            check_format(version, place)
        elif tables:
            raise InvalidInput(f"{place} has a schema named trioflow that holds another program's tables.")
        else:
            # An operator may have made the schema for a role that is not allowed to make one.
            if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'trioflow'").fetchall():
                connection.execute("CREATE SCHEMA trioflow")
            connection.execute(_TABLES + _COMMIT)
