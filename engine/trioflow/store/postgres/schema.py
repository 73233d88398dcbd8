"""The schema `trioflow`, which the first node to arrive creates."""

from trioflow.errors import InvalidInput
from trioflow.store.postgres.database import Driver
from trioflow.store.sql.store import FAMILY_TABLES, FORMAT_VERSION, added_tables, check_format, schema

SHARD_COUNT = 64
"""Part of the stored format, and the most nodes that can share the work."""
SHARDS_CHANNEL = "trioflow_shards"

CREATION_LOCK, _JOINING_LOCK, PRUNING_LOCK = (int.from_bytes(b"trioflow") + index for index in range(3))
_TEXT = 'TEXT COLLATE "C"'

_TABLES = f"""
{schema(text=_TEXT, binary="BYTEA")}
-- Compressing an ordinary entry would cost the database more than all else that it does with it.
ALTER TABLE entries SET (toast_tuple_target = 8160);

CREATE TABLE format (version INTEGER NOT NULL);
INSERT INTO format VALUES ({FORMAT_VERSION});

CREATE TABLE blobs (name {_TEXT} PRIMARY KEY, version {_TEXT} NOT NULL);
CREATE TABLE blob_parts (
    name {_TEXT}, version {_TEXT}, start BIGINT, body BYTEA NOT NULL, PRIMARY KEY (name, version, start));

-- Nothing in the mail has been acknowledged to anyone, so it need not outlive a crash or wait for the disk.
CREATE UNLOGGED TABLE mail (
    address {_TEXT}, number BIGSERIAL, expires_at TIMESTAMPTZ NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (address, number));
ALTER TABLE mail ALTER body SET STORAGE EXTERNAL;

CREATE TABLE nodes (
    node {_TEXT} PRIMARY KEY, keys TEXT[] NOT NULL, lease INTERVAL NOT NULL, renewed_at TIMESTAMPTZ NOT NULL);
CREATE TABLE shards (shard INTEGER PRIMARY KEY, node {_TEXT}, epoch BIGINT NOT NULL DEFAULT 0);
INSERT INTO shards SELECT generate_series(0, {SHARD_COUNT - 1});

CREATE FUNCTION shard_of(root TEXT) RETURNS INTEGER LANGUAGE sql STABLE
    AS $$ SELECT get_byte(sha256(convert_to(root, 'UTF8')), 0) % {SHARD_COUNT} $$;
"""

# Returns the shards whose epoch has moved on, and writes only if there is none. The lock on the others
# lasts until the commit ends, so whoever takes one of them over sees all that was written before.
_COMMIT = f"""
CREATE FUNCTION commit_batch(
    leases JSONB, payload BYTEA, new_entries JSONB, new_families JSONB, new_snapshots JSONB,
    opened_tasks JSONB, closed_tasks JSONB, relinked JSONB, new_links JSONB, new_receipts JSONB,
    new_turns JSONB, new_outbox JSONB
) RETURNS INTEGER[] LANGUAGE plpgsql AS $$
DECLARE
    lost INTEGER[] := ARRAY(
        SELECT (r->0)::int FROM jsonb_array_elements(leases) r
        EXCEPT SELECT shard FROM (
            SELECT shard FROM jsonb_array_elements(leases) r
            JOIN shards ON shard = (r->0)::int AND epoch = (r->1)::bigint FOR SHARE OF shards) held);
BEGIN
    IF lost <> '{{}}' THEN RETURN lost; END IF;
    PERFORM pg_advisory_xact_lock_shared({PRUNING_LOCK});
    PERFORM FROM jsonb_array_elements(new_entries) r
        WHERE (r->1)::bigint > 1 AND NOT EXISTS (SELECT FROM families WHERE root = r->>0);
    IF FOUND THEN RAISE foreign_key_violation; END IF;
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
        FROM jsonb_array_elements(opened_tasks) r
        ON CONFLICT ON CONSTRAINT tasks_pkey DO UPDATE SET body = excluded.body;
    DELETE FROM tasks USING jsonb_array_elements(closed_tasks) r WHERE root = r->>0 AND confirm_id = r->>1;
    DELETE FROM links USING jsonb_array_elements(relinked) r WHERE root = r->>0 AND kind = r->>1;
    INSERT INTO links
        SELECT r->>0, r->>1, r->>2 FROM jsonb_array_elements(new_links) r ON CONFLICT DO NOTHING;
    -- In one order on every node, so that two commits with the same keys cannot deadlock.
    INSERT INTO receipts
        SELECT r->>0, r->>1, substr(payload, (r->2)::int, (r->3)::int)
        FROM jsonb_array_elements(new_receipts) r ORDER BY 1;
    IF new_turns <> '[]' THEN
        PERFORM FROM jsonb_array_elements(new_turns) r WHERE r->>9 = '1' AND (r->1)::bigint > 1
            AND r->>3 IS DISTINCT FROM (
                SELECT owner FROM turns WHERE chat = r->>0 AND number = (r->1)::bigint - 1);
        IF FOUND THEN RAISE foreign_key_violation; END IF;
        UPDATE turns SET is_last = 0 FROM jsonb_array_elements(new_turns) r
            WHERE r->>9 = '1' AND chat = r->>0 AND number = (r->1)::bigint - 1;
        INSERT INTO turns
            SELECT r->>0, (r->1)::bigint, r->>2, r->>3, r->>4, r->>5, 1, r->>6,
                substr(payload, (r->7)::int, (r->8)::int)
            FROM jsonb_array_elements(new_turns) r WHERE r->>9 = '1';
        UPDATE turns SET state = r->>5, head = r->>6, record = substr(payload, (r->7)::int, (r->8)::int)
            FROM jsonb_array_elements(new_turns) r WHERE r->>9 = '0' AND root = r->>2;
    END IF;
    IF new_outbox <> '[]' THEN
        INSERT INTO outbox
            SELECT r->>0, r->>1, r->>2, (r->3)::bigint, (r->4)::bigint, 0, '',
                substr(payload, (r->5)::int, (r->6)::int)
            FROM jsonb_array_elements(new_outbox) r;
    END IF;
    RETURN lost;
END $$;
"""

_PRUNE = f"""
CREATE FUNCTION delete_families(roots TEXT[]) RETURNS VOID LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({PRUNING_LOCK});
    {" ".join(f"DELETE FROM {table} WHERE root = ANY (roots);" for table in FAMILY_TABLES)}
END $$;
"""

WRITING_FUNCTIONS = (_COMMIT, _PRUNE)
"""They name every table of a family, so a migration that adds one replaces them."""

# Nobody could renew while the database was down, so every lease starts afresh when it comes back.
_MEMBERSHIP = f"""
CREATE VIEW live_nodes AS
    SELECT * FROM nodes WHERE greatest(renewed_at, pg_postmaster_start_time()) + lease > now();

CREATE FUNCTION renew_lease(me TEXT, my_keys TEXT[], seconds FLOAT8) RETURNS VOID LANGUAGE sql AS $$
    INSERT INTO nodes VALUES (me, my_keys, make_interval(secs => seconds), now())
        ON CONFLICT (node) DO UPDATE SET renewed_at = now();
    DELETE FROM nodes WHERE node IN (
        SELECT node FROM nodes WHERE node NOT IN (SELECT node FROM live_nodes) FOR UPDATE SKIP LOCKED);
$$;

-- Returns a node that could not read this one's secrets, or the other way round, and joins if there is none.
CREATE FUNCTION join_cluster(me TEXT, my_keys TEXT[], seconds FLOAT8) RETURNS SETOF nodes
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({_JOINING_LOCK});
    RETURN QUERY SELECT * FROM live_nodes WHERE my_keys[1] <> ALL (keys) OR keys[1] <> ALL (my_keys) LIMIT 1;
    IF NOT FOUND THEN PERFORM renew_lease(me, my_keys, seconds); END IF;
END $$;

CREATE FUNCTION hint_reshuffle() RETURNS TRIGGER LANGUAGE plpgsql
    AS $$ BEGIN NOTIFY {SHARDS_CHANNEL}; RETURN NULL; END $$;
CREATE TRIGGER hint AFTER INSERT OR DELETE ON nodes FOR EACH ROW EXECUTE FUNCTION hint_reshuffle();
CREATE TRIGGER hint AFTER UPDATE ON shards FOR EACH ROW EXECUTE FUNCTION hint_reshuffle();
"""


def prepare(connection: Driver) -> None:
    """Create the schema unless it is there, and refuse one that this version cannot use."""
    place = f"The database {connection.info.dbname}"
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise InvalidInput(f"{place} has the encoding {encoding}. Create one with ENCODING 'UTF8'.")
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [CREATION_LOCK])
        tables = connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'trioflow'"
        ).fetchall()
        if ("format",) in tables:
            [(version,)] = connection.execute("SELECT version FROM trioflow.format")
            check_format(version, place)
            if version < FORMAT_VERSION:
                connection.execute(added_tables(text=_TEXT, binary="BYTEA"))
        elif tables:
            raise InvalidInput(f"{place} has a schema named trioflow that holds another program's tables.")
        else:
            # An operator may have made the schema for a role that is not allowed to make one.
            if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'trioflow'").fetchall():
                connection.execute("CREATE SCHEMA trioflow")
            connection.execute(_TABLES + _COMMIT + _PRUNE + _MEMBERSHIP)
