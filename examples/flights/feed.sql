-- Adds the flights a month at a time. Fails unless each refresh is differential, vectorized and right.
CREATE TABLE feeds (month int, flights bigint, action text, inserted bigint, updated bigint,
                    refresh_ms numeric);

DO $$
DECLARE
    added bigint;
    refresh record;
BEGIN
    FOR this_month IN 1..12 LOOP
        INSERT INTO flights SELECT * FROM all_flights WHERE month = this_month;
        GET DIAGNOSTICS added = ROW_COUNT;
        COMMIT;

        PERFORM pgtrickle.refresh_stream_table('weekly_delays');
        COMMIT;

        SELECT * INTO STRICT refresh FROM pgtrickle.get_refresh_history('weekly_delays', 1);
        ASSERT refresh.action = 'DIFFERENTIAL',
            format('month %s: the refresh was %s (%s)', this_month, refresh.action, refresh.reason);
        ASSERT pgtrickle.explain_delta_plan('weekly_delays')
                   @? '$.operators.** ? (@.type == "VectorizedAggregate")',
            format('month %s: the plan has no VectorizedAggregate', this_month);
        ASSERT pgtrickle.verify_stream_table('weekly_delays') = 0,
            format('month %s: the stream table differs from its query', this_month);

        INSERT INTO feeds VALUES (this_month, added, refresh.action, refresh.rows_inserted,
                                  refresh.rows_updated, round(refresh.duration_ms::numeric, 1));
    END LOOP;
END $$;

\pset title 'Every refresh was vectorized and equalled the query'
SELECT * FROM feeds ORDER BY month;

\pset title 'The worst weeks, of those with 100 flights or more'
SELECT carrier, origin, week, flights, cancelled, round(mean_delay, 1) AS mean_delay, worst_delay
FROM weekly_delays
WHERE flights >= 100
ORDER BY weekly_delays.mean_delay DESC
LIMIT 5;
