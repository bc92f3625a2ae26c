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

-- The WHEN clause of the capture triggers on a source of an IMMEDIATE table. Dumps name it.
CREATE FUNCTION pgtrickle_internal.writing(regclass) RETURNS boolean LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pgt_writing';
GRANT EXECUTE ON FUNCTION pgtrickle_internal.writing TO PUBLIC;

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
