-- Times each stream table's refresh against that of a materialized view of the same query.
SELECT format('CREATE MATERIALIZED VIEW %I AS %s', pgt_name || '_view', defining_query)
FROM pgtrickle.pgt_stream_tables \gexec

CREATE TABLE timings (name text, action text, refresh_ms float8, view_ms float8);

CREATE FUNCTION milliseconds(statement text) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
BEGIN
    EXECUTE statement;
    RETURN 1000 * extract(epoch FROM clock_timestamp() - started);
END $$;

DO $$
DECLARE
    timing timings;
BEGIN
    FOR round IN 1..5 LOOP
        UPDATE pgbench_accounts SET abalance = abalance + (random() * 10000 - 5000)::int
        WHERE aid IN (SELECT generate_series(round, 1000000, 1000));
        COMMIT;
        FOR timing.name IN SELECT pgt_name FROM pgtrickle.pgt_stream_tables LOOP
            timing.refresh_ms := milliseconds(
                format('SELECT pgtrickle.refresh_stream_table(%L)', timing.name));
            COMMIT;
            timing.view_ms := milliseconds(
                format('REFRESH MATERIALIZED VIEW %I', timing.name || '_view'));
            SELECT action INTO timing.action FROM pgtrickle.get_refresh_history(timing.name, 1);
            INSERT INTO timings SELECT timing.*;
            COMMIT;
            ASSERT pgtrickle.verify_stream_table(timing.name) = 0,
                format('%s differs from its query', timing.name);
        END LOOP;
    END LOOP;
END $$;

\pset title 'region_totals'
SELECT * FROM region_totals ORDER BY region;

\pset title 'richest_accounts, first two branches'
SELECT * FROM richest_accounts WHERE bid <= 2 ORDER BY bid, place;

\pset title 'Median of 5 rounds; each stream table equalled its query after every round'
SELECT name AS "stream table",
       action,
       round(refresh_ms::numeric, 1) AS "refresh, ms",
       round(view_ms::numeric, 1) AS "REFRESH MATERIALIZED VIEW, ms",
       round((view_ms / refresh_ms)::numeric, 1) AS "times faster"
FROM (SELECT name,
             string_agg(DISTINCT action, ', ') AS action,
             percentile_cont(0.5) WITHIN GROUP (ORDER BY refresh_ms) AS refresh_ms,
             percentile_cont(0.5) WITHIN GROUP (ORDER BY view_ms) AS view_ms
      FROM timings
      GROUP BY name) AS medians
ORDER BY name;
