-- `all_flights` holds the whole year; `flights`, the stream table's source, starts empty.
CREATE EXTENSION pg_trickle;

CREATE TABLE all_flights (
    year int, month int, day int,
    dep_time int, sched_dep_time int, dep_delay int,
    arr_time int, sched_arr_time int, arr_delay int,
    carrier text, flight int, tailnum text, origin text, dest text,
    air_time int, distance int, hour int, minute int, time_hour timestamptz
);
CREATE TABLE flights (LIKE all_flights);

-- The stream table keeps this setting, so its weeks are New York's whoever refreshes it.
SET TimeZone = 'America/New_York';

SELECT pgtrickle.create_stream_table('weekly_delays', $$
    SELECT carrier, origin, date_trunc('week', time_hour)::date AS week,
           count(*) AS flights,
           count(*) - count(dep_time) AS cancelled,
           avg(dep_delay) AS mean_delay,
           max(dep_delay) AS worst_delay
    FROM flights
    GROUP BY carrier, origin, week
$$, schedule => 'manual', refresh_mode => 'DIFFERENTIAL');
