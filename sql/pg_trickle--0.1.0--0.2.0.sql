\echo Use "ALTER EXTENSION pg_trickle UPDATE" to load this file. \quit

-- A new installation runs this too, after the script of 0.1.0.

-- A definition is dumped with the schema, as a trigger on its view, which never fires. The table of
-- definitions is not dumped, but still takes the rows of a dump from 0.1.0.
CREATE FUNCTION pgtrickle_internal.definition() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_definition';
ALTER EXTENSION pg_trickle DROP TABLE pgtrickle_internal.definitions;
ALTER EXTENSION pg_trickle ADD TABLE pgtrickle_internal.definitions;
ALTER EXTENSION pg_trickle DROP SEQUENCE pgtrickle_internal.ids;
ALTER EXTENSION pg_trickle ADD SEQUENCE pgtrickle_internal.ids;

ALTER TABLE pgtrickle_internal.builds
    ADD under_policy boolean NOT NULL DEFAULT false, -- row-level security applies to its owner
    ADD key text, -- a JSON array of the positions of the columns that tell its rows apart
    ADD spreads text; -- JSON: the statistics that its states were chosen by
-- 0.1.0 noted only that some input was not captured.
UPDATE pgtrickle_internal.builds SET under_policy = restless;

ALTER TABLE pgtrickle_internal.builds RENAME restless TO is_always_due;
ALTER TABLE pgtrickle_internal.readers RENAME witness TO trigger_version;

ALTER TABLE pgtrickle_internal.dependencies
    ADD version bigint NOT NULL DEFAULT 0; -- a hash of what matters of the object's definition

ALTER TABLE pgtrickle_internal.changes
    ADD applied bytea,  -- the ids of the stream tables that have had the change in another way
    ADD source oid;     -- in a stream table's own log: the source that a partition with these rows has joined or left
ALTER TABLE pgtrickle_internal.failures
    ADD deaths integer NOT NULL DEFAULT 0,  -- of the consecutive failures, those in which the process has died
    ADD held_until timestamptz,             -- the scheduler does not try again before,
    ADD failed_at bytea;                    -- unless something is logged after this position
ALTER TABLE pgtrickle_internal.definitions
    ADD frozen_where text,
    ADD late_binding boolean NOT NULL DEFAULT false,
    ADD channels text; -- a JSON object of its subscriptions, each with when it was made

-- On Citus's coordinator: where a stream table has parts on the workers, as JSON.
CREATE TABLE pgtrickle_internal.sites (id bigint PRIMARY KEY, sites text NOT NULL) WITH (fillfactor = 20);

-- On a worker: answers the coordinator's request for one shard.
CREATE FUNCTION pgtrickle_internal.part(shard regclass, request text) RETURNS SETOF text
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_part';
GRANT EXECUTE ON FUNCTION pgtrickle_internal.part TO PUBLIC;

-- These functions gain two arguments, and keep their grants.
DO $$
DECLARE
    old record;
    command text;
BEGIN
    FOR old IN
        SELECT oid::regprocedure AS signature, proname, prosrc, proacl, pg_get_function_arguments(oid) AS arguments
        FROM pg_proc WHERE pronamespace = 'pgtrickle'::regnamespace AND prosrc ~ '^pgt_(create|alter)'
    LOOP
        EXECUTE format('DROP FUNCTION %s', old.signature);
        EXECUTE format(
            'CREATE FUNCTION pgtrickle.%I(%s, frozen_where text DEFAULT NULL, late_binding boolean DEFAULT %s)
             RETURNS void LANGUAGE c AS %L, %L',
            old.proname, old.arguments, CASE old.prosrc WHEN 'pgt_alter' THEN 'NULL' ELSE 'false' END,
            'MODULE_PATHNAME', old.prosrc);
        EXECUTE format('REVOKE ALL ON FUNCTION pgtrickle.%I FROM PUBLIC', old.proname);
        FOR command IN
            SELECT format('GRANT EXECUTE ON FUNCTION pgtrickle.%I TO %s', old.proname,
                          CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM aclexplode(old.proacl)
        LOOP
            EXECUTE command;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION pgtrickle.pause_stream_table(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_pause';
CREATE FUNCTION pgtrickle.resume_stream_table(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_resume';
CREATE FUNCTION pgtrickle.repair_stream_table(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_repair';

-- Takes one step of a deployment, and returns the number of the next.
CREATE FUNCTION pgtrickle_internal.deploy(text, text, text, text, text, text, boolean, step integer) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_deploy';

-- It has no SET clause, which would keep it from committing, and so it names no operator.
CREATE PROCEDURE pgtrickle.create_or_replace_stream_table_concurrently(
    name text, query text, schedule text DEFAULT 'calculated', refresh_mode text DEFAULT 'AUTO',
    diamond_consistency text DEFAULT NULL, frozen_where text DEFAULT NULL, late_binding boolean DEFAULT false
) LANGUAGE plpgsql AS $$
DECLARE
    step integer := 0;
BEGIN
    WHILE step IS NOT NULL LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        step := pgtrickle_internal.deploy(
            name, query, schedule, refresh_mode, diamond_consistency, frozen_where, late_binding, step);
    END LOOP;
END $$;

GRANT EXECUTE ON ROUTINE pgtrickle.pause_stream_table, pgtrickle.resume_stream_table, pgtrickle.repair_stream_table,
    pgtrickle_internal.deploy, pgtrickle.create_or_replace_stream_table_concurrently TO PUBLIC;

CREATE FUNCTION pgtrickle_internal.current_query(id bigint) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pgt_current_query';
GRANT EXECUTE ON FUNCTION pgtrickle_internal.current_query TO PUBLIC;

-- A stream table in our own schema is the next generation of one that is being deployed.
CREATE OR REPLACE VIEW pgtrickle.pgt_stream_tables AS
SELECT d.id AS pgt_id, c.oid AS pgt_relid, n.nspname::text AS pgt_schema, c.relname::text AS pgt_name,
       d.query AS defining_query, d.schedule, d.refresh_mode, d.status, d.diamond_consistency,
       b.window_strategy::jsonb AS window_strategy, d.frozen_where, d.late_binding,
       pgtrickle_internal.current_query(d.id) AS current_query
FROM pgtrickle_internal.definitions d
JOIN pg_class c ON c.oid = d.result
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pgtrickle_internal.builds b ON b.id = d.id
WHERE n.nspname <> 'pgtrickle_internal';

CREATE FUNCTION pgtrickle.subscribe(stream_table text, channel text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_subscribe';
CREATE FUNCTION pgtrickle.unsubscribe(stream_table text, channel text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_unsubscribe';
CREATE FUNCTION pgtrickle.list_subscriptions() RETURNS TABLE (stream_table text, channel text, created_at timestamptz)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_subscriptions';

CREATE FUNCTION pgtrickle.validate_query(query text) RETURNS TABLE (check_name text, result text, severity text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_validate';

CREATE FUNCTION pgtrickle.list_sources(name text)
RETURNS TABLE (source_table text, source_oid oid, source_type text, columns_used text[])
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_list_sources';

CREATE FUNCTION pgtrickle.dependency_tree()
RETURNS TABLE (tree_line text, node text, node_type text, depth integer, status text, refresh_mode text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_dependency_tree';

CREATE FUNCTION pgtrickle.change_buffer_sizes()
RETURNS TABLE (stream_table text, source_table text, source_oid oid, pending_rows bigint, buffer_bytes bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_buffer_sizes';

CREATE FUNCTION pgtrickle.refresh_timeline(max_rows integer DEFAULT 50) RETURNS TABLE (
    stream_table text, refresh_id bigint, start_time timestamptz, end_time timestamptz, action text, reason text,
    status text, rows_inserted bigint, rows_updated bigint, rows_deleted bigint, duration_ms float8,
    queue_wait_ms float8, error_message text
) LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_timeline';

CREATE FUNCTION pgtrickle_internal.statistics() RETURNS TABLE (
    pgt_id bigint, pgt_schema text, pgt_name text, status text, refresh_mode text, data_timestamp timestamptz,
    staleness interval, stale boolean, consecutive_errors integer, last_refresh_at timestamptz,
    successful_refreshes bigint, failed_refreshes bigint, avg_duration_ms float8, result oid, states oid[]
) LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_statistics';

-- Taking a size waits for an exclusive lock on the table. The planner leaves out those that are not asked for.
CREATE FUNCTION pgtrickle_internal.bytes(tables oid[]) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM unnest(tables) oid);

CREATE VIEW pgtrickle.pg_stat_stream_tables AS
SELECT pgt_id, pgt_schema, pgt_name, status, refresh_mode, data_timestamp, staleness, stale, consecutive_errors,
       last_refresh_at, successful_refreshes + failed_refreshes AS total_refreshes, successful_refreshes,
       failed_refreshes, avg_duration_ms, pgtrickle_internal.bytes(ARRAY[result]) AS table_bytes,
       pgtrickle_internal.bytes(states) AS state_bytes
FROM pgtrickle_internal.statistics();

GRANT SELECT ON pgtrickle.pg_stat_stream_tables TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgtrickle.subscribe, pgtrickle.unsubscribe, pgtrickle.list_subscriptions,
    pgtrickle.validate_query, pgtrickle.list_sources, pgtrickle.dependency_tree, pgtrickle.change_buffer_sizes,
    pgtrickle.refresh_timeline, pgtrickle_internal.statistics, pgtrickle_internal.bytes TO PUBLIC;

-- The WHEN clause of a capture trigger subscripts a value of this type, which captures the row. Dumps name it.
CREATE TYPE pgtrickle_internal.written_row;
CREATE FUNCTION pgtrickle_internal.written_row_in(cstring) RETURNS pgtrickle_internal.written_row
    LANGUAGE internal IMMUTABLE STRICT AS 'void_in';
CREATE FUNCTION pgtrickle_internal.written_row_out(pgtrickle_internal.written_row) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT AS 'void_out';
CREATE FUNCTION pgtrickle_internal.written_row_subscript(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'pgt_written_row_subscript';
CREATE TYPE pgtrickle_internal.written_row (
    INPUT = pgtrickle_internal.written_row_in, OUTPUT = pgtrickle_internal.written_row_out,
    SUBSCRIPT = pgtrickle_internal.written_row_subscript, LIKE = integer
);
-- It is volatile, so that the clause is not folded into a constant.
CREATE FUNCTION pgtrickle_internal.written_row() RETURNS pgtrickle_internal.written_row
    LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_written_row';
GRANT EXECUTE ON FUNCTION pgtrickle_internal.written_row TO PUBLIC;

-- Fills report through the server's slots for COPY, the last three of which that leaves unused.
CREATE VIEW pgtrickle.pgt_fill_progress AS
SELECT pid, relid::regclass AS name, param19::integer AS step, param20::integer AS steps,
    (ARRAY['computing state', 'building indexes', 'computing rows', 'writing rows'])[param18] AS phase, param3 AS rows
FROM pg_stat_get_progress_info('COPY')
WHERE param18 > 0 AND datid = (SELECT oid FROM pg_database WHERE datname = current_database());
GRANT SELECT ON pgtrickle.pgt_fill_progress TO PUBLIC;

-- Refreshes pass text through it on its way to becoming a time.
CREATE FUNCTION pgtrickle_internal.steady(anyelement) RETURNS anyelement
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_steady';
GRANT EXECUTE ON FUNCTION pgtrickle_internal.steady TO PUBLIC;

-- An anonymous record, or an array of them, as a state table holds it. Only pack makes one.
CREATE TYPE pgtrickle_internal.packed;
CREATE FUNCTION pgtrickle_internal.packed_in(cstring) RETURNS pgtrickle_internal.packed
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'pgt_packed_in';
CREATE FUNCTION pgtrickle_internal.packed_out(pgtrickle_internal.packed) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT AS 'byteaout';
-- It asks for no statistics, since gathering them would run the comparisons of people's own types.
CREATE FUNCTION pgtrickle_internal.packed_analyze(internal) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pgt_packed_analyze';
CREATE TYPE pgtrickle_internal.packed (
    INPUT = pgtrickle_internal.packed_in, OUTPUT = pgtrickle_internal.packed_out,
    ANALYZE = pgtrickle_internal.packed_analyze, STORAGE = extended
);

CREATE FUNCTION pgtrickle_internal.pack(anyelement) RETURNS pgtrickle_internal.packed
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_pack';
-- The last argument only gives the type of the result.
CREATE FUNCTION pgtrickle_internal.unpack(pgtrickle_internal.packed, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_unpack';
CREATE FUNCTION pgtrickle_internal.unpack_field(pgtrickle_internal.packed, integer, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_unpack_field';
CREATE FUNCTION pgtrickle_internal.packed_compare(pgtrickle_internal.packed, pgtrickle_internal.packed) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_packed_compare';
CREATE FUNCTION pgtrickle_internal.packed_hash(pgtrickle_internal.packed) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_packed_hash';
CREATE FUNCTION pgtrickle_internal.packed_hash_extended(pgtrickle_internal.packed, bigint) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_packed_hash_extended';
GRANT EXECUTE ON FUNCTION pgtrickle_internal.pack, pgtrickle_internal.unpack, pgtrickle_internal.unpack_field,
    pgtrickle_internal.packed_compare, pgtrickle_internal.packed_hash, pgtrickle_internal.packed_hash_extended TO PUBLIC;

DO $$
DECLARE
    test record;
BEGIN
    FOR test IN VALUES
        ('lt', '<', 'COMMUTATOR = OPERATOR(pgtrickle_internal.>)'), ('gt', '>', 'COMMUTATOR = OPERATOR(pgtrickle_internal.<)'),
        ('le', '<=', 'COMMUTATOR = OPERATOR(pgtrickle_internal.>=)'), ('ge', '>=', 'COMMUTATOR = OPERATOR(pgtrickle_internal.<=)'),
        ('eq', '=', 'COMMUTATOR = OPERATOR(pgtrickle_internal.=), RESTRICT = eqsel, JOIN = eqjoinsel, HASHES, MERGES')
    LOOP
        EXECUTE format($sql$
            CREATE FUNCTION pgtrickle_internal.packed_%1$s(pgtrickle_internal.packed, pgtrickle_internal.packed) RETURNS boolean
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgt_packed_%1$s';
            GRANT EXECUTE ON FUNCTION pgtrickle_internal.packed_%1$s TO PUBLIC;
            CREATE OPERATOR pgtrickle_internal.%2$s (
                FUNCTION = pgtrickle_internal.packed_%1$s,
                LEFTARG = pgtrickle_internal.packed, RIGHTARG = pgtrickle_internal.packed, %3$s
            )
        $sql$, test.column1, test.column2, test.column3);
    END LOOP;
END
$$;

CREATE OPERATOR CLASS pgtrickle_internal.packed_order DEFAULT FOR TYPE pgtrickle_internal.packed USING btree AS
    OPERATOR 1 pgtrickle_internal.<, OPERATOR 2 pgtrickle_internal.<=, OPERATOR 3 pgtrickle_internal.=,
    OPERATOR 4 pgtrickle_internal.>=, OPERATOR 5 pgtrickle_internal.>,
    FUNCTION 1 pgtrickle_internal.packed_compare(pgtrickle_internal.packed, pgtrickle_internal.packed);
CREATE OPERATOR CLASS pgtrickle_internal.packed_hash DEFAULT FOR TYPE pgtrickle_internal.packed USING hash AS
    OPERATOR 1 pgtrickle_internal.=,
    FUNCTION 1 pgtrickle_internal.packed_hash(pgtrickle_internal.packed),
    FUNCTION 2 pgtrickle_internal.packed_hash_extended(pgtrickle_internal.packed, bigint);

-- Grants do not keep out a member of pg_write_all_data. State tables get this trigger too.
CREATE FUNCTION pgtrickle_internal.protect() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_protect';

CREATE FUNCTION pgtrickle_internal.upgrade() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pgt_upgrade';

DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format(
            'CREATE TRIGGER protect BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s EXECUTE FUNCTION pgtrickle_internal.protect();
             ALTER TABLE %1$s ENABLE ALWAYS TRIGGER protect', oid::regclass)
        FROM pg_class WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND relkind = 'r'
        -- Default privileges must not let anyone add objects to our schemas, or use our triggers.
        UNION ALL
        SELECT format('REVOKE %s FROM %s', what, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (
            SELECT format('CREATE ON SCHEMA %I', nspname), nspacl, nspowner
            FROM pg_namespace WHERE nspname IN ('pgtrickle', 'pgtrickle_internal')
            UNION ALL
            SELECT format('ALL ON %s', oid::regclass), relacl, relowner
            FROM pg_class WHERE oid = 'pgtrickle_internal.sites'::regclass
            UNION ALL
            SELECT format('ALL ON FUNCTION %s', oid::regprocedure), coalesce(proacl, acldefault('f', proowner)), proowner
            FROM pg_proc
            WHERE pronamespace = 'pgtrickle_internal'::regnamespace AND prorettype IN ('trigger'::regtype, 'event_trigger'::regtype)
        ) objects (what, acl, owner), aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

-- These can rename a text search configuration, which a definition holds by its name.
CREATE EVENT TRIGGER pg_trickle_rename ON ddl_command_start WHEN TAG IN ('ALTER TEXT SEARCH CONFIGURATION', 'ALTER SCHEMA')
    EXECUTE FUNCTION pgtrickle_internal.follow_ddl();
ALTER EVENT TRIGGER pg_trickle_rename ENABLE ALWAYS;

SELECT pgtrickle_internal.upgrade();
DROP FUNCTION pgtrickle_internal.upgrade();
