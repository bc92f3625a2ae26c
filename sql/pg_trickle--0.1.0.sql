\echo Use "CREATE EXTENSION pg_trickle" to load this file. \quit

CREATE SCHEMA pgtrickle;
CREATE SCHEMA pgtrickle_internal;
GRANT USAGE ON SCHEMA pgtrickle, pgtrickle_internal TO PUBLIC;

-- The catalog. The library reads these tables by column position, and by their primary keys.

-- What users asked for. This alone is dumped; the rest is made again after a restore.
CREATE SEQUENCE pgtrickle_internal.ids;
CREATE TABLE pgtrickle_internal.definitions (
    id bigint PRIMARY KEY,
    result regclass NOT NULL CONSTRAINT definitions_result UNIQUE,
    view regclass NOT NULL,
    query text NOT NULL,
    schedule text,
    refresh_mode text NOT NULL,
    status text NOT NULL,
    diamond_consistency text NOT NULL,
    settings text NOT NULL -- a JSON object of the creator's TimeZone and its kin
);
SELECT pg_extension_config_dump('pgtrickle_internal.ids', '');
SELECT pg_extension_config_dump('pgtrickle_internal.definitions', '');

-- What a definition was compiled to.
CREATE TABLE pgtrickle_internal.builds (
    id bigint PRIMARY KEY,
    fingerprint bigint NOT NULL,
    restless boolean NOT NULL, -- it has an input that is not captured, such as the clock
    unlogged boolean NOT NULL, -- a crash would empty one of its tables
    window_strategy text NOT NULL
);

-- The objects whose DDL may matter to a stream table.
CREATE TABLE pgtrickle_internal.dependencies (
    object oid,
    id bigint,
    PRIMARY KEY (object, id)
);
CREATE INDEX dependencies_id ON pgtrickle_internal.dependencies (id);

-- The columns that a stream table reads of a source, or of one of its partitions or children.
CREATE TABLE pgtrickle_internal.readers (
    relation oid,
    id bigint,
    source oid,
    with_children boolean,
    attributes bytea NOT NULL,
    witness bigint NOT NULL, -- changes whenever the relation's capture triggers do
    PRIMARY KEY (relation, id, source, with_children)
);
CREATE INDEX readers_id ON pgtrickle_internal.readers (id);

-- The change log. A row with no batch is a mark: it asks for a recompute if it gives a reason, and
-- otherwise only for the definition to be checked.
CREATE TABLE pgtrickle_internal.changes (
    relation oid,
    xid bigint,
    sequence bigint,
    logged_at timestamptz NOT NULL,
    rows integer NOT NULL,
    bytes integer NOT NULL,
    reason text,
    batch bytea,
    PRIMARY KEY (relation, xid, sequence)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE pgtrickle_internal.changes ALTER batch SET STORAGE EXTERNAL;

-- How far each stream table has got.
CREATE TABLE pgtrickle_internal.frontiers (
    id bigint PRIMARY KEY,
    data_timestamp timestamptz, -- NULL until it is populated
    recompute text, -- why the next refresh cannot be differential
    position bytea NOT NULL,
    statistics bytea NOT NULL
) WITH (fillfactor = 20);

-- A crash empties this table, as it does unlogged sources.
CREATE UNLOGGED TABLE pgtrickle_internal.sentinels (id bigint PRIMARY KEY);

CREATE TABLE pgtrickle_internal.failures (
    id bigint PRIMARY KEY,
    consecutive integer NOT NULL,
    total bigint NOT NULL,
    last_error text
);

CREATE SEQUENCE pgtrickle_internal.refresh_ids;
CREATE TABLE pgtrickle_internal.history (
    id bigint,
    refresh_id bigint,
    start_time timestamptz NOT NULL,
    end_time timestamptz NOT NULL,
    action text NOT NULL,
    reason text,
    rows_inserted bigint NOT NULL,
    rows_updated bigint NOT NULL,
    rows_deleted bigint NOT NULL,
    queue_wait_ms float8 NOT NULL,
    error_message text,
    PRIMARY KEY (id, refresh_id)
);

-- Default privileges must not open the catalog to anyone.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT c.oid::regclass AS name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class c, aclexplode(relacl)
        WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', granted.name, granted.role);
    END LOOP;
END
$$;

-- Triggers. Dumps name these functions.

CREATE FUNCTION pgtrickle_internal.capture() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_capture';
CREATE FUNCTION pgtrickle_internal.guard() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_guard';
CREATE FUNCTION pgtrickle_internal.follow_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_follow_ddl';

-- Functions for the SQL that refreshes run. Indexes on stream tables hold values of key_hash.

CREATE FUNCTION pgtrickle_internal.key_hash(VARIADIC "any") RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_key_hash';
CREATE FUNCTION pgtrickle_internal.image(VARIADIC "any") RETURNS bytea
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_image';
CREATE FUNCTION pgtrickle_internal.copies(bigint) RETURNS SETOF bigint
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE ROWS 1 BEGIN ATOMIC SELECT generate_series(1, $1); END;
CREATE FUNCTION pgtrickle_internal.accumulate_step(internal, integer, "any", bigint) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'pgt_accumulate';
CREATE FUNCTION pgtrickle_internal.accumulated(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'pgt_accumulated';
CREATE AGGREGATE pgtrickle_internal.accumulate(integer, "any", bigint) (
    sfunc = pgtrickle_internal.accumulate_step, stype = internal, finalfunc = pgtrickle_internal.accumulated
);

-- The interface.

CREATE FUNCTION pgtrickle.create_stream_table(
    name text, query text, schedule text DEFAULT 'calculated', refresh_mode text DEFAULT 'AUTO',
    initialize boolean DEFAULT true, diamond_consistency text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_create';

CREATE FUNCTION pgtrickle.create_stream_table_if_not_exists(
    name text, query text, schedule text DEFAULT 'calculated', refresh_mode text DEFAULT 'AUTO',
    initialize boolean DEFAULT true, diamond_consistency text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_create_if_not_exists';

CREATE FUNCTION pgtrickle.create_or_replace_stream_table(
    name text, query text, schedule text DEFAULT 'calculated', refresh_mode text DEFAULT 'AUTO',
    initialize boolean DEFAULT true, diamond_consistency text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_create_or_replace';

CREATE FUNCTION pgtrickle.alter_stream_table(
    name text, query text DEFAULT NULL, schedule text DEFAULT NULL, refresh_mode text DEFAULT NULL,
    status text DEFAULT NULL, diamond_consistency text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_alter';

CREATE FUNCTION pgtrickle.refresh_stream_table(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_refresh';

CREATE FUNCTION pgtrickle.drop_stream_table(name text, cascade boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_drop';

CREATE FUNCTION pgtrickle.verify_stream_table(name text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_verify';

CREATE FUNCTION pgtrickle.pgt_status() RETURNS TABLE (
    name text, status text, refresh_mode text, is_populated boolean, consecutive_errors integer, schedule text,
    data_timestamp timestamptz, staleness interval, last_error text
) LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_status';

CREATE FUNCTION pgtrickle.get_refresh_history(name text, max_rows integer DEFAULT 20) RETURNS TABLE (
    refresh_id bigint, start_time timestamptz, end_time timestamptz, action text, reason text, status text,
    rows_inserted bigint, rows_updated bigint, rows_deleted bigint, duration_ms float8, queue_wait_ms float8,
    error_message text
) LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_history';

CREATE FUNCTION pgtrickle.explain_delta_plan(pgt_id bigint) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_explain_by_id';
CREATE FUNCTION pgtrickle.explain_delta_plan(name text) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_explain_by_name';
CREATE FUNCTION pgtrickle.explain_stream_table(name text) RETURNS SETOF text
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_explain_tree';

CREATE FUNCTION pgtrickle.scheduler_stats() RETURNS TABLE (
    invalidations bigint, coalesced bigint, dispatched bigint, queue_depth bigint,
    queue_wait_ms float8, execution_ms float8, completion_ms float8
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pgt_scheduler_stats';

CREATE FUNCTION pgtrickle.health_check() RETURNS TABLE (check_name text, severity text, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_health_check';

CREATE FUNCTION pgtrickle.metrics() RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_metrics';

-- Like pg_views, this is open to all.
CREATE VIEW pgtrickle.pgt_stream_tables AS
SELECT d.id AS pgt_id, c.oid AS pgt_relid, n.nspname::text AS pgt_schema, c.relname::text AS pgt_name,
       d.query AS defining_query, d.schedule, d.refresh_mode, d.status, d.diamond_consistency,
       b.window_strategy::jsonb AS window_strategy
FROM pgtrickle_internal.definitions d
JOIN pg_class c ON c.oid = d.result
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pgtrickle_internal.builds b ON b.id = d.id;
GRANT SELECT ON pgtrickle.pgt_stream_tables TO PUBLIC;

-- Default privileges may have closed these.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgtrickle, pgtrickle_internal TO PUBLIC;
REVOKE ALL ON FUNCTION pgtrickle_internal.capture, pgtrickle_internal.guard, pgtrickle_internal.follow_ddl FROM PUBLIC;

-- Only a restore writes definitions through SQL. This tells the scheduler of them.
CREATE FUNCTION pgtrickle_internal.restored() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_restored';
REVOKE ALL ON FUNCTION pgtrickle_internal.restored FROM PUBLIC;
CREATE TRIGGER restored AFTER INSERT ON pgtrickle_internal.definitions EXECUTE FUNCTION pgtrickle_internal.restored();
ALTER TABLE pgtrickle_internal.definitions ENABLE ALWAYS TRIGGER restored;

CREATE EVENT TRIGGER pg_trickle_ddl ON ddl_command_end EXECUTE FUNCTION pgtrickle_internal.follow_ddl();
CREATE EVENT TRIGGER pg_trickle_drop ON sql_drop EXECUTE FUNCTION pgtrickle_internal.follow_ddl();
CREATE EVENT TRIGGER pg_trickle_rewrite ON table_rewrite EXECUTE FUNCTION pgtrickle_internal.follow_ddl();
ALTER EVENT TRIGGER pg_trickle_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_trickle_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_trickle_rewrite ENABLE ALWAYS;
